"""Mark a splat file, and test what turns up. A fault that the caller can fix is raised as ``W2MError``."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from w2m_ns.blind.config import EmbedConfig
from w2m_ns.errors import W2MError
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.key import ensure_key, load_key
from w2m_ns.mark.record import read_record
from w2m_ns.progress import Progress, silent
from w2m_ns.verify.trace import Finding, Trace, verify

if TYPE_CHECKING:
    from w2m_ns.publish.marking import Copy

__all__ = ["EmbedConfig", "Embedded", "Finding", "Message", "Trace", "W2MError", "embed", "verify"]

StrPath = str | os.PathLike[str]
Messages = str | Message | Sequence[str | Message]


@dataclass(frozen=True)
class Embedded:
    copies: tuple[Copy, ...]
    record: Path
    digest: str
    """Publish or timestamp this before any copy leaves your hands."""
    key_file: Path
    key_created: bool
    """The default key did not exist and was made: back it up."""


def embed(
    source: StrPath,
    output: StrPath,
    messages: Messages | None = None,
    *,
    record: StrPath | None = None,
    key_file: StrPath | None = None,
    cameras: StrPath | None = None,
    bits: int | None = None,
    config: EmbedConfig | None = None,
    format: str | None = None,
    decoder_file: StrPath | None = None,
    calibration_views: int | None = None,
    progress: Progress = silent,
    on_new_key: Callable[[Path], object] | None = None,
    on_copy: Callable[[Copy], object] | None = None,
) -> Embedded:
    """Write a marked copy of ``source`` for each message, or for a generated id if ``messages`` is None.

    ``output`` is a splat file for one message, or else a folder. The record defaults to ``output`` with the ending
    ``.w2m``; one that exists gains the new recipients. Copies that an earlier call finished are checked and kept.
    """
    from w2m_ns.publish import batch, marking

    config = config or EmbedConfig()
    config.check()
    given = [Message.generate()] if messages is None else _listed(messages)
    wanted = list(dict.fromkeys(m if isinstance(m, Message) else Message(m) for m in given))
    if not wanted:
        raise W2MError("The list of messages is empty.")
    plan = batch.plan(Path(source), Path(output), wanted, _path(record), format)
    original = marking.Original(Path(source), _path(cameras))
    if plan.record.exists():
        load_key(_path(key_file))  # a new key could not be the record's, so none is made
    key, key_path, created = ensure_key(_path(key_file))
    if created and on_new_key is not None:
        on_new_key(key_path)
    choice = marking.ReaderChoice(bits, _path(decoder_file), calibration_views)
    copies = []
    for copy in marking.make_copies(original, plan, key, choice, config, progress):
        copies.append(copy)
        if on_copy is not None:
            on_copy(copy)
    return Embedded(tuple(copies), plan.record, read_record(plan.record).digest, key_path, created)


def _listed(messages: Messages) -> list[str | Message]:
    return [messages] if isinstance(messages, str | Message) else list(messages)


def _path(path: StrPath | None) -> Path | None:
    return None if path is None else Path(path)
