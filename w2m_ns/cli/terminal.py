"""Results on stdout, faults and progress on stderr. Users' text is never taken for markup or control codes."""

from __future__ import annotations

import sys
from collections.abc import Container
from contextlib import AbstractContextManager
from typing import TextIO

from w2m_ns.progress import Progress


def say(line: str, style: str = "") -> None:
    _write(sys.stdout, line, style)


def complain(line: str) -> None:
    _write(sys.stderr, line, "red")


def progress_bar(quiet: Container[str] = ()) -> AbstractContextManager[Progress]:
    """A log gets a line as each stage starts, but for the ``quiet`` ones."""
    from rich.console import Console

    from w2m_ns.report.bars import showing

    labels = [""]

    def log(label: str, done: int, total: int) -> None:
        if label != labels[0] and label not in quiet:
            _write(sys.stderr, f"{label}...", "")
        labels[0] = label

    return showing(Console(stderr=True), log)


def _write(stream: TextIO, line: str, style: str) -> None:
    from rich.console import Console
    from rich.text import Text

    from w2m_ns.report.page import printable

    console = Console(file=stream, soft_wrap=True)
    console.print(Text(printable(line).encode(console.encoding, "backslashreplace").decode(console.encoding), style))
