"""From a message to a checked copy on disk, listed in its record."""

from __future__ import annotations

import math
import os
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from w2m_ns.errors import W2MError
from w2m_ns.files.atomic import replacing
from w2m_ns.files.splat_formats import ending_of
from w2m_ns.files.splats import Splat, losses, output_ending, with_srgb_color_0
from w2m_ns.gaussians import Gaussians
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.key import Key
from w2m_ns.mark.record import Record, check_messages, locked, read_record, store
from w2m_ns.mark.record.chain import DECODER
from w2m_ns.mark.record.ledger import Client, Issued, now
from w2m_ns.progress import Progress, silent
from w2m_ns.publish import issued_index
from w2m_ns.publish.check import Judge
from w2m_ns.publish.editions import Edition
from w2m_ns.publish.fingerprints import Fingerprints
from w2m_ns.publish.history import History
from w2m_ns.publish.inspector import Inspection, Inspector
from w2m_ns.publish.masters import Master, master
from w2m_ns.publish.options import EmbedConfig
from w2m_ns.publish.original import Original
from w2m_ns.publish.proof import write_proof
from w2m_ns.publish.summary import NotIssued, Summary, UnreadableMark

if TYPE_CHECKING:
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
    """Issues copies of one original under a record. Its file, at ``path``, appears with the first of them.

    With ``as_before`` and no options, a recipient who has had a copy gets the same one, whatever its options were.
    """

    def __init__(
        self,
        original: Original,
        record: Record,
        path: Path,
        key: Key,
        config: EmbedConfig,
        proof_sheet: Path | None,
        as_before: bool = False,
    ) -> None:
        self.original, self.path, self.key, self.config = original, path, key, config
        self.record = record.unlocked(key)
        self.proof_sheet, self._as_before, self._masters = proof_sheet, as_before, dict[str, Master]()
        self.fingerprints = Fingerprints(record, key)
        self._inspector = Inspector(original, self.fingerprints)

    @cached_property
    def blind(self) -> BlindMarker:
        from w2m_ns.publish.training import BlindMarker

        return BlindMarker(self.original, self.key, self.config)

    def admit(self, messages: Sequence[Message], progress: Progress = silent) -> None:
        """List these recipients, in memory. What can be refused is refused before any long work."""
        if any(map(self._needs_blind, messages)):
            first = self.record.bits is None and self.path.exists()
            with locked(self.path) if first else nullcontext():  # a second process waits, then shares the decoder
                self.record = read_record(self.path, self.key) if first else self.record
                bits = self.blind.bits(messages, self.record, self.path)
                check_messages(list(dict.fromkeys([*self.record.messages, *messages])), bits, len(self.record.messages))
                if self.record.bits is None:
                    self.record = self.blind.calibrated(self.record, bits, progress)
                    if first:
                        self.store()
        self.record = self.record.adding(messages, self.key)

    def store(self) -> None:
        self.record = store(self.path, self.record, self.config.name, self.config.owner)

    def marked(self, message: Message, trained: Gaussians) -> Gaussians:
        """The scene with both marks, as ``issue`` writes it."""
        return self._edition("", message, trained).change(message, self.fingerprints).applied(self.original.gaussians)

    def kept(self, message: Message, path: Path, progress: Progress = silent) -> Copy:
        """The file at ``path``, if it is this recipient's copy. It changes nothing."""
        edition, sha256 = None, issued_index.checksum(path)
        cause = f"already exists and is not this message's copy under the record {self.path}"
        if issued := self._history(message).with_hash(sha256):
            if issued.blind or not self._needs_blind(message):
                edition = Edition.of_entry(issued.format and f".{issued.format}", issued, self.record.vault(self.key))
            else:
                cause = f'is the copy for "{message}", but was made without a blind mark'
        elif other := self.record.book.holder(sha256):
            cause = f'already exists: it is the copy for "{other}"'
        else:  # the record is a backup from before this copy
            edition = Edition(ending_of(path.name), math.nan, {})
        with suppress(W2MError) if issued is None else nullcontext():  # it may be no splat at all
            summary = edition and self._inspect(path, message, edition, progress)[0]
            if summary and (summary.readable or (issued and self._rival_decoders)):
                return Copy(message, path, summary, resumed=True)
        raise NotIssued(f"{path} {cause}. Name another --output.")

    def add_order(self, copy: Copy, columns: Mapping[str, str]) -> Copy:
        """Enter an order of a copy that was kept, for a recipient who is stored."""
        if not columns:
            return copy
        sha256 = issued_index.checksum(copy.path)
        issued = self._history(copy.message).with_hash(sha256) or self._recovered(copy, sha256)
        _, added = self._enter(copy.message, replace(issued, date=now(), columns=columns))
        return replace(copy, ordered_again=added or copy.ordered_again)

    def issue(
        self,
        message: Message,
        path: Path,
        trained: Gaussians | None = None,
        columns: Mapping[str, str] | None = None,
        progress: Progress = silent,
    ) -> Copy:
        """Write the copy under a hidden name, read it back, list it in the record, and only then give it its name.

        ``trained`` is the scene with this recipient's blind mark, from a caller that took the steps itself.
        """
        if not os.path.lexists(path):
            with suppress(_Overtaken):
                return self._write(message, path, trained, columns or {}, progress)
        copy = self.kept(message, path, progress)
        self.admit([message], progress)
        self.store()
        return self.add_order(copy, columns or {})

    def _write(
        self, message: Message, path: Path, trained: Gaussians | None, columns: Mapping[str, str], progress: Progress
    ) -> Copy:
        ending, asked = output_ending(path, self.original.source), self.config.recipe()
        blind = self._needs_blind(message)
        recipe = asked | ({"blind": True} if trained is not None or blind else {})
        (history := self._history(message)).check_current()
        if not blind or self.record.bits is None or not self.record.lists(message):
            self.admit([message], progress)
        # The recipient's last copy that was made as is now asked comes out again, byte for byte.
        anyhow = self._as_before and not asked
        earlier = history.made_with(None if anyhow else recipe, ending[1:]) if trained is None else None
        if earlier:
            editions, recipe = [Edition.of_entry(ending, earlier, self.record.vault(self.key))], dict(earlier.recipe)
        else:
            if trained is None and blind:
                history.gain(self.config.psnr, True)  # another strength is refused before the training
                trained = self.blind.embedder(self.record, message).run(progress)
            first = self._edition(ending, message, trained)
            editions = [first, *(first.stronger() if self.config.psnr is None else ())]
        again = earlier is not None and earlier.format == ending[1:]

        with ExitStack() as turn, replacing(path) as draft, ThreadPoolExecutor(1) as aside:
            for edition in editions:
                self._master(ending).write(draft, edition.change(message, self.fingerprints))
                if earlier and earlier.is_unsealed_glb(ending):
                    draft.write_bytes(with_srgb_color_0(draft.read_bytes()))
                hashing = aside.submit(issued_index.checksum, draft)
                summary, shots = self._inspect(draft, message, edition, progress)
                sha256 = hashing.result()
                theirs = earlier and earlier.sha256 == sha256 and self._rival_decoders
                if summary.traceable or theirs or (again and summary.readable):  # they have those bytes already
                    break
            else:
                remedies = ["a lower --psnr"] * (not history.copies) + ["more steps"] * bool(edition.blind)
                raise UnreadableMark(
                    f"The mark cannot be read back ({summary.shortfall}), so {path} was not written. "
                    f"Try {', or '.join([*remedies, 'a format that keeps more, such as PLY'])}."
                )
            turn.enter_context(locked(self.path))  # until the copy has its name
            if os.path.lexists(path):
                raise _Overtaken
            self.store()
            inherited = columns or (earlier.columns if earlier else {})
            change = self.record.vault(self.key).put_all({name: each.numpy() for name, each in edition.blind.items()})
            entry = Issued(message, sha256, now(), ending[1:], edition.gain, recipe, change, inherited)
            known, added = self._enter(message, replace(entry, dithered=edition.dithered))
            issued_index.note(issued_index.Entry(sha256, path, message.text, self.path), self.key)
        if shots and self.proof_sheet is not None:
            with suppress(W2MError):  # the copy does not depend on it
                write_proof(self.proof_sheet, shots)
        lost = losses(self.original.source, ending) if isinstance(self.original.source, Splat) else ()
        return Copy(message, path, summary, False, tuple(lost), known and added)

    def _recovered(self, copy: Copy, sha256: str) -> Issued:
        """The entry of a file that a restored backup lacks, if the options now given make that very file."""
        edition = self._edition(ending_of(copy.path.name), copy.message, None)
        with tempfile.TemporaryDirectory() as folder:
            recipe = EmbedConfig(self.config.psnr).recipe()
            for each in (edition, replace(edition, dithered=False)):
                again = Path(folder, f"{each.dithered}{each.ending}")
                self._master(each.ending).write(again, each.change(copy.message, self.fingerprints))
                if issued_index.checksum(again) == sha256:
                    return Issued(copy.message, sha256, "", each.ending[1:], each.gain, recipe, dithered=each.dithered)
        raise NotIssued(
            f"The record {self.path} has no entry for {copy.path}, to which this order could be added. "
            "Give the options that it was made with, or name another --output."
        )

    def _needs_blind(self, message: Message) -> bool:
        return self.config.wants_blind or message.literal

    def _history(self, message: Message) -> History:
        return History.of(self.record, self.key, message, self.fingerprints.gain)

    def _enter(self, message: Message, copy: Issued) -> tuple[bool, bool]:
        """Whether the recipient had had this copy, and whether the entry is new."""
        before: list[Client] = []

        def entering(client: Client) -> Client:
            before.append(client)
            return History(self.record, self.key, client, self.fingerprints.gain).with_copy(copy)

        after = self.record.book.change(self.record.handle(message), entering)
        return any(each.sha256 == copy.sha256 for each in before[0].copies), after != before[0]

    @property
    def _rival_decoders(self) -> bool:
        """Whether a merged fork had its own blind decoder. The record's need not read that fork's copies."""
        return sum(link.kind == DECODER for link in self.record.links) > 1

    def _edition(self, ending: str, message: Message, trained: Gaussians | None) -> Edition:
        gain = self._history(message).gain(self.config.psnr, trained is not None)
        return Edition.of_training(ending, gain, self.original.gaussians, trained)

    def _master(self, ending: str) -> Master:
        if ending not in self._masters:
            self._masters[ending] = master(self.original, ending, self.record, self.key, self.fingerprints.usable)
        return self._masters[ending]

    def _inspect(self, path: Path, message: Message, edition: Edition, progress: Progress) -> Inspection:
        judge, blind = Judge(self.record, self.key, message), self.blind.check(self.record) if edition.blind else None
        return self._inspector.inspect(path, self._master(edition.ending), edition, judge, blind, progress)
