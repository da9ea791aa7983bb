import os
import struct
import zlib
from contextlib import suppress
from io import BytesIO

import cv2
import numpy as np
import pytest
import torch
from examples import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scenes import write_picture

from w2m_ns.errors import W2MError
from w2m_ns.files.footage import open_footage
from w2m_ns.files.pictures import is_picture, read_picture, webp_size

Y, X = np.mgrid[:40, :60]
PIXELS = np.stack([4 * X, 6 * Y, 2 * (X + Y)], axis=2).astype(np.uint8)
GREY = PIXELS[..., :1].repeat(3, axis=2)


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


def fixed(*values):
    return b"".join(struct.pack(">i", round(value * 65536)) for value in values)


def icc(space, connection, **tags):
    """A profile laid out as ICC.1 says."""
    offset, table = 132 + 12 * len(tags), b""
    for name, data in tags.items():
        table += struct.pack(">4sII", name.encode(), offset, len(data))
        offset += len(data)
    head = struct.pack(">I4xI4s4s4s12x4s28x", offset, 4 << 24, b"spac", space, connection, b"acsp")
    return (
        (head + fixed(0.9642, 1, 0.8249)).ljust(128, b"\0")
        + struct.pack(">I", len(tags))
        + table
        + b"".join(tags.values())
    )


SRGB_CURVE = b"para" + struct.pack(">4xH2x", 3) + fixed(2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)
DISPLAY_P3 = icc(
    b"RGB ",
    b"XYZ ",
    rXYZ=b"XYZ \0\0\0\0" + fixed(0.51512, 0.24120, -0.00105),
    gXYZ=b"XYZ \0\0\0\0" + fixed(0.29198, 0.69225, 0.04189),
    bXYZ=b"XYZ \0\0\0\0" + fixed(0.15710, 0.06657, 0.78407),
    **dict.fromkeys(("rTRC", "gTRC", "bTRC"), SRGB_CURVE),
)
IN_P3, IN_SRGB = (187, 105, 62), (200, 100, 50)
SAMPLES = ROOT / "tests/samples"


@pytest.mark.parametrize(
    ("name", "mode"), [("a.png", "RGB"), ("a.png", "RGBA"), ("a.png", "P"), ("a.jpg", "RGB"), ("a.tif", "RGB")]
)
def test_display_p3_becomes_srgb(tmp_path, name, mode):
    image = Image.new("RGB", (16, 16), IN_P3).convert(mode, palette=Image.Palette.ADAPTIVE)
    image.save(tmp_path / name, icc_profile=DISPLAY_P3)
    assert error_of(tmp_path / name, IN_SRGB) < 1


def test_grey_and_cmyk_profiles(tmp_path):
    linear = icc(b"GRAY", b"XYZ ", kTRC=b"para" + bytes(8) + fixed(1))
    Image.fromarray(np.array([[1, 13, 55, 128]], np.uint8)).save(tmp_path / "a.png", icc_profile=linear)
    assert error_of(tmp_path / "a.png", np.array([[13, 64, 128, 188]])[..., None]) < 0.3
    ramp, corners = bytes(range(256)), bytes([255, 128, 128, 0, 128, 128]) * 8  # L* = 100 (1 - K), whatever C, M and Y
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + fixed(*np.eye(3).flat) + 4 * ramp + corners + 3 * ramp
    Image.new("CMYK", (8, 8), (200, 0, 0, 128)).save(tmp_path / "a.jpg", icc_profile=icc(b"CMYK", b"Lab ", A2B0=table))
    assert error_of(tmp_path / "a.jpg", 118) < 1.5


@pytest.mark.parametrize("profile", [DISPLAY_P3[:150], icc(b"GRAY", b"XYZ ", kTRC=SRGB_CURVE)], ids=["cut", "grey"])
def test_a_useless_profile_is_ignored(tmp_path, profile):
    Image.fromarray(PIXELS).save(tmp_path / "a.png", icc_profile=profile)
    assert error_of(tmp_path / "a.png", PIXELS) < 1e-4


@pytest.mark.parametrize("name", ["p3-icc.heic", "p3-nclx.heic"])
def test_heic_is_upright_and_in_srgb(tmp_path, name):
    """Each is stored 64x32 with IN_P3 on its left and black on its right, to be shown a quarter turn clockwise."""
    (frame,) = open_footage(SAMPLES / name).frames
    assert frame.shape == (64, 32, 3)
    assert np.abs(frame[:24].astype(int) - IN_SRGB).max() <= 2 and frame[40:].max() <= 2
    (tmp_path / name).write_bytes((SAMPLES / name).read_bytes()[:-20])
    with pytest.raises(W2MError, match=name):
        open_footage(tmp_path / name)


def fade(kind, count=20):
    frames = [Image.new("RGB", (32, 24), (200 * index // count, 90, 0)) for index in range(count)]
    buffer = BytesIO()
    frames[0].save(buffer, kind, save_all=True, append_images=frames[1:], quality=95)
    return buffer.getvalue()


@pytest.mark.parametrize("kind", ["GIF", "WEBP", "PNG", "AVIF"])
def test_an_animation_is_read_as_frames(tmp_path, kind):
    (tmp_path / "download").write_bytes(fade(kind))
    footage = open_footage(tmp_path / "download", 4)
    assert footage.moving and footage.size == (32, 24)
    for _ in range(2):
        colours = torch.stack(list(footage.images())).mean((2, 3)) * 255
        assert np.abs(colours.numpy() - [(red, 90, 0) for red in (20, 70, 120, 170)]).max() < 3


@pytest.mark.parametrize("kind", ["GIF", "PNG"])
def test_an_animation_cut_short_gives_what_it_has(tmp_path, kind):
    data = fade(kind)
    for size in range(len(data) // 2, len(data) // 2 + 70):
        (tmp_path / "a").write_bytes(data[:size])
        assert len(open_footage(tmp_path / "a", 20).frames) >= 7


@pytest.mark.parametrize("name", ["download", "img.jpg_large", "a.mp4", "a.png"])
def test_a_jpeg_with_a_second_picture_is_a_still_under_any_name(tmp_path, name):
    Image.fromarray(PIXELS).save(tmp_path / name, "MPO", save_all=True, append_images=[Image.new("RGB", (15, 10))])
    footage = open_footage(tmp_path / name)
    assert not footage.moving and len(footage.frames) == 1
    assert np.abs(footage.frames[0].astype(int) - PIXELS).mean() < 2


def test_what_is_neither_picture_nor_video(tmp_path, capfd):
    for data in b"", b"notes\n" * 500, b"PK\3\4" + bytes(99), b'{"a": 1}', np.random.default_rng(0).bytes(10**5):
        for name in "a.txt", "a.jpg", "a.mp4":
            (tmp_path / name).write_bytes(data)
        assert open_footage(tmp_path / "a.txt") is None
        for name, cause in ("a.jpg", "no PNG"), ("a.mp4", "not a video"):
            with pytest.raises(W2MError, match=cause):
                open_footage(tmp_path / name)
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "a.png").write_text("version https://git-lfs.github.com/spec/v1\n")
    for name, cause in ("pipe", "not a plain file"), ("a.png", "git lfs pull"), ("gone", "No such file"):
        with pytest.raises(W2MError, match=cause):
            open_footage(tmp_path / name)
    assert capfd.readouterr() == ("", "")


SOUND = [*(fade(kind, 3) for kind in ("GIF", "WEBP", "PNG", "MPO")), (SAMPLES / "p3-icc.heic").read_bytes()]


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.sampled_from(range(len(SOUND))), st.dictionaries(st.integers(0, 1500), st.integers(0, 255), max_size=4))
def test_a_damaged_picture_gives_frames_or_one_line(tmp_path_factory, which, changes):
    data, path = bytearray(SOUND[which]), tmp_path_factory.getbasetemp() / "damaged.png"
    for at, value in changes.items():
        data[at % len(data)] = value
    path.write_bytes(data)
    with suppress(W2MError):
        assert all(frame.dtype == np.uint8 and frame.shape[2] == 3 for frame in open_footage(path).frames)
