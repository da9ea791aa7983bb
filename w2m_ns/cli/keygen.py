"""``w2m keygen``."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from w2m_ns.cli.terminal import say


@dataclass(frozen=True)
class Keygen:
    """Make a secret key. An existing file is never replaced."""

    file: Positional[Path | None] = None
    """Where to write it; by default, w2m/key in your config folder."""

    def run(self) -> int:
        from w2m_ns.mark.key import create_key, default_key_path

        create_key(self.file)
        announce_key(self.file or default_key_path())
        return 0


def announce_key(path: Path) -> None:
    say(f"Made a new key at {path}. Back it up and keep it secret: without it your marks cannot be read.", "yellow")
