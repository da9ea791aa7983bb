"""From a splat, a record or a run, a copy for each recipient: all at once, or one by one for a shop."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path
from typing import Any

from w2m_ns.errors import W2MError
from w2m_ns.files import StrPath
from w2m_ns.files.atomic import check_writable
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.key import ensure_key, load_key
from w2m_ns.mark.record import Record, locked, read_record
from w2m_ns.progress import Progress, silent
from w2m_ns.publish import issued_index, provenance
from w2m_ns.publish.opening import open_record, open_source
from w2m_ns.publish.options import EmbedConfig
from w2m_ns.publish.original import Original
from w2m_ns.publish.plan import Plan, plan
from w2m_ns.publish.proof import proof_path
from w2m_ns.publish.publisher import Copy, Publisher
from w2m_ns.publish.recipients import Recipient
from w2m_ns.publish.summary import NotIssued, UnreadableMark

Named = str | Message | Recipient
_NAMED_FAILURES = 5


@dataclass(frozen=True)
class Embedded:
    copies: tuple[Copy, ...]
    record: Path
    digest: str
    """Publish or timestamp this before any copy leaves your hands."""
    key_file: Path
    key_created: bool
    """The default key did not exist and was made: back it up."""
    proof_sheet: Path | None = None
    """The original beside a copy, if there is one. Keep it private."""


class IncompleteBatch(UnreadableMark):
    """Some recipients could not have their copies. ``result`` has all the others."""

    def __init__(self, failures: dict[Message, NotIssued], result: Embedded) -> None:
        names = ", ".join(f'"{message}"' for message in list(failures)[:_NAMED_FAILURES])
        more = f" and {len(failures) - _NAMED_FAILURES:,} more" if len(failures) > _NAMED_FAILURES else ""
        super().__init__(f"No copy was made for {names}{more}. {next(iter(failures.values()))}")
        self.failed, self.result = tuple(failures), result

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return UnreadableMark, (str(self),)


def embed(
    source: StrPath,
    output: StrPath,
    messages: Named | Sequence[Named] | None = None,
    *,
    record: StrPath | None = None,
    name: str | None = None,
    owner: str | None = None,
    key_file: StrPath | None = None,
    cameras: StrPath | None = None,
    format: str | None = None,
    config: EmbedConfig | None = None,
    blind: bool = False,
    bits: int | None = None,
    decoder_file: StrPath | None = None,
    calibration_views: int | None = None,
    device: str | None = None,
    progress: Progress = silent,
    on_new_key: Callable[[Path], object] | None = None,
    on_copy: Callable[[Copy], object] | None = None,
) -> Embedded:
    """Write a marked copy of ``source`` for each message, or for a generated id if ``messages`` is None.

    ``source`` is a splat, a record or a run. ``output`` is a splat file for one message, or else a folder. The record
    defaults to ``output`` with the ending ``.w2m``; one that exists gains the new recipients. Copies that an earlier
    call finished are checked and kept. Each gets a fingerprint, and with ``blind`` or its options the blind mark too.
    ``name`` and ``owner`` are the asset's, for the record to keep.
    """
    listed = [Message.generate()] if messages is None else [messages] if isinstance(messages, Named) else messages
    orders: dict[Message, list[dict[str, str]]] = {}
    for recipient in map(_recipient, listed):
        orders.setdefault(recipient.message, []).extend([recipient.details] if recipient.details else [])
    if not orders:
        raise W2MError("The list of messages is empty.")
    # Literal bits always get the blind mark, and here they ask for it on behalf of the texts beside them.
    blind = blind or len({message.literal for message in orders}) > 1
    more = {"device": device, "name": name, "owner": owner, "bits": bits, "calibration_views": calibration_views}
    config = _config(config, blind, decoder_file, **more)

    # Whatever can be refused is refused here: before long work, and before the record changes.
    opened = open_source(source := Path(source), _path(key_file), _path(cameras))
    original, key_file = opened.original, _path(key_file) or opened.key_file
    if record and opened.record_file and Path(record).resolve() != opened.record_file.resolve():
        raise W2MError(f"Copies of {source} go under the record {opened.record_file}. Leave out --record.")
    endings = {message: _ending_for(message, original, opened.record) for message in orders}
    places = plan(Path(output), endings, opened.record_file or _path(record), format)
    _check_places(source, places)
    provenance.refuse_missing_record(places)
    if places.record.exists():
        (opened.record or read_record(places.record)).check_takes_copies(places.record)
        load_key(key_file)  # a new key could not be the record's, so none is made
    key, key_file, key_created = ensure_key(key_file)
    if key_created and on_new_key:
        on_new_key(key_file)
    if not opened.vetted:
        provenance.refuse_own_copy(source, original, places, key, progress)
    if messages is None and places.folder is None:
        places = _with_earlier_id(places)

    with ExitStack() as turn:
        if not places.record.exists():  # A second process waits here, then shares the record.
            turn.enter_context(locked(places.record))
        if (stored := opened.record) is None:
            original, stored = open_record(original, places.record, key, config, list(places.copies), progress)
        publisher = Publisher(original, stored, places.record, key, config, proof_path(stored), opened.vetted)
        done = _admit(publisher, places, progress)
        issued_index.note_key_file(key_file)
        if places.shared:  # The record of a single file comes with the copy, or not at all.
            turn.close()
        copies, failures = _serve(publisher, places, orders, done, progress, on_copy)
    proof = publisher.proof_sheet if publisher.proof_sheet and os.path.exists(publisher.proof_sheet) else None
    result = Embedded(tuple(copies), places.record, read_record(places.record).digest, key_file, key_created, proof)
    if failures:
        raise IncompleteBatch(failures, result)
    return result


class Issuer:
    """Opens a record once, and then issues copies from it. Threads take turns, and processes may share the record."""

    def __init__(
        self,
        record: StrPath,
        *,
        key_file: StrPath | None = None,
        config: EmbedConfig | None = None,
        blind: bool = False,
        decoder_file: StrPath | None = None,
        device: str | None = None,
        progress: Progress = silent,
    ) -> None:
        config = _config(config, blind, decoder_file, device=device)
        path, key, stored = Path(record).absolute(), load_key(_path(key_file)), read_record(Path(record))
        stored.check_takes_copies(path)
        self._publisher = Publisher(
            Original.of_record(stored, key), stored, path, key, config, proof_path(stored), True
        )
        self._progress = progress
        self._turns: dict[int, threading.Lock] = {}
        """By process: a forked one lacks the thread that may have held its parent's."""

    @property
    def digest(self) -> str:
        """The record's, as of the last copy issued here."""
        return self._publisher.record.digest

    def issue(
        self, message: Named, output: StrPath, *, format: str | None = None, details: Mapping[str, str] | None = None
    ) -> Copy:
        """``output`` is a splat file, or a folder to put one in. ``details`` are kept in the record with the copy."""
        recipient, publisher = _recipient(message), self._publisher
        with self._turns.setdefault(os.getpid(), threading.Lock()):
            ending = _ending_for(recipient.message, publisher.original, publisher.record)
            places = plan(Path(output), {recipient.message: ending}, publisher.path, format)
            columns = {**recipient.details, **(details or {})}
            return publisher.issue(recipient.message, places.copies[recipient.message], None, columns, self._progress)


def _admit(publisher: Publisher, places: Plan, progress: Progress) -> dict[Message, Copy]:
    """List the recipients. Returns the copies that an earlier call finished."""
    taken, done = {each: path for each, path in places.copies.items() if os.path.lexists(path)}, dict[Message, Copy]()
    for message, path in taken.items():
        progress("Checking earlier copies", len(done), len(taken))
        done[message] = publisher.kept(message, path, progress)
    publisher.admit(list(places.copies), progress)
    if places.shared or done:
        publisher.store()
    return done


def _serve(
    publisher: Publisher,
    places: Plan,
    orders: Mapping[Message, list[dict[str, str]]],
    done: Mapping[Message, Copy],
    progress: Progress,
    on_copy: Callable[[Copy], object] | None,
) -> tuple[list[Copy], dict[Message, NotIssued]]:
    """A recipient who cannot have their copy does not stop the others."""
    copies, failures, count = list[Copy](), dict[Message, NotIssued](), len(places.copies)
    for number, (message, path) in enumerate(places.copies.items(), 1):
        rows = iter(orders.get(message, ()))
        counted = partial(_counted, progress, f"Copy {number} of {count}: " * (count > 1))
        try:
            first = done.get(message) or publisher.issue(message, path, None, next(rows, None), counted)
            copies.append(reduce(publisher.add_order, rows, first))
            if on_copy:
                on_copy(copies[-1])
        except NotIssued as error:
            if not places.shared:
                raise
            failures[message] = error
    return copies, failures


def _counted(progress: Progress, prefix: str, label: str, done: int, total: int) -> None:
    progress(prefix + label, done, total)


def _config(
    config: EmbedConfig | None, blind: bool = False, decoder_file: StrPath | None = None, **more: Any
) -> EmbedConfig:
    """With the arguments that were given beside it."""
    more |= {"blind": blind or None, "decoder_file": _path(decoder_file)}
    config = replace(config or EmbedConfig(), **{name: value for name, value in more.items() if value is not None})
    config.check()
    return config


def _recipient(named: Named) -> Recipient:
    return named if isinstance(named, Recipient) else Recipient(named if isinstance(named, Message) else Message(named))


def _path(path: StrPath | None) -> Path | None:
    return None if path is None else Path(path)


def _ending_for(message: Message, original: Original, record: Record | None) -> str:
    """A lost copy is made again in the format that it had."""
    earlier = record.copies(message) if record is not None and original.ending else []
    return f".{earlier[-1].format}" if earlier else original.ending


def _check_places(source: Path, plan: Plan) -> None:
    folder = (source.parent if source.name.lower() == "lod-meta.json" else source).resolve()
    for path in plan.copies.values():
        if path.exists() and (path.samefile(source) or path.samefile(folder)):
            raise W2MError(f"{path} is the input, which is never overwritten. Name another --output.")
    if missing := next((path for path in plan.copies.values() if not os.path.lexists(path)), None):
        check_writable(missing)
        check_writable(plan.record)
        if plan.record.exists() and not os.access(plan.record, os.W_OK):
            raise W2MError(f"Cannot write {plan.record}: it is read-only.")


def _with_earlier_id(plan: Plan) -> Plan:
    """With no message given, a file that is already a copy under the record is the one that was meant."""
    (path,) = plan.copies.values()
    if not path.exists():
        return plan
    record, checksum = read_record(plan.record), issued_index.checksum(path)
    owners = [each.message for each in record.copies() if each.sha256 == checksum] or list(record.messages)
    return replace(plan, copies={owners[0]: path}) if len(owners) == 1 else plan
