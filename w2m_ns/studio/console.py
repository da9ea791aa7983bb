"""What the plugin prints. Paths and messages are the user's text, so none of it is read as markup."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from nerfstudio.utils.rich_utils import CONSOLE

from w2m_ns.errors import W2MError
from w2m_ns.publish.summary import UnreadableMark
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


def log_tenths(label: str, done: int, total: int) -> None:
    if done and (done == total or (total >= 200 and done % (total // 10) == 0)):
        say(f"{label}: {done}/{total}")
