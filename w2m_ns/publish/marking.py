"""Mark a finished splat: choose cameras, calibrate once, and write a checked copy per message."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import torch
from torch import Tensor

from w2m_ns.blind.calibrate import calibrate
from w2m_ns.blind.config import EmbedConfig
from w2m_ns.blind.decoders import Decoder
from w2m_ns.blind.decoders.hidden import HiddenDecoder
from w2m_ns.blind.loop import Embedder
from w2m_ns.cameras import Camera
from w2m_ns.errors import W2MError
from w2m_ns.files.datasets import read_cameras
from w2m_ns.files.splats import read_splat
from w2m_ns.mark.codeword import Message, signs
from w2m_ns.mark.key import Key
from w2m_ns.mark.reading import BITS, DEFAULT_BITS
from w2m_ns.mark.record import Record, check_messages, new_salt, read_record, scene_digest
from w2m_ns.mark.verdict import provable
from w2m_ns.progress import Progress
from w2m_ns.publish.batch import Plan, enlist, locked
from w2m_ns.publish.export import MAX_VIEWS, Summary, check_file, write_verified
from w2m_ns.render import render
from w2m_ns.render.device import check_device, default_device
from w2m_ns.scene.grouping import group
from w2m_ns.verify import Verifier
from w2m_ns.viewpoints import survey

MIN_GAUSSIANS = 1000
TRAINING_VIEWS = 192

_MIN_COVERAGE = 0.002
"""A camera sees the scene if this share of its picture is covered."""


@dataclass(frozen=True)
class ReaderChoice:
    """What a new record's reader is. An existing record keeps its own, which must agree."""

    bits: int | None = None
    decoder_file: Path | None = None
    """A HiDDeN decoder, to use in place of the keyed reader."""
    calibration_views: int | None = None


@dataclass(frozen=True)
class Copy:
    message: Message
    path: Path
    summary: Summary
    resumed: bool
    """An earlier run wrote the file, and this one only checked it."""


class Original:
    """An unmarked splat file with its cameras and anchors."""

    def __init__(self, path: Path, cameras: Path | None = None) -> None:
        device = default_device()
        check_device(device)
        self.splat = read_splat(path)
        self.gaussians = self.splat.gaussians.select(self.splat.usable).to(device)
        if len(self.gaussians) < MIN_GAUSSIANS:
            raise W2MError(
                f"{path} is too small to carry a mark: it has {len(self.gaussians):,} usable Gaussians, "
                f"and at least {MIN_GAUSSIANS:,} are needed."
            )
        self._cameras = cameras

    @cached_property
    def anchor_of(self) -> Tensor:
        return group(self.gaussians)

    @cached_property
    def views(self) -> tuple[list[Camera], list[Camera]]:
        """The cameras to train on, and those held out."""
        if self._cameras is None:
            return survey(self.gaussians, TRAINING_VIEWS, seed=0), survey(self.gaussians, MAX_VIEWS, seed=1)
        given = read_cameras(self._cameras)
        if len(given) < 2:
            raise W2MError(f"{self._cameras} has only one camera; one more is needed to check the mark.")
        train, held_out = [camera for index, camera in enumerate(given) if index % 8], given[::8]
        probes = held_out[:: 1 + len(held_out) // MAX_VIEWS]
        if 2 * sum(map(self._sees, probes)) <= len(probes):
            raise W2MError(
                f"The cameras of {self._cameras} do not see the splat, so they are in other coordinates. "
                "Leave out --cameras to take viewpoints from the geometry."
            )
        # Verify renders a suspect file from viewpoints like these, having no dataset.
        return train + survey(self.gaussians, 1 + len(train) // 3, seed=0), held_out

    @torch.no_grad()
    def _sees(self, camera: Camera) -> bool:
        return float(render(self.gaussians, camera.scaled(128 / camera.width)).alpha.mean()) >= _MIN_COVERAGE


def prepare(
    original: Original, plan: Plan, key: Key, choice: ReaderChoice, size: int, progress: Progress
) -> tuple[Verifier, dict[Message, Summary]]:
    """The verifier of the plan's record with the recipients added, and the copies that are already done.

    Whatever can be refused is refused here, before long work and before the record changes.
    """
    messages = tuple(plan.copies)
    taken = {message: path for message, path in plan.copies.items() if os.path.lexists(path)}
    if not plan.record.exists():
        for path in taken.values():
            raise _in_the_way(path, plan)
        reader = None if choice.decoder_file is None else HiddenDecoder.load(choice.decoder_file, size)
        bits = _bits(choice, reader, messages)
        check_messages(messages, bits)
        train, _ = original.views
        if not plan.shared:  # written with the copy, so that a failed run leaves nothing
            record = _new_record(original, train, key, reader, bits, choice, size, progress).adding(messages)
            return Verifier(record, key, decoder_file=choice.decoder_file), {}
        progress("Locking the record", 0, 1)
        with locked(plan.record):  # a second process waits here, then shares this calibration
            if not plan.record.exists():
                record = _new_record(original, train, key, reader, bits, choice, size, progress)
                enlist(plan.record, record.adding(messages))

    record = read_record(plan.record)
    _check_match(record, original, key, choice, plan.record)
    verifier = Verifier(record.adding(messages), key, decoder_file=choice.decoder_file)
    _, held_out = original.views
    done: dict[Message, Summary] = {}
    for message, path in taken.items():
        progress("Checking earlier copies", len(done), len(taken))
        try:
            summary = check_file(path, original.gaussians, held_out, verifier, message)
        except W2MError:
            raise _in_the_way(path, plan) from None
        if not summary.readable:
            raise _in_the_way(path, plan)
        done[message] = summary
    if plan.shared:
        return Verifier(enlist(plan.record, verifier.record), key, reader=verifier.reader), done
    return verifier, done


def make_copies(
    original: Original, plan: Plan, key: Key, choice: ReaderChoice, config: EmbedConfig, progress: Progress
) -> Iterator[Copy]:
    """Yield each copy once it is on disk, checked and listed in the record."""
    verifier, done = prepare(original, plan, key, choice, config.size, progress)
    record, (train, held_out) = verifier.record, original.views
    reader = verifier.reader.to(original.gaussians.device)
    config = replace(config, size=reader.size)

    def before_publishing(path: Path) -> None:
        enlist(plan.record, record)
        if os.path.lexists(path):
            raise W2MError(f"{path} appeared while this copy was being made, and was left as it is.")

    for number, (message, path) in enumerate(plan.copies.items(), 1):
        if message in done:
            yield Copy(message, path, done[message], resumed=True)
            continue
        counted = partial(_counted, progress, f"Copy {number} of {len(plan.copies)}: " if len(plan.copies) > 1 else "")
        codeword = signs(key, record.salt, message, record.bits)
        marked = Embedder(original.gaussians, original.anchor_of, train, reader, codeword, config).run(counted)
        every_row = original.splat.gaussians.map(torch.clone)
        for name, values in every_row.tensors().items():
            values[original.splat.usable] = getattr(marked, name).detach().cpu()
        summary = write_verified(
            path,
            every_row,
            original.gaussians,
            held_out,
            verifier,
            message,
            source=original.splat,
            before_publishing=partial(before_publishing, path),
            progress=counted,
        )
        yield Copy(message, path, summary, resumed=False)


def _counted(progress: Progress, prefix: str, label: str, done: int, total: int) -> None:
    progress(prefix + label, done, total)


def _bits(choice: ReaderChoice, reader: Decoder | None, messages: tuple[Message, ...]) -> int:
    if reader is not None:
        if choice.bits not in (None, reader.bits):
            raise W2MError(f"The decoder {choice.decoder_file} holds {reader.bits} bits, not {choice.bits}.")
        return reader.bits
    literal = next((len(message.text) for message in messages if message.literal), DEFAULT_BITS)
    bits = literal if choice.bits is None else choice.bits
    sizes = [size for size in BITS if provable(size)]
    if bits not in sizes:
        raise W2MError(f"A mark holds {', '.join(map(str, sizes[:-1]))} or {sizes[-1]} bits, not {bits}.")
    return bits


def _new_record(
    original: Original,
    cameras: list[Camera],
    key: Key,
    reader: Decoder | None,
    bits: int,
    choice: ReaderChoice,
    size: int,
    progress: Progress,
) -> Record:
    salt = new_salt()
    if reader is None:
        views = {} if choice.calibration_views is None else {"views": choice.calibration_views}
        reader = calibrate(original.gaussians, cameras, key, salt, bits, progress=progress, size=size, **views)
    return Record.create(key, salt, reader, (), original.gaussians)


def _check_match(record: Record, original: Original, key: Key, choice: ReaderChoice, path: Path) -> None:
    record.check_key(key)
    if record.scene != scene_digest(original.gaussians):
        raise W2MError(
            f"The record {path} was made for another scene. Give the unmarked file that it was made from, "
            "or name another --record."
        )
    if choice.bits not in (None, record.bits):
        raise W2MError(f"The record {path} holds {record.bits} bits, not {choice.bits}. Name another --record.")
    if choice.decoder_file is not None and record.reader_kind != "hidden":
        raise W2MError(f"The record {path} was not made with a HiDDeN decoder. Name another --record.")


def _in_the_way(path: Path, plan: Plan) -> W2MError:
    return W2MError(
        f"{path} already exists and is not this message's copy under the record {plan.record}. "
        "Remove it, or name another --output."
    )
