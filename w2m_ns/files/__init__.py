"""Bytes to values and back: splats, datasets, pictures and video. It knows nothing of marks."""

import hashlib
from os import PathLike

StrPath = str | PathLike[str]


def file_sha256(path: StrPath) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
