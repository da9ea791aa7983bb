"""Results on stdout, faults and progress on stderr. Users' text is never taken for markup or control codes."""

from __future__ import annotations

import sys
from collections.abc import Container, Iterator
from contextlib import contextmanager
from typing import TextIO

from w2m_ns.progress import Progress


def say(line: str, style: str = "") -> None:
    _write(sys.stdout, line, style)


def complain(line: str) -> None:
    _write(sys.stderr, line, "red")


@contextmanager
def progress_bar(quiet: Container[str] = ()) -> Iterator[Progress]:
    """One bar on a terminal. Elsewhere, a line as each stage starts, but for the ``quiet`` ones."""
    from rich import progress as bars
    from rich.console import Console

    from w2m_ns.kernels.cores import sharing_cores

    console = Console(stderr=True)
    columns = (bars.TextColumn("{task.description}", markup=False), bars.BarColumn(), bars.MofNCompleteColumn())
    with (
        bars.Progress(
            *columns,
            bars.TimeRemainingColumn(),
            console=console,
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
            disable=not console.is_interactive,
        ) as bar,
        sharing_cores() as adjust_threads,
    ):
        task = bar.add_task("Starting", total=None)

        def report(label: str, done: int, total: int) -> None:
            adjust_threads()
            if label != bar.tasks[0].description:
                bar.reset(task, description=label)
                if bar.disable and label not in quiet:
                    _write(sys.stderr, f"{label}...", "")
            bar.update(task, completed=done, total=total)

        yield report


def _write(stream: TextIO, line: str, style: str) -> None:
    from rich.console import Console
    from rich.text import Text

    from w2m_ns.report.page import printable

    console = Console(file=stream, soft_wrap=True)
    console.print(Text(printable(line).encode(console.encoding, "backslashreplace").decode(console.encoding), style))
