"""From a message to a checked copy on disk, listed in its record."""

from __future__ import annotations

import math
import os
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from w2m_ns.errors import W2MError
from w2m_ns.files.atomic import replacing
from w2m_ns.files.splats import Splat, losses, output_ending, write_srgb_color_0
from w2m_ns.gaussians import Gaussians
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.key import Key
from w2m_ns.mark.ledger import Issued
from w2m_ns.mark.record import Record, check_messages, describe, enlist, locked, read_record
from w2m_ns.progress import Progress, silent
from w2m_ns.publish import register
from w2m_ns.publish.check import Judge
from w2m_ns.publish.editions import BLIND_ONLY_PSNR, Edition
from w2m_ns.publish.export import NotIssued, Summary, UnreadableMark
from w2m_ns.publish.fingerprints import Fingerprints
from w2m_ns.publish.history import History
from w2m_ns.publish.inspector import Inspection, Inspector
from w2m_ns.publish.masters import Master, master
from w2m_ns.publish.options import BlindOptions, Options
from w2m_ns.publish.original import Original
from w2m_ns.publish.plan import ending_of
from w2m_ns.publish.proof import proof_path, write_proof

if TYPE_CHECKING:
    from w2m_ns.blind.decoders import Decoder
    from w2m_ns.blind.loop import Embedder
    from w2m_ns.publish.training import BlindMarker


@dataclass(frozen=True)
class Copy:
    message: Message
    path: Path
    summary: Summary
    resumed: bool
    """An earlier run wrote the file, and this one only checked it."""
    losses: tuple[str, ...] = ()
    """What the original says or holds that this format cannot."""
    ordered_again: bool = False
    """The recipient had had this very copy, and the record now has one more order of it."""


class _Overtaken(Exception):
    """Another process put a file at the copy's path meanwhile."""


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
            original = original.under(record, key)
        self.original, self.path, self.key, self.options, self.progress = original, path, key, options, progress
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

    @cached_property
    def proof_sheet(self) -> Path | None:
        """Where it is written, unless the caller sets another private place."""
        return proof_path(self.record)

    @property
    def decoder(self) -> Decoder:
        return self.blind.decoder(self.record)

    def admit(self, messages: Sequence[Message]) -> None:
        """List these recipients, in memory. What can be refused is refused before any long work."""
        if any(map(self._needs_blind, messages)):
            first = self._record is not None and self._record.bits is None and self.path.exists()
            with locked(self.path) if first else nullcontext():  # a second process waits, then shares the decoder
                if first:
                    self._record = read_record(self.path)
                bits = self.blind.bits(messages, self._record, self.path)
                check_messages(list(dict.fromkeys([*(self._record.messages if self._record else ()), *messages])), bits)
                if self.record.bits is None:
                    self._record = self.blind.calibrated(self.record, bits, self.progress)
                    if first:
                        self.store()
        self._record = self.record.adding(messages, self.key)

    def store(self) -> None:
        """Bring the record's file up to date."""
        self._record = describe(enlist(self.path, self.record), self.name, self.owner)

    def embedder(self, message: Message) -> Embedder:
        """What trains this recipient's blind mark, for a caller that takes the steps itself."""
        psnr, strength = self.options.psnr, self._strength(self._history(message), blind=True)
        if self._fingerprints is None:
            return self.blind.embedder(self.record, message, strength)
        return self.blind.embedder(self.record, message, psnr and self._fingerprints.remainder(psnr))

    def marked(self, message: Message, trained: Gaussians) -> Gaussians:
        """The scene with both marks, as ``issue`` writes it."""
        edition = self._edition("", trained, self._history(message))
        scene, change = self.original.gaussians, edition.change(message, self._fingerprints)
        return replace(scene, **{name: getattr(scene, name) + values for name, values in change.items()})

    def kept(self, message: Message, path: Path) -> Copy:
        """The file at ``path``, if it is this recipient's copy. It changes nothing."""
        edition, checksum = None, register.checksum(path)
        cause = f"already exists and is not this message's copy under the record {self.path}"
        if issued := self._history(message).with_hash(checksum):
            if issued.blind or not self._needs_blind(message):
                edition = Edition.of_entry(issued.format and f".{issued.format}", issued, self.record.vault(self.key))
            else:
                cause = f'is the copy for "{message}", but was made without a blind mark'
        elif other := next((each for each in self.record.copies() if each.sha256 == checksum), None):
            cause = f'already exists: it is the copy for "{other.message}"'
        else:  # the record is of version 1, or is a backup from before this copy
            edition = Edition(ending_of(path), math.nan, {})
        with suppress(W2MError) if issued is None else nullcontext():  # it may be no splat at all
            if edition and (summary := self._inspect(path, message, edition)[0]).readable:
                return Copy(message, path, summary, resumed=True)
        raise NotIssued(f"{path} {cause}. Name another --output.")

    def add_order(self, copy: Copy, columns: Mapping[str, str]) -> Copy:
        """Enter an order of a copy that was kept, for a recipient who is stored."""
        if not columns or self.record.database is None:
            return copy
        checksum = register.checksum(copy.path)
        with locked(self.path):
            history = self._history(copy.message)
            issued = history.with_hash(checksum) or self._recovered(copy, checksum, history)
            added = history.add(replace(issued, date=_now(), columns=columns))
        return replace(copy, ordered_again=added or copy.ordered_again)

    def issue(
        self, message: Message, path: Path, trained: Gaussians | None = None, columns: Mapping[str, str] | None = None
    ) -> Copy:
        """Write the copy under a hidden name, read it back, list it in the record, and only then give it its name.

        ``trained`` is the scene with this recipient's blind mark, from a caller that ran ``embedder`` itself.
        """
        if not os.path.lexists(path):
            with suppress(_Overtaken):
                return self._write(message, path, trained, columns or {})
        copy = self.kept(message, path)
        self.admit([message])
        self.store()
        return self.add_order(copy, columns or {})

    def _write(self, message: Message, path: Path, trained: Gaussians | None, columns: Mapping[str, str]) -> Copy:
        ending, asked = output_ending(path, self.original.source), self.options.recipe()
        recipe = asked | ({"blind": True} if trained is not None or self._needs_blind(message) else {})
        if not self.record.lists(message) or (self._needs_blind(message) and self.record.bits is None):
            self.admit([message])
        # The recipient's last copy that was made as is now asked comes out again, byte for byte.
        history, anyhow = self._history(message), self.options.as_before and not asked
        earlier = history.made_with(None if anyhow else recipe, ending[1:]) if trained is None else None
        if earlier:
            editions, recipe = [Edition.of_entry(ending, earlier, self.record.vault(self.key))], dict(earlier.recipe)
        else:
            if trained is None and self._needs_blind(message):
                trained = self.embedder(message).run(self.progress)
            first = self._edition(ending, trained, history)
            editions = [first, *(first.stronger() if self.options.psnr is None else ())]
        again = earlier is not None and earlier.format == ending[1:]

        with ExitStack() as turn, replacing(path) as draft, ThreadPoolExecutor(1) as aside:
            for edition in editions:
                self._master(ending).write(draft, edition.change(message, self._fingerprints))
                if earlier and again and not earlier.seal and ending == ".glb":
                    write_srgb_color_0(draft)  # as it was written before there were seals
                hashing = aside.submit(register.checksum, draft)
                summary, shots = self._inspect(draft, message, edition)
                checksum = hashing.result()
                if summary.traceable or (again and summary.readable):  # they have those bytes already
                    break
            else:
                raise UnreadableMark(
                    f"The mark cannot be read back ({summary.shortfall}), so {path} was not written. "
                    f"Try {_remedies(edition, history)}."
                )
            turn.enter_context(locked(self.path))  # until the copy has its name
            if os.path.lexists(path):
                raise _Overtaken
            self.store()
            inherited = columns or (earlier.columns if earlier else {})
            entry = Issued(message, checksum, _now(), ending[1:], edition.gain, recipe, columns=inherited)
            ordered_again = self._enter(entry, edition, path)
        if shots and self.proof_sheet is not None:
            with suppress(W2MError):  # the copy does not depend on it
                write_proof(self.proof_sheet, shots)
        lost = losses(self.original.source, ending) if isinstance(self.original.source, Splat) else ()
        return Copy(message, path, summary, False, tuple(lost), ordered_again)

    def _enter(self, entry: Issued, edition: Edition, path: Path) -> bool:
        """In the record and the register, unless another strength came first. True if it is a further order."""
        history, psnr, ordered_again = self._history(entry.message), entry.recipe.get("psnr"), False
        history.allow(entry.gain, psnr)
        if self.record.database is not None:
            change = self.record.vault(self.key).put_all({name: each.numpy() for name, each in edition.blind.items()})
            ordered_again = history.add(replace(entry, change=change)) and history.with_hash(entry.sha256) is not None
        register.note(register.Entry(entry.sha256, path, entry.message.text, self.path))
        return ordered_again

    def _recovered(self, copy: Copy, checksum: str, history: History) -> Issued:
        """The entry of a file that a restored backup lacks, if the options now given make that very file."""
        edition = self._edition(ending_of(copy.path), None, history)
        with tempfile.TemporaryDirectory() as folder:
            again, recipe = Path(folder, copy.path.name), replace(self.options, blind=None).recipe()
            self._master(edition.ending).write(again, edition.change(copy.message, self._fingerprints))
            if register.checksum(again) == checksum:
                return Issued(copy.message, checksum, "", edition.ending[1:], edition.gain, recipe)
        raise NotIssued(
            f"The record {self.path} has no entry for {copy.path}, to which this order could be added. "
            "Give the options that it was made with, or name another --output."
        )

    def _needs_blind(self, message: Message) -> bool:
        return self.options.blind is not None or message.literal or bool(self._record and self._record.version == 1)

    def _history(self, message: Message) -> History:
        return History(self.record, self.key, message, self._fingerprints)

    def _strength(self, history: History, blind: bool) -> float:
        psnr, fingerprints = self.options.psnr, self._fingerprints
        return history.strength(fingerprints.gain(psnr, blind) if fingerprints else psnr or BLIND_ONLY_PSNR, psnr)

    def _edition(self, ending: str, trained: Gaussians | None, history: History) -> Edition:
        gain = self._strength(history, blind=trained is not None)
        return Edition.of_training(ending, gain, self.original.gaussians, trained)

    def _master(self, ending: str) -> Master:
        if ending not in self._masters:
            usable = self._fingerprints.usable if self._fingerprints else None
            self._masters[ending] = master(self.original, ending, self.record, self.key, usable)
        return self._masters[ending]

    def _inspect(self, path: Path, message: Message, edition: Edition) -> Inspection:
        judge = Judge(self.record, self.key, message)
        if self._fingerprints is None:
            return self._inspector.blind_only(path, judge, self.blind.check(self.record), self.progress)
        blind = self.blind.check(self.record) if edition.blind else None
        return self._inspector.inspect(path, self._master(edition.ending), edition, judge, blind, self.progress)

    @cached_property
    def _fingerprints(self) -> Fingerprints | None:
        return Fingerprints(self.record, self.key) if self.record.version > 1 else None

    @cached_property
    def _inspector(self) -> Inspector:
        return Inspector(self.original, self._fingerprints)

    @cached_property
    def blind(self) -> BlindMarker:
        from w2m_ns.publish.training import BlindMarker

        blind = self.options.blind or BlindOptions()
        blind = replace(blind, config=replace(blind.config, psnr=self.options.psnr))
        return BlindMarker(self.original, self.key, blind, self.options.device or "auto")


def _now() -> str:
    return datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def _remedies(edition: Edition, history: History) -> str:
    """A recipient who has had a copy keeps its strength."""
    others = ["a lower --psnr"] * (not history.copies) + ["more steps"] * bool(edition.blind)
    return ", or ".join([*others, "a format that keeps more, such as PLY"])


def _is_at(record: Record, path: Path) -> bool:
    return record.database is not None and record.database.path == path.resolve()
