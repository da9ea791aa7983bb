"""Who gets to see what. nerfstudio's viewer has no login, and its remote loggers upload all that they can find."""

from __future__ import annotations

import enum
import ipaddress
import itertools
import sys
from collections.abc import Iterator
from contextlib import contextmanager

LOOPBACK = "127.0.0.1"


class Audience(enum.Enum):
    OWNER = enum.auto()
    """Sees the unmarked scene too."""
    FILES = enum.auto()
    """Written pictures get passed on, so nothing lies beside the marked scene from which the unmarked one follows."""
    NETWORK = enum.auto()
    """As `FILES`, and no colour at all until the mark is verified."""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def typed(flag: str) -> list[str]:
    """The values that follow a flag on the command line. Stock commands tell a plugin nothing of their own flags."""
    words = [part for word in sys.argv[1:] for part in (word.split("=", 1) if word.startswith("--") else [word])]
    rest = itertools.dropwhile(lambda word: word.replace("_", "-") != flag, words)
    return list(itertools.takewhile(lambda word: not word.startswith("--"), itertools.islice(rest, 1, None)))


@contextmanager
def command_line_hidden() -> Iterator[None]:
    """wandb and Comet upload `sys.argv`, which holds the message."""
    words, sys.argv = sys.argv, sys.argv[:1]
    try:
        yield
    finally:
        sys.argv = words
