"""Where the copies go, what they are called, and where their record is."""

from __future__ import annotations

import hashlib
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from w2m_ns.errors import W2MError
from w2m_ns.files.splat_formats import FORMATS, ending_of
from w2m_ns.mark.codeword import Message

_TREE = "lod-meta.json"


@dataclass(frozen=True)
class Plan:
    copies: dict[Message, Path]
    record: Path
    folder: Path | None
    """The folder of copies; None for a single one."""
    record_named: bool

    @property
    def shared(self) -> bool:
        """Whether another process may be adding to the record: it was named, or belongs to a folder of copies."""
        return self.record_named or self.folder is not None


def plan(output: Path, endings: Mapping[Message, str], record: Path | None = None, format: str | None = None) -> Plan:
    """One copy if ``output`` has a splat's ending, else a folder of them in ``format``, or each with its own ending.

    A streamed scene has no ending: each copy is a folder, and a single one is named by its lod-meta.json.
    """
    messages, streamed = list(endings), not any(endings.values())
    if format is not None and format not in FORMATS:
        raise W2MError(f"{format!r} is not a splat format; choose from {', '.join(FORMATS)}.")
    ending = "" if output.is_dir() else ending_of(output.name)
    if streamed and (format or ending):
        raise W2MError(f"A streamed scene keeps its format: --output is a folder for the copies, or FOLDER/{_TREE}.")
    single = bool(ending) or (streamed and output.name == _TREE)
    if single:
        if len(messages) > 1:
            raise W2MError(f"Several messages give a copy each, so --output must be a folder, not {output}.")
        if format not in (None, ending[1:]):
            raise W2MError(f"The ending of {output} contradicts --format {format}.")
        output = output.parent if streamed else output
        copies = {messages[0]: output}
    elif output.exists() and not output.is_dir():
        raise W2MError(f"{output} is neither a folder nor named like a splat file.")
    elif output.suffix and not (output.is_dir() or len(messages) > 1):
        raise W2MError(f"Cannot write {output}: a splat file's name ends in .{', .'.join(FORMATS)}.")
    else:
        copies = {each: output / (copy_name(each) + (f".{format}" if format else endings[each])) for each in messages}

    named = output if output.name not in ("", "..") else output.resolve()
    record_path = record or (named.with_suffix(".w2m") if named.name else named / "mark.w2m")
    inside = single and record_path.resolve().is_relative_to(output.resolve())
    if record_path.is_dir() or ending_of(record_path.name) or record_path.resolve() == output.resolve() or inside:
        raise W2MError(f"{record_path} cannot be the record: name a file of its own, ending in .w2m.")
    return Plan(copies, record_path, None if single else output, record is not None)


def copy_name(message: Message) -> str:
    """A readable stem that is safe on any disk. Its hash keeps apart messages that differ in case or punctuation."""
    words = "-".join(re.findall(r"[^\W_]+", message.text.lower()))[:40].strip("-")
    words = os.fsdecode(words.encode(sys.getfilesystemencoding(), "ignore")).strip("-")
    digest = hashlib.sha256(f"{message.literal:d}{message.text}".encode()).hexdigest()
    return f"{words or 'copy'}-{digest[:12]}"
