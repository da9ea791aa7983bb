"""Writes that either finish or leave nothing behind."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from w2m_ns.errors import W2MError


@contextmanager
def replacing(path: Path | str) -> Iterator[Path]:
    """Yield a free path with the same name, in a hidden folder beside ``path``.

    The file or folder that the block makes there takes the place of ``path`` when the block ends without an
    exception. Otherwise ``path`` stays as it was. A folder that has files in it is never replaced.
    """
    path = Path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".w2m-partial-", dir=path.parent) as folder:
            draft = Path(folder) / path.name
            yield draft
            for file in draft.iterdir() if draft.is_dir() else [draft]:
                with file.open("r+b") as stream:
                    os.fsync(stream.fileno())
            if path.is_file():
                shutil.copymode(path, draft)
            os.replace(draft, path)
    except OSError as error:
        raise W2MError(f"Cannot write {path}: {error.strerror or error}.") from error
