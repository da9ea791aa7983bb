"""Frames out of a video with PyAV, and H.264 videos out of frames with the ffmpeg program."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from w2m_ns.errors import W2MError
from w2m_ns.files import hdr
from w2m_ns.files.atomic import replacing
from w2m_ns.files.pictures import Moment, from_bytes, open_file, to_bytes
from w2m_ns.sampling import spread

if TYPE_CHECKING:
    from av import Packet, VideoFrame, VideoStream

ENDINGS = (".mp4", ".m4v", ".mov", ".webm", ".mkv", ".avi", ".flv", ".wmv", ".mpg", ".mpeg", ".m2ts", ".3gp", ".ogv")
MAX_FRAME_PIXELS = 8192 * 4352
MAX_FRAMES = 2_000_000
_SELF_CONTAINED = {
    "format_whitelist": "mov,matroska,avi,flv,live_flv,mpegts,mpeg,asf,ogg,mxf,nut,ivf,dv,rm,yuv4mpegpipe,"
    "h264,hevc,obu,m4v,mpegvideo",
    "protocol_whitelist": "none",
}
"""Playlists and concat scripts are not on the list, and no format may open a second file or an address."""
_STILL_BRANDS = ("heic", "heix", "mif1", "avif")
_SCALING = 0x4 | 0x40000 | 0x2000
"""swscale's BICUBIC, ACCURATE_RND and FULL_CHR_H_INT. The last PyAV for Python 3.10 names only the first."""
_UNSPECIFIED = 2
_MICROSECONDS = 1e6


class NotAVideo(W2MError):
    """The file is in no known container, or holds no moving picture."""


def is_video(path: Path | str) -> bool:
    """Whether the file is named like a video."""
    return Path(path).suffix.lower() in ENDINGS


def read_frames(path: Path | str, count: int) -> Iterator[Tensor]:
    """Up to ``count`` upright frames, evenly spread. A video that was cut short gives those it still has."""
    return (from_bytes(pixels) for pixels, _ in decode_video(path, count))


def decode_video(path: Path | str, count: int, held_pixels: int | None = None) -> Iterator[tuple[np.ndarray, Moment]]:
    """The same as [H, W, 3] uint8 with their moments, in fewer frames if they would come to over ``held_pixels``."""
    with _opened(path) as stream:  # count packets: a stated length may be missing, or longer than what is left
        total, keyframes = 0, []
        for packet in _packets(stream):
            if packet.is_keyframe:
                keyframes.append(total)
            total += not packet.is_discard
            if total > MAX_FRAMES:
                raise W2MError(f"{path} is past the limit of {MAX_FRAMES:,} frames.")
        if held_pixels:
            count = min(count, held_pixels // max(_pixels(stream), 1))
    first = keyframes[0] if keyframes else 0  # a broadcast's recording starts anywhere
    wanted = spread(range(first, total), count)
    found = pixels = 0
    with _opened(path) as stream:
        start = (stream.container.start_time or 0) / _MICROSECONDS  # type: ignore[attr-defined]
        for number, frame in _frames_at(stream, wanted, keyframes or [0]):
            shown = _shown(path, frame, float(stream.sample_aspect_ratio or 1))
            found, pixels = found + 1, pixels + shown.size // 3
            yield shown, Moment(number, None if frame.time is None else max(frame.time - start, 0.0))
            if held_pixels and pixels > held_pixels:
                break
    if not found:
        raise W2MError(f"{path} has no frame that can be decoded: it is cut short, or its codec is not supported.")


@contextmanager
def _opened(path: Path | str) -> Iterator[VideoStream]:
    import av

    limit = {"max_pixels": str(MAX_FRAME_PIXELS)}
    # Tags need not be UTF-8. PyAV 19, which Python 3.10 lacks, always allows for that, and has no such argument.
    tags: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
    with open_file(path) as file:
        try:
            container = av.open(file, "r", options=limit, container_options=_SELF_CONTAINED, **tags)
        except (av.FFmpegError, OSError) as error:
            raise NotAVideo(
                f"{path} is not a video that can be decoded: it is damaged, cut short or something else."
            ) from error
        with container:
            streams = [each for each in container.streams.video if not each.disposition & each.disposition.attached_pic]
            if not streams or container.metadata.get("major_brand") in _STILL_BRANDS:
                raise NotAVideo(f"{path} holds no video.")
            streams = [each for each in streams if each.codec_context]
            if not streams:
                raise W2MError(f"{path} is a video in a codec that is not supported.")
            stream = max(streams, key=_pixels)
            _check_size(path, stream.codec_context.width, stream.codec_context.height)
            stream.codec_context.options = limit
            try:
                yield stream
            except (av.FFmpegError, MemoryError) as error:
                raise W2MError(f"Cannot read the video {path}: {getattr(error, 'strerror', 'no memory')}.") from error


def _pixels(stream: VideoStream) -> int:
    return stream.codec_context.width * stream.codec_context.height


def _check_size(path: Path | str, width: int, height: int) -> None:
    if width * height > MAX_FRAME_PIXELS:
        raise W2MError(f"{path} is {width}x{height}, past the limit of {MAX_FRAME_PIXELS // 10**6} megapixels a frame.")


def _packets(stream: VideoStream) -> Iterator[Packet]:
    """As far as the file can be followed."""
    import av

    with suppress(av.FFmpegError, OSError, IndexError):
        yield from (packet for packet in stream.container.demux(stream) if packet.size)  # type: ignore[attr-defined]


def _frames_at(stream: VideoStream, wanted: list[int], keyframes: list[int]) -> Iterator[tuple[int, VideoFrame]]:
    """Decode only from the keyframe before each wanted frame. Frames are counted, since timestamps may be absent."""
    import av

    waiting = wanted[::-1]
    passed = shown = 0  # packets gone by, and the index of the frame that the decoder gives next
    for packet in chain(_packets(stream), [None]):
        if not waiting:
            return
        if packet is not None:
            skip = passed < keyframes[max(bisect_right(keyframes, waiting[-1]) - 1, 0)]
            passed += not packet.is_discard
            if skip:
                stream.codec_context.flush_buffers()
                shown = passed
                continue
        try:
            frames = stream.codec_context.decode(packet)
        except av.FFmpegError:
            frames, shown = [], shown + 1
        for frame in frames:
            if waiting and shown >= waiting[-1]:
                waiting = [index for index in waiting if index > shown]
                yield shown, frame
            shown += 1


def _shown(path: Path | str, frame: VideoFrame, pixel_aspect: float) -> np.ndarray:
    """The frame as a player shows it: in sRGB, with square pixels, upright."""
    width, height = round(frame.width * max(pixel_aspect, 1)), round(frame.height / min(pixel_aspect, 1))
    _check_size(path, width, height)
    untagged_hd = frame.colorspace == _UNSPECIFIED and (frame.width >= 1280 or frame.height > 576)
    signal = frame.color_primaries, frame.color_trc
    deep = hdr.needs_mapping(*signal)
    pixels = frame.to_ndarray(
        width=width,
        height=height,
        format="rgb48le" if deep else "rgb24",
        src_colorspace="ITU709" if untagged_hd else None,
        interpolation=_SCALING,
    )
    if deep:
        pixels = hdr.mapped(pixels, *signal, top=255 << 8)  # where swscale puts full signal in 16 bits
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:  # (x, y) is shown at (a x + c y, b x + d y)
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        if abs(b) > abs(a):
            pixels, a, d = pixels.swapaxes(0, 1), c, b
        pixels = pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
    return np.ascontiguousarray(pixels)


def write_video(path: Path | str, frames: Iterable[Tensor], crf: int = 23) -> None:
    """Encode frames of one size as H.264 with 4:2:0 colour, tagged BT.601. An odd last row or column is dropped."""
    program = shutil.which("ffmpeg")
    if program is None:
        raise W2MError("Writing a video needs the ffmpeg program, which is not on the PATH.")
    rest = iter(frames)
    first = next(rest, None)
    if first is None:
        raise W2MError(f"Cannot write {path}: there are no frames.")
    height, width = (side // 2 * 2 for side in first.shape[1:])
    options = f"-v error -f rawvideo -pix_fmt rgb24 -s {width}x{height} -r 30 -i - -c:v libx264 -crf {crf}"
    with replacing(path) as draft, tempfile.TemporaryFile() as log:
        command = [program, *options.split(), "-pix_fmt", "yuv420p", "-colorspace", "smpte170m", os.path.abspath(draft)]
        with suppress(BrokenPipeError), subprocess.Popen(command, stdin=subprocess.PIPE, stderr=log) as encoder:
            assert encoder.stdin is not None
            for frame in chain([first], rest):
                if frame.shape != first.shape:
                    raise W2MError(f"Cannot write {path}: its frames differ in size.")
                encoder.stdin.write(to_bytes(frame[:, :height, :width]).tobytes())
        if encoder.wait():
            log.seek(0)
            raise W2MError(f"ffmpeg could not write {path}: {log.readline().decode(errors='replace').strip()}")
