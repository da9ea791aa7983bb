"""How long work reports to a front end."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with a label, the units done and the units in all."""


def silent(label: str, done: int, total: int) -> None:
    """Report nothing."""
