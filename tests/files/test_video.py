import shutil
import socket
import struct
import subprocess

import numpy as np
import pytest
import torch

from w2m_ns.errors import W2MError
from w2m_ns.files import footage, video
from w2m_ns.files.footage import open_footage
from w2m_ns.files.video import is_video, read_frames, write_video

pytestmark = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="the ffmpeg program is not on the PATH")
GREYS = [(level,) * 3 for level in (0, 16, 64, 128, 192, 240)]
COLOURS = np.array([*GREYS, (200, 60, 40), (60, 160, 80)], np.uint8)


def ffmpeg(*arguments, input=None):
    return subprocess.run(
        ["ffmpeg", "-v", "error", *map(str, arguments)], input=input, check=True, capture_output=True
    ).stdout


def clip(path, count):
    """Red rises from 0 to 1 through the clip."""
    write_video(path, (torch.tensor([i / count, 0.5, 0.2])[:, None, None].expand(3, 33, 48) for i in range(count)))
    return path


def check_sampling(path, count):
    frames = torch.stack(list(read_frames(path, count)))
    expected = torch.tensor([[(i + 0.5) / count, 0.5, 0.2] for i in range(count)])
    assert frames.shape == (count, 3, 32, 48)
    assert torch.allclose(frames.mean(dim=(2, 3)), expected, atol=0.025)


@pytest.mark.parametrize(("name", "length"), [("a.MP4", 40), ("100%d.mov", 40), ("long.mp4", 800)])
def test_frames_are_evenly_spread(tmp_path, name, length):
    assert is_video(name)
    check_sampling(clip(tmp_path / name, length), 4)


@pytest.mark.parametrize(("name", "timed"), [("b.mp4", True), ("b.ts", True), ("b.h264", False), ("b.gif", False)])
def test_each_frame_knows_its_moment(tmp_path, name, timed):
    ffmpeg("-i", clip(tmp_path / "a.mp4", 90), tmp_path / name)
    found = open_footage(tmp_path / name, 5)
    for pixels, (frame, seconds) in zip(found.frames, found.moments, strict=True):
        assert pixels[..., 0].mean() / 255 * 90 == pytest.approx(frame, abs=3)
        assert seconds == (pytest.approx(frame / 30, abs=0.01) if timed else None)


def test_tags_that_are_not_utf8(tmp_path):
    ffmpeg("-i", clip(tmp_path / "a.mp4", 40), "-c", "copy", "-metadata", "title=cafe", tmp_path / "a.mkv")
    (tmp_path / "b.mkv").write_bytes((tmp_path / "a.mkv").read_bytes().replace(b"cafe", b"caf\xe9"))
    check_sampling(tmp_path / "b.mkv", 4)


def test_webm_that_states_no_length(tmp_path):
    streamed = ffmpeg("-i", clip(tmp_path / "a.mp4", 40), "-live", 1, "-f", "webm", "-")
    (tmp_path / "a.webm").write_bytes(streamed)
    check_sampling(tmp_path / "a.webm", 4)
    assert len(list(read_frames(tmp_path / "a.webm", 100))) == 40


def test_a_video_cut_short_gives_what_it_has_or_one_line(tmp_path, capfd):
    ffmpeg("-i", clip(tmp_path / "a.mp4", 100), "-g", 5, "-movflags", "faststart", tmp_path / "b.mp4")
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    reds = np.array([frame[0].mean() for frame in read_frames(tmp_path / "b.mp4", 10)])
    left = len(ffmpeg("-i", tmp_path / "b.mp4", "-s", "2x2", "-pix_fmt", "gray", "-f", "rawvideo", "-")) / 4
    assert 20 < left < 70 and np.allclose(reds, (np.arange(10) + 0.5) / 10 * left / 100, atol=0.03)
    with pytest.raises(W2MError, match="cut short"):
        list(read_frames(tmp_path / "a.mp4", 4))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "options",
    [
        "-f mpegts -g 10",
        "-f flv",
        "-f avi -c:v mpeg4 -bf 2 -q:v 2",
        "-f h264 -g 7",
        "-f mp4 -g 20 -x264opts open-gop=1",
    ],
)
def test_containers_are_known_by_content(tmp_path, options):
    ffmpeg("-i", clip(tmp_path / "a.mp4", 200), *options.split(), tmp_path / "b.jpg")
    check_sampling(tmp_path / "b.jpg", 4)
    assert len(open_footage(tmp_path / "b.jpg", 500).frames) == 200


def test_what_an_edit_list_hides_is_not_read(tmp_path):
    ffmpeg("-ss", 2, "-i", clip(tmp_path / "a.mp4", 100), "-c", "copy", tmp_path / "b.mp4")
    assert np.allclose([frame[0].mean() for frame in read_frames(tmp_path / "b.mp4", 2)], [0.7, 0.9], atol=0.025)


def through(path, options, colours=COLOURS, scale=(32, 32)):
    """The colours as bars, encoded by ffmpeg and read back."""
    bars = colours[None].repeat(scale[0], 0).repeat(scale[1], 1)
    source = f"-y -f rawvideo -pix_fmt rgb24 -s {bars.shape[1]}x{bars.shape[0]} -i -"
    ffmpeg(*source.split(), *options.split(), path, input=bars.tobytes())
    return open_footage(path).frames[0][scale[0] // 2, scale[1] // 2 :: scale[1]].astype(int)


@pytest.mark.parametrize(
    ("options", "scale"),
    [
        ("-vf scale=out_color_matrix=bt709 -colorspace bt709 -c:v libaom-av1 -crf 4", (32, 32)),
        ("-vf scale=out_color_matrix=bt709:out_range=pc -colorspace bt709 -color_range pc -c:v vp9 -crf 4", (32, 32)),
        ("-vf scale=out_color_matrix=bt601 -colorspace smpte170m -crf 4", (720, 160)),
        ("-vf scale=out_color_matrix=bt709,setparams=colorspace=unknown -crf 4", (720, 160)),
        ("-vf scale=out_color_matrix=bt601,setparams=colorspace=unknown -crf 4", (32, 32)),
    ],
    ids=["AV1", "full range", "HD in BT.601", "untagged HD", "untagged SD"],
)
def test_matrix_and_range(tmp_path, options, scale):
    assert np.abs(through(tmp_path / "a.mkv", f"{options} -pix_fmt yuv420p", scale=scale) - COLOURS).max() <= 2


def test_our_own_hd_video_keeps_its_colours(tmp_path):
    colour = torch.tensor([60, 160, 80])[:, None, None] / 255
    write_video(tmp_path / "a.mp4", [colour.expand(3, 16, 1280)])
    assert (next(read_frames(tmp_path / "a.mp4", 1)) - colour).abs().max() < 2.5 / 255


def wide(transfer, primaries, white=203):
    source = transfer if transfer.startswith("iec") else "bt709"
    return (
        f"-vf format=gbrp,zscale=tin={source}:pin=bt709:min=gbr:rin=full:t={transfer}:p={primaries}:m=bt2020nc:r=tv:"
        f"npl={white},format=yuv420p10le -c:v ffv1 "
        f"-color_trc {transfer} -color_primaries {primaries} -colorspace bt2020nc"
    )


@pytest.mark.parametrize(
    ("transfer", "primaries", "colours"),
    [
        ("smpte2084", "bt2020", COLOURS),
        ("arib-std-b67", "bt2020", COLOURS[:6]),  # zscale applies HLG's gamma to each channel, BT.2100 to luminance
        ("bt709", "smpte432", COLOURS),
        ("iec61966-2-1", "smpte432", COLOURS),
    ],
)
def test_sdr_content_comes_back_from_hdr_and_wide_gamut(tmp_path, transfer, primaries, colours):
    assert np.abs(through(tmp_path / "a.mkv", wide(transfer, primaries), colours) - colours).max() <= 2


def test_highlights_are_compressed_not_clipped(tmp_path):
    greys = np.array([(level,) * 3 for level in (60, 100, 160, 190, 220, 255)], np.uint8)
    levels = through(tmp_path / "a.mkv", wide("smpte2084", "bt2020", white=812), greys)[:, 1]
    assert np.allclose(levels[:2], greys[:2, 0] * 4 ** (1 / 2.4), atol=2)
    assert np.diff(levels).min() >= 2 and levels[-1] == 255


@pytest.mark.parametrize(
    ("matrix", "expected"),
    [
        ((0, 1, -1, 0), lambda pixels: np.rot90(pixels, -1)),
        ((0, -1, 1, 0), np.rot90),
        ((-1, 0, 0, -1), lambda pixels: np.rot90(pixels, 2)),
        ((-1, 0, 0, 1), np.fliplr),
    ],
)
def test_frames_are_turned_as_the_track_says(tmp_path, matrix, expected):
    path = tmp_path / "a.mp4"
    write_video(path, [torch.rand(3, 32, 48, generator=torch.Generator().manual_seed(0))])
    (stored,), data = open_footage(path).frames, bytearray(path.read_bytes())
    struct.pack_into(">2i4x2i", data, data.index(b"tkhd") + 44, *(value << 16 for value in matrix))
    path.write_bytes(data)
    assert np.array_equal(open_footage(path).frames[0], expected(stored))
    if matrix[1]:
        played = np.frombuffer(ffmpeg("-i", path, "-pix_fmt", "gray", "-f", "rawvideo", "-"), np.uint8)
        assert np.corrcoef(played, (expected(stored) @ [0.299, 0.587, 0.114]).ravel())[0, 1] > 0.99


@pytest.mark.parametrize(("aspect", "size"), [("4/3", (64, 32)), ("1/2", (48, 64))])
def test_pixels_are_made_square(tmp_path, aspect, size):
    ffmpeg("-i", clip(tmp_path / "a.mp4", 2), "-vf", f"setsar={aspect}", tmp_path / "b.mp4")
    assert open_footage(tmp_path / "b.mp4").size == size


def test_limits(tmp_path, monkeypatch):
    path = clip(tmp_path / "a.mp4", 40)
    monkeypatch.setattr(footage, "HELD_PIXELS", 2 * 48 * 32)
    assert np.allclose([image[0].mean() for image in open_footage(path).images()], [0.25, 0.75], atol=0.025)
    for name, value in ("MAX_FRAMES", 39), ("MAX_FRAME_PIXELS", 1000):
        with monkeypatch.context() as patch, pytest.raises(W2MError, match="past the limit"):
            patch.setattr(video, name, value)
            open_footage(path)


def test_sound_is_no_video(tmp_path):
    ffmpeg("-f", "lavfi", "-i", "sine=d=0.1", tmp_path / "a.m4a")
    assert open_footage(tmp_path / "a.m4a") is None


def test_a_playlist_opens_nothing_else(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ffmpeg("-i", clip(tmp_path / "a.mp4", 10), "a.ts")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n".format
        served = playlist(f"http://127.0.0.1:{server.getsockname()[1]}/a.ts")
        for name, text in ("script", "ffconcat version 1.0\nfile a.ts\n"), ("a.m3u8", playlist("a.ts")), ("b", served):
            (tmp_path / name).write_text(text)
            assert open_footage(name) is None
        with pytest.raises(BlockingIOError):
            server.accept()
    assert ffmpeg("-i", "script", "-f", "rawvideo", "-")  # which the ffmpeg program does follow
