"""What the plugin prints. Paths and messages are the user's text, so none of it is read as markup."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from nerfstudio.utils.rich_utils import CONSOLE
from rich import progress as bars

from w2m_ns.errors import W2MError
from w2m_ns.kernels.cores import sharing_cores
from w2m_ns.progress import Progress
from w2m_ns.publish.export import UnreadableMark
from w2m_ns.report.page import printable


def say(line: str = "", style: str | None = None) -> None:
    CONSOLE.print(printable(line), style=style, markup=False, emoji=False, highlight=False, soft_wrap=True)


def command(*words: object) -> str:
    return shlex.join(map(str, words))


@contextmanager
def one_line() -> Iterator[None]:
    """End a nerfstudio command with one line, not a traceback, on a fault that the user can fix."""
    try:
        yield
    except (W2MError, OSError) as error:
        print(f"w2m: {printable(str(error))}", file=sys.stderr)
        raise SystemExit(1 if isinstance(error, UnreadableMark) else 2) from None


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """One bar on a terminal; in a log file, a line for each tenth of a long task."""
    columns = "{task.description}", bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn()
    bar = bars.Progress(*columns, console=CONSOLE, transient=True, refresh_per_second=2)
    task, current = bar.add_task("Starting", total=None), ""

    def show(label: str, done: int, total: int) -> None:
        nonlocal current
        adjust_threads()
        if label != current:
            current = label
            bar.reset(task, description=label, total=total, completed=done)
        bar.update(task, completed=done)
        if not CONSOLE.is_terminal and done and (done == total or (total >= 200 and done % (total // 10) == 0)):
            say(f"{label}: {done}/{total}")

    with bar, sharing_cores() as adjust_threads:
        yield show
