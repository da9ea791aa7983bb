"""Ending a command on a signal as on Ctrl-C, so that it rolls back and removes what it had begun."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_ENDING = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
_GRACE_SECONDS = 10
"""As long as Docker waits before it kills."""


class Terminated(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.number = number


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """A signal that is ignored, as under nohup, stays so.

    Native code may swallow the exception. So the signal is sent again after a while, and then ends the process at once.
    """
    with ExitStack() as stack:

        def stop(number: int, _frame: object) -> None:
            signal.signal(number, signal.SIG_DFL)
            again = threading.Timer(_GRACE_SECONDS, os.kill, (os.getpid(), number))
            again.daemon = True
            stack.callback(again.cancel)
            again.start()
            raise Terminated(number)

        for number in _ENDING if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) == signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.signal(number, stop))
        yield
