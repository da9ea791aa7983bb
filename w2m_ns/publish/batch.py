"""A copy per recipient: the list of messages, the copies' names, and the record that they share."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from w2m_ns.errors import W2MError
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.record import enlist as enlist
from w2m_ns.mark.record import locked as locked

FORMATS = ("compressed.ply", "ply", "spz", "sog", "splat")
MAX_LIST_CHARS = 16 << 20


@dataclass(frozen=True)
class Plan:
    """Where the copies and their record go."""

    copies: dict[Message, Path]
    record: Path
    shared: bool
    """Whether another process may be adding to the record: it was named, or belongs to a folder of copies."""


def plan(source: Path, output: Path, messages: Sequence[Message], record: Path | None, format: str | None) -> Plan:
    """One file if ``output`` has a splat's ending, else a folder of them in ``format``, by default the source's."""
    if format is not None and format not in FORMATS:
        raise W2MError(f"{format!r} is not a splat format; choose from {', '.join(FORMATS)}.")
    ending = None if output.is_dir() else _format_of(output)
    if ending is not None:
        if len(messages) > 1:
            raise W2MError(f"Several messages give a copy each, so --output must be a folder, not {output}.")
        if format not in (None, ending):
            raise W2MError(f"The ending of {output} contradicts --format {format}.")
        copies = {messages[0]: output}
    elif output.exists() and not output.is_dir():
        raise W2MError(f"{output} is neither a folder nor named like a splat file.")
    elif output.suffix and not (output.is_dir() or len(messages) > 1):
        raise W2MError(f"Cannot write {output}: a splat file's name ends in .{', .'.join(FORMATS)}.")
    else:
        kind = format or _format_of(source) or "sog"  # an unbundled SOG is the one input without such an ending
        copies = {message: output / f"{copy_name(message)}.{kind}" for message in messages}

    named = output if output.name not in ("", "..") else output.resolve()
    record_path = record or (named.with_suffix(".w2m") if named.name else named / "mark.w2m")
    if record_path.is_dir() or _format_of(record_path) or record_path.resolve() == output.resolve():
        raise W2MError(f"{record_path} cannot be the record: name a file of its own, ending in .w2m.")
    for path in copies.values():
        if path.exists() and path.samefile(source):
            raise W2MError(f"{path} is the input, which is never overwritten. Name another --output.")
    return Plan(copies, record_path, shared=record is not None or ending is None)


def copy_name(message: Message) -> str:
    """A readable stem that is safe on any disk. Its hash keeps apart messages that differ in case or punctuation."""
    words = "-".join(re.findall(r"[^\W_]+", message.text.lower()))[:40].strip("-")
    digest = hashlib.sha256(f"{message.literal:d}{message.text}".encode()).hexdigest()
    return f"{words or 'copy'}-{digest[:12]}"


def read_messages(path: Path) -> list[Message]:
    """One message a line, in UTF-8. Blank lines and repeats are dropped."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(MAX_LIST_CHARS + 1)
        if "\0" in text:
            raise UnicodeError
    except UnicodeError:
        raise W2MError(f"The message list {path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise W2MError(f"Cannot read the message list {path}: {error.strerror}.") from None
    if len(text) > MAX_LIST_CHARS:
        raise W2MError(f"The message list {path} is past the limit of {MAX_LIST_CHARS >> 20} MB.")
    messages = []
    for number, line in enumerate(text.replace("\ufeff", "").split("\n"), 1):  # joined files keep their BOMs
        try:
            if line.strip():
                messages.append(Message(line))
        except W2MError as error:
            raise W2MError(f"{path}, line {number}: {error}") from None
    if not messages:
        raise W2MError(f"The message list {path} is empty.")
    return list(dict.fromkeys(messages))


def _format_of(path: Path) -> str | None:
    return next((kind for kind in FORMATS if path.name.lower().endswith(f".{kind}")), None)
