"""The command that repeats a search. Like the page, it names no file, and nobody who was not found."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Sequence

from w2m_ns.mark.codeword import Message
from w2m_ns.mark.rfc3161 import Timestamp
from w2m_ns.report.page import printable
from w2m_ns.verify.trace import Trace

_MOST_SPELLED, _LONGEST = 5, 128
"""Messages, and characters in one, that a command on a page can hold."""


def verify_command(trace: Trace, found: Collection[Message], stamps: Sequence[Timestamp]) -> str:
    """With every option that decides a verdict or a date. Words in capitals are for the owner to fill in."""
    search, words = trace.search, ["w2m verify FILE..."]
    words += ["--pool"] * any(len(finding.inputs) > 1 for finding in trace.findings)
    if len(trace.records) == 1:
        words += [f"--record RECORD --digest {record.digest}" for record in trace.records.values()]
    else:
        words += ["--record FOLDER"]
    if search is not None:
        words += [f"--digest {search.digest.strip()}"] if search.digest and len(trace.records) > 1 else []
        words += _messages(search.messages or (), found)
        words += ["--search-all"] * search.search_all
        words += ["--key-file KEY" for file in search.key_files if file is not None]
        words += ["--decoder-file DECODER"] * (search.decoder_file is not None)
    return " ".join(words + ["--trust AUTHORITY.pem"] * any(stamp.trusted_by == "named" for stamp in stamps))


def _messages(given: Sequence[Message | str], found: Collection[Message]) -> list[str]:
    messages = dict.fromkeys(each if isinstance(each, Message) else Message(each) for each in given)
    if len(messages) > _MOST_SPELLED:
        kinds = {message.literal for message in messages}
        return ["--messages LIST"] * (False in kinds) + ["--message-bits BITS..."] * (True in kinds)
    texts, words = {message.text for message in found}, []
    for message in messages:
        text, (option, unnamed) = message.text, ("--message-bits", "BITS") if message.literal else ("--message", "NAME")
        plain = text in texts and text == printable(text) and len(text) <= _LONGEST and not text.startswith("-")
        words.append(f"{option} {shlex.quote(text) if plain else unnamed}")
    return words
