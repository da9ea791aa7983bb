"""Mark a splat file, and test what turns up. A fault that the caller can fix is raised as ``W2MError``."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from w2m_ns.cases import Checked, Proved, check, prove
from w2m_ns.errors import W2MError
from w2m_ns.kernels import cores  # noqa: F401 (it must see any fork after torch has run)
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.key import load_key
from w2m_ns.mark.listing import Ledger, Listing, list_records
from w2m_ns.mark.record import read_record
from w2m_ns.mark.timestamps import covered_since, timestamp
from w2m_ns.mark.tokens import Timestamp, check_token
from w2m_ns.progress import Progress, silent
from w2m_ns.publish.batch import Batch, Embedded, IncompleteBatch, Order, ending_for
from w2m_ns.publish.options import BlindOptions, EmbedConfig, Options
from w2m_ns.publish.original import Original
from w2m_ns.publish.plan import plan
from w2m_ns.publish.publisher import Copy, Publisher
from w2m_ns.publish.recipients import Recipient, read_recipients
from w2m_ns.verify.trace import Finding, Trace, verify

__all__ = [
    "Checked",
    "Copy",
    "EmbedConfig",
    "Embedded",
    "Finding",
    "IncompleteBatch",
    "Issuer",
    "Ledger",
    "Listing",
    "Message",
    "Proved",
    "Recipient",
    "Timestamp",
    "Trace",
    "W2MError",
    "check",
    "check_token",
    "covered_since",
    "embed",
    "list_records",
    "prove",
    "read_recipients",
    "timestamp",
    "verify",
]

StrPath = str | os.PathLike[str]
Named = str | Message | Recipient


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
    device: str = "auto",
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
    given = [messages] if isinstance(messages, Named) else messages
    recipients = None if given is None else [*map(_recipient, given)]
    if recipients == []:
        raise W2MError("The list of messages is empty.")
    # Literal bits always get the blind mark, and here they ask for it on behalf of the texts beside them.
    blind = blind or len({recipient.message.literal for recipient in recipients or ()}) > 1
    choice = BlindOptions(config or EmbedConfig(), bits, _path(decoder_file), calibration_views)
    order = Order(Path(source), Path(output), recipients, _path(record), _path(key_file), _path(cameras), format)
    batch = Batch(
        replace(order, name=name, owner=owner), Options.implied(choice, blind, device), progress, on_new_key or _ignore
    )
    return batch.run(on_copy or _ignore)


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
        device: str = "auto",
        progress: Progress = silent,
    ) -> None:
        options = Options.implied(BlindOptions(config or EmbedConfig(), None, _path(decoder_file)), blind, device)
        path, key, stored = Path(record).absolute(), load_key(_path(key_file)), read_record(Path(record))
        original = Original.of_record(stored, key)
        self._publisher = Publisher(original, path, key, replace(options, as_before=True), stored, progress)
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
            ending = ending_for(recipient.message, publisher.original, publisher.record)
            places = plan(Path(output), {recipient.message: ending}, publisher.path, format)
            columns = {**recipient.details, **(details or {})}
            return publisher.issue(recipient.message, places.copies[recipient.message], columns=columns)


def _recipient(named: Named) -> Recipient:
    return named if isinstance(named, Recipient) else Recipient(named if isinstance(named, Message) else Message(named))


def _path(path: StrPath | None) -> Path | None:
    return None if path is None else Path(path)


def _ignore(_: object) -> None:
    pass
