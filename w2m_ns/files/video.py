"""Frames out of a video with OpenCV, and H.264 videos out of frames with the ffmpeg program."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from w2m_ns.errors import W2MError
from w2m_ns.files.atomic import replacing
from w2m_ns.files.pictures import check_pixels, from_bytes, to_bytes

ENDINGS = (".mp4", ".m4v", ".mov", ".webm", ".mkv", ".avi")
SEEK_GAP = 120
"""Frames to skip above which seeking is quicker than decoding them all."""


def is_video(path: Path | str) -> bool:
    return Path(path).suffix.lower() in ENDINGS


def read_frames(path: Path | str, count: int) -> Iterator[Tensor]:
    """Up to ``count`` upright frames, evenly spread. A video that was cut short gives those it still has."""
    import cv2

    with _opened(path) as video:
        total = int(video.get(cv2.CAP_PROP_FRAME_COUNT))
        stated = 0 < total < 10**8
        if not stated:  # browsers record WebM with neither a length nor an index
            total = sum(1 for _ in iter(video.grab, False))
    found = at = 0
    with _opened(path) as video:
        for wanted in np.unique(((np.arange(count) + 0.5) * total / count).astype(int)).tolist():
            if stated and wanted - at > SEEK_GAP:
                video.set(cv2.CAP_PROP_POS_FRAMES, wanted)
            elif not all(video.grab() for _ in range(wanted - at)):
                break
            decoded, frame = video.read()
            if not decoded:
                break
            found, at = found + 1, wanted + 1
            yield from_bytes(frame[..., ::-1])
    if not found:
        raise W2MError(f"{path} has no frame that can be decoded: it is cut short, or its codec is not supported.")


@contextmanager
def _opened(path: Path | str) -> Iterator[Any]:
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # quiet
    import cv2

    if not Path(path).is_file():
        raise W2MError(f"Cannot read the video {path}: no such file.")
    getattr(cv2.utils, "logging", cv2).setLogLevel(0)  # OpenCV 5 moved it
    video = cv2.VideoCapture(os.path.abspath(path), cv2.CAP_FFMPEG)
    try:
        if not video.isOpened():
            raise W2MError(f"{path} is not a video that can be decoded: it is damaged, cut short or something else.")
        check_pixels(path, int(video.get(cv2.CAP_PROP_FRAME_WIDTH)), int(video.get(cv2.CAP_PROP_FRAME_HEIGHT)))
        video.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        yield video
    finally:
        video.release()


def write_video(path: Path | str, frames: Iterable[Tensor], crf: int = 23, fps: float = 30) -> None:
    """Encode frames of one size as H.264 with 4:2:0 colour. An odd last row or column is dropped."""
    program = shutil.which("ffmpeg")
    if program is None:
        raise W2MError("Writing a video needs the ffmpeg program, which is not on the PATH.")
    rest = iter(frames)
    first = next(rest, None)
    if first is None:
        raise W2MError(f"Cannot write {path}: there are no frames.")
    height, width = (side // 2 * 2 for side in first.shape[1:])
    options = f"-v error -f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {fps} -i - -c:v libx264 -crf {crf}"
    with replacing(path) as draft, tempfile.TemporaryFile() as log:
        command = [program, *options.split(), "-pix_fmt", "yuv420p", os.path.abspath(draft)]
        with suppress(BrokenPipeError), subprocess.Popen(command, stdin=subprocess.PIPE, stderr=log) as encoder:
            assert encoder.stdin is not None
            for frame in chain([first], rest):
                if frame.shape != first.shape:
                    raise W2MError(f"Cannot write {path}: its frames differ in size.")
                encoder.stdin.write(to_bytes(frame[:, :height, :width]).tobytes())
        if encoder.wait():
            log.seek(0)
            raise W2MError(f"ffmpeg could not write {path}: {log.readline().decode(errors='replace').strip()}")
