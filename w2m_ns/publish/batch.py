"""One call of embed: from a splat, a record or a run, a copy for each recipient."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from w2m_ns.errors import W2MError
from w2m_ns.files.atomic import check_writable
from w2m_ns.files.splats import is_splat, read_splat
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.key import Key, ensure_key, load_key
from w2m_ns.mark.record import Record, is_record, locked, read_record
from w2m_ns.progress import Progress
from w2m_ns.publish import provenance, register
from w2m_ns.publish.export import NotIssued, UnreadableMark
from w2m_ns.publish.options import Options, check_label
from w2m_ns.publish.original import Original
from w2m_ns.publish.plan import Plan, plan
from w2m_ns.publish.publisher import Copy, Publisher
from w2m_ns.publish.recipients import Recipient
from w2m_ns.verify.verifier import Scene

_NAMED_FAILURES = 5


@dataclass(frozen=True)
class Order:
    source: Path
    output: Path
    recipients: Sequence[Recipient] | None
    """None stands for one generated id."""
    record: Path | None = None
    key_file: Path | None = None
    cameras: Path | None = None
    format: str | None = None
    name: str | None = None
    owner: str | None = None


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


class Batch:
    """Whatever can be refused is refused on creation: before long work, and before the record changes."""

    def __init__(
        self, order: Order, options: Options, progress: Progress, on_new_key: Callable[[Path], object]
    ) -> None:
        order, self._original, self._record, unvetted = _open(order)
        self._options, self._progress = replace(options, as_before=not unvetted), progress
        recipients = [Recipient(Message.generate())] if order.recipients is None else order.recipients
        self._orders: dict[Message, list[dict[str, str]]] = {}
        for recipient in recipients:
            self._orders.setdefault(recipient.message, []).extend([recipient.details] if recipient.details else [])
        endings = {each.message: ending_for(each.message, self._original, self._record) for each in recipients}
        self.plan = plan(order.output, endings, order.record, order.format)
        _check_places(order.source, self.plan)
        self._labels = _label("name", order.name, self.plan.record), _label("owner", order.owner, self.plan.record)
        provenance.refuse_missing_record(self.plan)
        if self.plan.record.exists():
            load_key(order.key_file)  # a new key could not be the record's, so none is made
        self._key, self._key_file, self._key_created = ensure_key(order.key_file)
        if self._key_created:
            on_new_key(self._key_file)
        if unvetted:
            provenance.refuse_own_copy(order.source, self._original, self.plan, self._key, progress)
        if order.recipients is None and self.plan.folder is None:
            self.plan = _with_earlier_id(self.plan, self._key)

    def run(self, on_copy: Callable[[Copy], object]) -> Embedded:
        """A recipient who cannot have their copy does not stop the others."""
        plan, copies, failures = self.plan, list[Copy](), dict[Message, NotIssued]()
        with ExitStack() as turn:
            if not plan.record.exists():  # A second process waits here, then shares the record.
                turn.enter_context(locked(plan.record))
            publisher, done = self._prepare()
            register.note_key_file(self._key_file)
            if plan.shared:  # The record of a single file comes with the copy, or not at all.
                turn.close()
            for number, (message, path) in enumerate(plan.copies.items(), 1):
                if len(plan.copies) > 1:
                    publisher.progress = partial(_counted, self._progress, f"Copy {number} of {len(plan.copies)}: ")
                try:
                    copies.append(self._serve(publisher, message, path, done.get(message)))
                    on_copy(copies[-1])
                except NotIssued as error:
                    if not plan.shared:
                        raise
                    failures[message] = error
        proof = publisher.proof_sheet if publisher.proof_sheet and os.path.exists(publisher.proof_sheet) else None
        result = Embedded(
            tuple(copies), plan.record, read_record(plan.record).digest, self._key_file, self._key_created, proof
        )
        if failures:
            raise IncompleteBatch(failures, result)
        return result

    def _prepare(self) -> tuple[Publisher, dict[Message, Copy]]:
        """The publisher with the recipients admitted, and the copies that an earlier run finished."""
        plan, done = self.plan, dict[Message, Copy]()
        taken = {message: path for message, path in plan.copies.items() if os.path.lexists(path)}
        publisher = Publisher(self._original, plan.record, self._key, self._options, self._record, self._progress)
        publisher.name, publisher.owner = self._labels
        for message, path in taken.items():
            self._progress("Checking earlier copies", len(done), len(taken))
            done[message] = publisher.kept(message, path)
        publisher.admit(list(plan.copies))
        if plan.shared or done:
            publisher.store()
        return publisher, done

    def _serve(self, publisher: Publisher, message: Message, path: Path, kept: Copy | None) -> Copy:
        orders = iter(self._orders.get(message, ()))
        copy = kept or publisher.issue(message, path, columns=next(orders, None))
        for columns in orders:
            copy = publisher.add_order(copy, columns)
        return copy


def ending_for(message: Message, original: Original, record: Record | None) -> str:
    """A lost copy is made again in the format that it had."""
    earlier = record.copies(message) if record is not None and original.ending else []
    return f".{earlier[-1].format}" if earlier else original.ending


def _open(order: Order) -> tuple[Order, Original, Record | None, bool]:
    """The order with all that its source implies; the original; the record, if that is the source; and whether the
    source could be a marked copy."""
    source = order.source
    if is_record(source) or (source.suffix.lower() == ".w2m" and not is_splat(source)):
        record = read_record(source)
        original = Original.of_record(record, load_key(order.key_file)).seen_from(order.cameras)
        return _under(order, source), original, record, False
    if source.name == "config.yml" or ((source / "config.yml").is_file() and not is_splat(source)):
        from w2m_ns.files.splatfacto import SplatfactoRun
        from w2m_ns.publish.run import load_run

        if theirs := SplatfactoRun.at(source if source.is_dir() else source.parent):
            return order, Original.of_splatfacto(theirs, order.cameras), None, False
        run = load_run(source, order.key_file)
        read_record(run.record)  # a run's record is never started anew
        key_file = order.key_file or (run.key_file if run.key_file.exists() else None)
        original = Original.of_scene(run.original, run.train_cameras, run.held_out_cameras, run.anchor_of)
        return replace(_under(order, run.record), key_file=key_file), original.seen_from(order.cameras), None, False
    return order, Original.of_file(source, order.cameras), None, True


def _under(order: Order, record: Path) -> Order:
    if order.record is not None and order.record.resolve() != record.resolve():
        raise W2MError(f"Copies of {order.source} go under the record {record}. Leave out --record.")
    return replace(order, record=record)


def _check_places(source: Path, plan: Plan) -> None:
    folder = (source.parent if source.name.lower() == "lod-meta.json" else source).resolve()
    for path in plan.copies.values():
        if path.exists() and (path.samefile(source) or path.samefile(folder)):
            raise W2MError(f"{path} is the input, which is never overwritten. Name another --output.")
    if missing := next((path for path in plan.copies.values() if not os.path.lexists(path)), None):
        check_writable(missing)
        check_writable(plan.record)
        if plan.record.exists() and read_record(plan.record).version > 1 and not os.access(plan.record, os.W_OK):
            raise W2MError(f"Cannot write {plan.record}: it is read-only.")


def _label(option: str, text: str | None, record: Path) -> str | None:
    if text is None:
        return None
    check_label(option, text)
    if record.exists() and read_record(record).version == 1:
        raise W2MError(f"{record} is a version 1 record, which has no place for the {option}. Leave out --{option}.")
    return text.strip()


def _with_earlier_id(plan: Plan, key: Key) -> Plan:
    """With no message given, a file that is already a copy under the record is the one that was meant."""
    (path,) = plan.copies.values()
    if not path.exists():
        return plan
    record, checksum = read_record(plan.record), register.checksum(path)
    owners = [each.message for each in record.copies() if each.sha256 == checksum] or list(record.messages)
    if len(owners) > 1 and record.version == 1:
        owner = provenance.recipient_of(Scene(read_splat(path).usable_rows()), record, key)
        owners = [] if owner is None else [owner]
    return replace(plan, copies={owners[0]: path}) if len(owners) == 1 else plan


def _counted(progress: Progress, prefix: str, label: str, done: int, total: int) -> None:
    progress(prefix + label, done, total)
