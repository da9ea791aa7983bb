"""A dataset's photos and masks, as tools name and store them."""

import shutil

import numpy as np
import pytest
import torch
import trimesh
from captures import colmap, edit, transforms
from PIL import Image, ImageOps

from w2m_ns.errors import W2MError
from w2m_ns.files.datasets import read_dataset


def frames(folder):
    dataset = read_dataset(folder)
    return sorted(dataset.train + dataset.held_out, key=lambda frame: int(frame.path.stem))


def kept(number):
    keep = np.ones((48, 64), bool)
    keep[16:, 3 + 2 * number : 21 + 2 * number] = False
    return keep


def put(pixels, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)


def grey(keep):
    return keep * np.uint8(255)


@pytest.mark.parametrize("layout", [colmap, transforms])
@pytest.mark.parametrize(
    ("pattern", "stored"),
    [
        ("masks/{name}.png", grey),
        ("masks/{name}.mask.png", grey),
        ("images/{name}.mask.png", grey),
        ("masks/{stem}_mask.png", grey),
        ("images/{stem}_mask.png", grey),
        ("Mask/mask_{stem}.PNG", grey),
        ("masks/images/{stem}.bmp", grey),
        ("masks/{stem}.jpg", grey),
        ("masks_2/{stem}.png", lambda keep: keep),
        ("masks/{stem}.png", lambda keep: keep * np.uint8(1)),
        ("masks/{stem}.png", lambda keep: keep.astype("u2") * 1),
        ("masks/{stem}.tif", lambda keep: keep.astype("u2") * 65535),
        ("masks/{stem}.tif", lambda keep: keep * np.float32(1)),
        ("masks/{stem}.png", lambda keep: Image.fromarray(keep[..., None] * np.uint8([0, 0, 128])).quantize(2)),
        ("masks/{stem}.png", lambda keep: keep[..., None] * np.uint8([0, 0, 0, 255])),
        ("masks/{stem}.png", lambda keep: 255 - ~keep[..., None] * np.uint8([0, 0, 0, 255])),
        ("masks/{stem}.png", lambda keep: grey(keep).repeat(2, 0).repeat(2, 1)),
        ("images/dynamic_mask_{stem}.png", lambda keep: grey(~keep)),
    ],
)
def test_each_photo_gets_its_own_mask(tmp_path, layout, pattern, stored):
    layout(tmp_path, count=6)
    for photo in list((tmp_path / "images").iterdir()):
        put(stored(kept(int(photo.stem))), tmp_path / pattern.format(name=photo.name, stem=photo.stem))
    for number, frame in enumerate(frames(tmp_path)):
        assert np.array_equal(frame.load().mask, kept(number))


def test_masks_that_fit_nothing_are_named(tmp_path):
    colmap(tmp_path)
    assert not read_dataset(tmp_path).notes
    put(grey(kept(0)), tmp_path / "masks/first.png")
    assert "first.png matches no photo" in read_dataset(tmp_path).notes[0]
    put(grey(kept(0)).T, tmp_path / "masks/0.png")
    with pytest.raises(W2MError, match=r"masks.0\.png is 48x64"):
        read_dataset(tmp_path)


def test_a_rigs_cameras_do_not_share_masks(tmp_path):
    transforms(tmp_path, prefix="images/left")
    put(grey(kept(0)), tmp_path / "masks/right/00.png")
    put(grey(kept(1)), tmp_path / "masks/left/01.png")
    assert [frame.mask_path is not None for frame in frames(tmp_path)[:2]] == [False, True]


PICTURE = np.random.default_rng(0).integers(40, 256, (48, 64), np.uint8)


@pytest.mark.parametrize(
    ("ending", "stored"),
    [(".png", PICTURE.astype("u2") * 257), (".tif", PICTURE.astype("u2") * 257), (".tif", PICTURE / np.float32(255))],
)
def test_deep_greys_load_as_eight_bits_do(tmp_path, ending, stored):
    colmap(tmp_path, count=6)
    shutil.rmtree(tmp_path / "images")
    for number in range(6):
        put(stored, tmp_path / f"images/{number}{ending}")
    assert np.array_equal(frames(tmp_path)[0].load().pixels, [PICTURE] * 3)


def test_twelve_bits_in_sixteen_are_named(tmp_path):
    colmap(tmp_path, count=6)
    for number in range(6):
        put(PICTURE.astype("u2") * 16, tmp_path / f"images/{number}.png")
    with pytest.raises(W2MError, match="12 bits"):
        read_dataset(tmp_path)


def tagged(folder, tags, turned):
    colmap(folder, count=6)
    undo = {3: Image.ROTATE_180, 6: Image.ROTATE_90, 8: Image.ROTATE_270}
    for number, tag in enumerate(tags):
        exif, picture = Image.Exif(), Image.fromarray(PICTURE)
        exif[0x112] = tag
        put(
            picture.transpose(undo[tag]) if turned and tag > 1 else picture,
            path := folder / f"images/{number}.png",
            exif=exif,
        )
        assert not turned or np.array_equal(ImageOps.exif_transpose(Image.open(path)), PICTURE)
    return read_dataset(folder).notes


@pytest.mark.parametrize("turned", [True, False])
def test_orientation_is_obeyed_if_the_poses_obeyed_it(tmp_path, turned):
    notes = tagged(tmp_path, [6, 8, 3, 1, 6, 6], turned)
    assert all(np.array_equal(frame.load().pixels[0], PICTURE) for frame in frames(tmp_path))
    assert ["5 photos are turned" in note for note in notes] == [True] * turned


def test_an_orientation_that_sizes_cannot_settle_is_named(tmp_path):
    assert "2 photos have an EXIF orientation" in tagged(tmp_path, [3, 1, 1, 3, 1, 1], True)[0]


@pytest.mark.parametrize(("wander", "border"), [(0, True), (24, False)])
def test_a_lenss_black_is_masked_and_a_black_backdrop_is_not(tmp_path, wander, border):
    transforms(tmp_path)
    y, x = np.indices((192, 256))
    for number in range(12):
        inside = np.hypot(x - 128 - wander * np.cos(number), y - 96 - wander * np.sin(number)) < 70
        put(np.kron(PICTURE, np.ones((4, 4), np.uint8)) * inside, tmp_path / f"images/{number:02d}.png")
    mask = frames(tmp_path)[-1].load().mask
    assert (mask is not None) == border
    if border:
        assert not mask[~inside].any() and mask[inside].float().mean() > 0.9


def test_what_a_fisheye_did_not_see_is_masked(tmp_path):
    transforms(tmp_path, camera_model="OPENCV_FISHEYE")
    edit(tmp_path, lambda meta: meta.update(fl_x=19.0, fl_y=19.0, cy=8.0))
    view = frames(tmp_path)[0].load()
    v, u = np.indices((48, 64)) + 0.5
    x, y = (u - view.camera.cx) / view.camera.fx, (v - view.camera.cy) / view.camera.fy
    row = 8 + 19 * y * np.arctan(np.hypot(x, y)) / np.hypot(x, y)  # The equidistant model.
    assert (row < -1).any() and not view.mask[row < -1].any() and view.mask[row > 1].all()


@pytest.mark.parametrize("empty", [True, False])
def test_seed_points_may_come_only_as_a_ply(tmp_path, empty):
    colmap(tmp_path)
    points, model = read_dataset(tmp_path).points, tmp_path / "sparse/0/points3D.bin"
    trimesh.PointCloud(points[0], (255 * points[1]).round().byte().numpy()).export(model.with_suffix(".ply"))
    model.write_bytes(bytes(8)) if empty else model.unlink()
    torch.testing.assert_close(read_dataset(tmp_path).points, points)
