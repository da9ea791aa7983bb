import shutil
import struct
import subprocess
import zlib
from io import BytesIO

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from w2m_ns.errors import W2MError
from w2m_ns.files.pictures import is_picture, read_picture, webp_size, write_picture
from w2m_ns.files.video import is_video, read_frames, write_video

Y, X = np.mgrid[:40, :60]
PIXELS = np.stack([4 * X, 6 * Y, 2 * (X + Y)], axis=2).astype(np.uint8)
GREY = PIXELS[..., :1].repeat(3, axis=2)
needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="the ffmpeg program is not on the PATH")


def error_of(path, pixels):
    return np.abs(read_picture(path).permute(1, 2, 0).numpy() * 255 - pixels).mean()


@pytest.mark.parametrize(
    ("name", "mode", "tolerance"),
    [
        ("a.PNG", "RGB", 1e-4),
        ("a.png", "RGBA", 1e-4),
        ("a.png", "P", 5),
        ("a.JPG", "RGB", 2),
        ("a.jpeg", "CMYK", 2),
        ("a.webp", "RGB", 2),
        ("a.tif", "RGB", 1e-4),
        ("a.bmp", "RGB", 1e-4),
    ],
)
def test_colour_variants(tmp_path, name, mode, tolerance):
    Image.fromarray(PIXELS).convert(mode, palette=Image.Palette.ADAPTIVE).save(tmp_path / name)
    assert is_picture(tmp_path / name)
    assert error_of(tmp_path / name, PIXELS) < tolerance


def test_grey_and_sixteen_bits(tmp_path):
    cv2.imwrite(str(tmp_path / "grey.jpg"), GREY[..., 0])
    cv2.imwrite(str(tmp_path / "grey.png"), GREY[..., 0].astype(np.uint16) * 257)
    cv2.imwrite(str(tmp_path / "colour.png"), PIXELS[..., ::-1].astype(np.uint16) * 257)
    assert error_of(tmp_path / "grey.jpg", GREY) < 1
    assert error_of(tmp_path / "grey.png", GREY) < 1e-4
    assert error_of(tmp_path / "colour.png", PIXELS) < 1e-4


def test_transparent_parts_are_black_whatever_they_hide(tmp_path):
    Image.fromarray(np.dstack([PIXELS, 4 * X]).astype(np.uint8)).save(tmp_path / "a.png")
    assert error_of(tmp_path / "a.png", PIXELS * (4 * X / 255)[..., None]) < 0.5


def test_exif_rotation(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS)).save(tmp_path / "a.jpg", exif=exif)
    assert error_of(tmp_path / "a.jpg", PIXELS) < 2


def test_written_pictures_are_clamped_and_rounded(tmp_path):
    image = torch.from_numpy(PIXELS).permute(2, 0, 1) / 200 - 0.1
    write_picture(tmp_path / "a.png", image)
    written = cv2.imread(str(tmp_path / "a.png"))[..., ::-1]
    assert np.abs(written - 255 * image.clamp(0, 1).permute(1, 2, 0).numpy()).max() < 0.501


@pytest.mark.parametrize(("mode", "lossless"), [("RGB", False), ("RGB", True), ("LA", False)])
def test_webp_size_in_each_layout(mode, lossless):
    buffer = BytesIO()
    Image.new(mode, (301, 17)).save(buffer, "WEBP", lossless=lossless)
    assert webp_size(buffer.getvalue()) == (301, 17)


@pytest.mark.parametrize("side", [9_000, 12_000, 100_000])
def test_pictures_past_the_limit(tmp_path, side):
    write_picture(tmp_path / "a.png", torch.zeros(3, 8, 8))
    data = bytearray((tmp_path / "a.png").read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(W2MError, match="limit of 64 megapixels"):
        read_picture(tmp_path / "a.png")


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.webp"])
@pytest.mark.parametrize("part", [0, 0.1, 0.8])
def test_pictures_cut_short(tmp_path, name, part):
    write_picture(tmp_path / name, torch.rand(3, 64, 64, generator=torch.Generator().manual_seed(0)))
    data = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(data[: int(part * len(data))])
    with pytest.raises(W2MError, match=name):
        read_picture(tmp_path / name)


def ffmpeg(*arguments):
    return subprocess.run(["ffmpeg", "-v", "error", *map(str, arguments)], check=True, capture_output=True).stdout


def clip(path, count):
    """Red rises from 0 to 1 through the clip."""
    write_video(path, (torch.tensor([i / count, 0.5, 0.2])[:, None, None].expand(3, 33, 48) for i in range(count)))
    return path


def check_sampling(path, count):
    frames = torch.stack(list(read_frames(path, count)))
    expected = torch.tensor([[(i + 0.5) / count, 0.5, 0.2] for i in range(count)])
    assert frames.shape == (count, 3, 32, 48)
    assert torch.allclose(frames.mean(dim=(2, 3)), expected, atol=0.025)


@needs_ffmpeg
@pytest.mark.parametrize(("name", "length"), [("a.MP4", 40), ("100%d.mov", 40), ("long.mp4", 800)])
def test_frames_are_evenly_spread(tmp_path, name, length):
    assert is_video(name)
    check_sampling(clip(tmp_path / name, length), 4)


@needs_ffmpeg
def test_webm_that_states_no_length(tmp_path):
    streamed = ffmpeg("-i", clip(tmp_path / "a.mp4", 40), "-live", 1, "-f", "webm", "-")
    (tmp_path / "a.webm").write_bytes(streamed)
    check_sampling(tmp_path / "a.webm", 4)
    assert len(list(read_frames(tmp_path / "a.webm", 100))) == 40


@needs_ffmpeg
def test_a_video_cut_short_gives_what_it_has_or_one_line(tmp_path, capfd):
    ffmpeg("-i", clip(tmp_path / "a.mp4", 100), "-g", 5, "-movflags", "faststart", tmp_path / "b.mp4")
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    assert 0 < len(list(read_frames(tmp_path / "b.mp4", 10))) < 10
    with pytest.raises(W2MError, match="cut short"):
        list(read_frames(tmp_path / "a.mp4", 4))
    assert capfd.readouterr() == ("", "")
