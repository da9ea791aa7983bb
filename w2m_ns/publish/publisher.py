"""From a message to a checked copy on disk, listed in its record."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from w2m_ns.errors import W2MError
from w2m_ns.files.atomic import replacing
from w2m_ns.files.splats import Splat, losses, output_ending
from w2m_ns.gaussians import Gaussians
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.key import Key
from w2m_ns.mark.ledger import Issued, write_copy
from w2m_ns.mark.record import Record, check_messages, describe, enlist, locked, read_record
from w2m_ns.progress import Progress, silent
from w2m_ns.publish import register
from w2m_ns.publish.check import Judge
from w2m_ns.publish.export import Summary, UnreadableMark
from w2m_ns.publish.fingerprints import Fingerprints
from w2m_ns.publish.inspector import Edition, Inspection, Inspector
from w2m_ns.publish.masters import Change, Master, master
from w2m_ns.publish.options import BlindOptions, Options
from w2m_ns.publish.original import Original
from w2m_ns.publish.plan import ending_of
from w2m_ns.publish.proof import write_proof

if TYPE_CHECKING:
    from w2m_ns.blind.decoders import Decoder
    from w2m_ns.blind.loop import Embedder
    from w2m_ns.publish.training import BlindMarker

_BLIND_ONLY_PSNR = 38.0
"""Under a version 1 record the blind mark alone must trace a picture, so it is about as strong as release 0.1.0's."""
_STRONGER = 1.5, 2.25
"""Factors on a blind mark that cannot be read back. The last brings its CIEDE2000 to about release 0.1.0's."""


@dataclass(frozen=True)
class Copy:
    message: Message
    path: Path
    summary: Summary
    resumed: bool
    """An earlier run wrote the file, and this one only checked it."""
    losses: tuple[str, ...] = ()
    """What the original says or holds that this format cannot."""


class Publisher:
    """Issues copies of one original under the record at ``path``, which appears with the first of them.

    ``record`` is one that the caller has read, or has kept in a checkpoint.
    """

    def __init__(
        self,
        original: Original,
        path: Path,
        key: Key,
        options: Options,
        record: Record | None = None,
        progress: Progress = silent,
    ) -> None:
        if record is not None and not _is_at(record, path) and path.exists():
            stored = read_record(path)
            record = stored if stored.salt == record.salt else record
        elif record is None and path.exists():
            record = read_record(path)
            record.check_key(key)
            if not original.is_of(record, key):
                raise W2MError(
                    f"The record {path} was made for another scene. Give the unmarked file that it was made from, "
                    "or name another --record."
                )
            if record.version > 1 and not original.is_stored_in(record, key):  # so that no copy depends on its wrapping
                original = replace(original, source=Original.of_record(record, key).source)
        self.original, self.path, self.key, self.options, self.progress = original, path, key, options, progress
        self.proof_sheet = path.with_suffix(".proof.png")
        self.name: str | None = None
        self.owner: str | None = None
        """With ``name``, what the record is to say of the asset from now on."""
        self._record, self._masters = record, dict[str, Master]()
        if record is not None and record.version == 1 and not path.exists():  # a checkpoint from before fingerprints
            self._record = original.new_record(key, record.salt, progress).with_decoder(self.decoder)

    @property
    def record(self) -> Record:
        """A new one takes the time of designing the fingerprint."""
        if self._record is None:
            self._record = self.original.new_record(self.key, None, self.progress)
        return self._record

    @property
    def decoder(self) -> Decoder:
        return self._blind.decoder(self.record)

    def admit(self, messages: Sequence[Message]) -> None:
        """List these recipients, in memory. What can be refused is refused before any long work."""
        if any(map(self._needs_blind, messages)):
            first = self._record is not None and self._record.bits is None and self.path.exists()
            with locked(self.path) if first else nullcontext():  # a second process waits, then shares the decoder
                if first:
                    self._record = read_record(self.path)
                bits = self._blind.bits(messages, self._record, self.path)
                check_messages(list(dict.fromkeys([*(self._record.messages if self._record else ()), *messages])), bits)
                if self.record.bits is None:
                    self._record = self._blind.calibrated(self.record, bits, self.progress)
                    if first:
                        self.store()
        self._record = self.record.adding(messages, self.key)

    def store(self) -> None:
        """Bring the record's file up to date."""
        self._record = describe(enlist(self.path, self.record), self.name, self.owner)

    def embedder(self, message: Message) -> Embedder:
        """What trains this recipient's blind mark, for a caller that takes the steps itself."""
        psnr = self.options.psnr
        if self._fingerprints is None:
            return self._blind.embedder(self.record, message, psnr or _BLIND_ONLY_PSNR)
        return self._blind.embedder(self.record, message, psnr and self._fingerprints.remainder(psnr))

    def marked(self, message: Message, trained: Gaussians) -> Gaussians:
        """The scene with both marks, as ``issue`` writes it."""
        scene, change = self.original.gaussians, self._change(message, self._edition("", trained))
        return replace(scene, **{name: getattr(scene, name) + values for name, values in change.items()})

    def kept(self, message: Message, path: Path) -> Copy:
        """The file at ``path``, if it is this recipient's copy."""
        edition, checksum = None, register.checksum(path)
        cause = f"already exists and is not this message's copy under the record {self.path}"
        if issued := next((each for each in self.record.copies(message) if each.sha256 == checksum), None):
            if issued.blind or not self._needs_blind(message):
                edition = self._stored_edition(issued, issued.format and f".{issued.format}")
            else:
                cause = f'is the copy for "{message}", but was made without a blind mark'
        elif other := next((each for each in self.record.copies() if each.sha256 == checksum), None):
            cause = f'already exists: it is the copy for "{other.message}"'
        else:  # the record is of version 1, or is a backup from before this copy
            edition = Edition(ending_of(path), math.nan, {})
        with suppress(W2MError) if issued is None else nullcontext():  # it may be no splat at all
            if edition and (summary := self._inspect(path, message, edition)[0]).readable:
                return Copy(message, path, summary, resumed=True)
        raise W2MError(f"{path} {cause}. Name another --output.")

    def issue(
        self, message: Message, path: Path, trained: Gaussians | None = None, columns: Mapping[str, str] | None = None
    ) -> Copy:
        """Write the copy under a hidden name, read it back, list it in the record, and only then give it its name.

        ``trained`` is the scene with this recipient's blind mark, from a caller that ran ``embedder`` itself.
        """
        if os.path.lexists(path):
            copy = self.kept(message, path)
            self.admit([message])
            self.store()
            return copy
        ending, asked = output_ending(path, self.original.source), self.options.recipe()
        recipe = asked | ({"blind": True} if trained is not None or self._needs_blind(message) else {})
        if not self.record.lists(message) or (self._needs_blind(message) and self.record.bits is None):
            self.admit([message])
        # The recipient's last copy that was made as is now asked comes out again, byte for byte.
        anyhow = self.options.as_before and not asked
        alike = [each for each in self.record.copies(message) if each.recipe == recipe or anyhow]
        if alike and trained is None:
            edition, recipe = self._stored_edition(alike[-1], ending), dict(alike[-1].recipe)
            columns, editions = columns or alike[-1].columns, [edition]
        else:
            if trained is None and self._needs_blind(message):
                trained = self.embedder(message).run(self.progress)
            editions = self._editions(ending, trained)

        with replacing(path) as draft, ThreadPoolExecutor(1) as aside:
            for edition in editions:
                self._master(ending).write(draft, self._change(message, edition))
                hashing = aside.submit(register.checksum, draft)
                summary, shots = self._inspect(draft, message, edition)
                if summary.readable:
                    break
                hashing.result()  # before the draft is written again
            else:
                steps = " more steps," if edition.blind else ""
                raise UnreadableMark(
                    f"The mark cannot be read back ({summary.shortfall}), so {path} was not written. "
                    f"Try a lower --psnr,{steps} or a format that keeps more, such as PLY."
                )
            self.store()
            checksum, date = hashing.result(), datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
            if self.record.database is not None:
                change = self.record.vault(self.key).put_all(
                    {name: each.numpy() for name, each in edition.blind.items()}
                )
                issued = Issued(message, checksum, date, ending[1:], edition.gain, recipe, change, columns or {})
                write_copy(self.record.database, self.record.number(message), issued)
            register.note(register.Entry(checksum, path, message.text, self.path), self.original)
            if shots:
                write_proof(self.proof_sheet, shots)
            if os.path.lexists(path):
                raise W2MError(f"{path} appeared while this copy was being made, and was left as it is.")
        source = self.original.source
        return Copy(message, path, summary, False, tuple(losses(source, ending)) if isinstance(source, Splat) else ())

    def _needs_blind(self, message: Message) -> bool:
        return self.options.blind is not None or message.literal or bool(self._record and self._record.version == 1)

    def _edition(self, ending: str, trained: Gaussians | None) -> Edition:
        """The blind mark is taken in half precision, which is what the record keeps of it."""
        blind = {}
        for name, after in ({} if trained is None else trained.tensors()).items():
            change = after.detach().cpu() - getattr(self.original.gaussians, name)
            if name == "sh0" or change.any():
                blind[name] = change.half()
        gain = self._fingerprints.gain(self.options.psnr, bool(blind)) if self._fingerprints else 1.0
        return Edition(ending, gain, blind)

    def _editions(self, ending: str, trained: Gaussians | None) -> list[Edition]:
        """In the order to try them. Where nobody set the quality, a blind mark that is too faint is made stronger."""
        first = self._edition(ending, trained)
        gains = _STRONGER if first.blind and self.options.psnr is None else ()
        return [
            first,
            *(replace(first, blind={name: gain * each for name, each in first.blind.items()}) for gain in gains),
        ]

    def _stored_edition(self, issued: Issued, ending: str) -> Edition:
        arrays = self.record.vault(self.key).get_all(issued.change)
        return Edition(ending, issued.gain, {name: torch.from_numpy(array) for name, array in arrays.items()})

    def _change(self, message: Message, edition: Edition) -> Change:
        change = {name: values.float() for name, values in edition.blind.items()}
        if self._fingerprints is not None:
            change["sh0"] = change.get("sh0", 0) + self._fingerprints.shift(message, edition.gain)
        return change

    def _master(self, ending: str) -> Master:
        if ending not in self._masters:
            usable = self._fingerprints.usable if self._fingerprints else None
            self._masters[ending] = master(self.original, ending, self.record, self.key, usable)
        return self._masters[ending]

    def _inspect(self, path: Path, message: Message, edition: Edition) -> Inspection:
        judge = Judge(self.record, self.key, message)
        if self._fingerprints is None:
            return self._inspector.blind_only(path, judge, self._blind.check(self.record), self.progress)
        blind = self._blind.check(self.record) if edition.blind else None
        return self._inspector.inspect(path, self._master(edition.ending), edition, judge, blind, self.progress)

    @cached_property
    def _fingerprints(self) -> Fingerprints | None:
        return Fingerprints(self.record, self.key) if self.record.version > 1 else None

    @cached_property
    def _inspector(self) -> Inspector:
        return Inspector(self.original, self._fingerprints)

    @cached_property
    def _blind(self) -> BlindMarker:
        from w2m_ns.publish.training import BlindMarker

        blind = self.options.blind or BlindOptions()
        blind = replace(blind, config=replace(blind.config, psnr=self.options.psnr))
        return BlindMarker(self.original, self.key, blind, self.options.device or "auto")


def _is_at(record: Record, path: Path) -> bool:
    return record.database is not None and record.database.path == path.resolve()
