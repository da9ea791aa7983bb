"""Datasets, against nerfstudio's own parsers, COLMAP writers and lens model."""

import json
import shutil
import struct
from contextlib import suppress

import numpy as np
import pytest
import torch
from captures import colmap, edit, poses, transforms
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from w2m_ns.errors import W2MError
from w2m_ns.files.datasets import read_cameras, read_dataset

UNMOVED = {"orientation_method": "none", "center_method": "none", "auto_scale_poses": False}


def assert_agrees(folder, parser_config):
    ours, parser = read_dataset(folder), parser_config.setup()
    for frames, split in (ours.train, "train"), (ours.held_out, "test"):
        theirs = parser.get_dataparser_outputs(split)
        assert [frame.path for frame in frames] == list(theirs.image_filenames)
        for frame, camera in zip(frames, theirs.cameras, strict=True):
            to_world = np.linalg.inv(frame.raw.world_to_camera)[:3] * (1, -1, -1, 1)
            np.testing.assert_allclose(to_world, camera.camera_to_worlds, atol=1e-4)
            for name in "fx", "fy", "cx", "cy", "width", "height":
                assert getattr(frame.raw, name) == pytest.approx(float(getattr(camera, name)), rel=1e-5)
    if "points3D_xyz" in theirs.metadata:
        torch.testing.assert_close(ours.points[0], theirs.metadata["points3D_xyz"])
        torch.testing.assert_close(ours.points[1], theirs.metadata["points3D_rgb"] / 255, atol=0.005, rtol=0)
    return ours


def nerfstudio_parser(folder, **more):
    from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig

    return NerfstudioDataParserConfig(data=folder, **UNMOVED, **more)


def colmap_parser(folder, place="sparse/0"):
    from nerfstudio.data.dataparsers.colmap_dataparser import ColmapDataParserConfig

    return ColmapDataParserConfig(
        data=folder, colmap_path=place, assume_colmap_world_coordinate_convention=False, **UNMOVED
    )


def blender_parser(folder):
    from nerfstudio.data.dataparsers.blender_dataparser import BlenderDataParserConfig

    return BlenderDataParserConfig(data=folder)


@pytest.mark.parametrize("count", [12, 23, 40])
def test_nerfstudio_folder(tmp_path, count):
    transforms(tmp_path, count)
    assert assert_agrees(tmp_path, nerfstudio_parser(tmp_path)).kind == "nerfstudio"


def test_split_lists(tmp_path):
    names = [f"images/{index:02d}.png" for index in range(12)]
    transforms(tmp_path, train_filenames=names[:6], val_filenames=names[6:8], test_filenames=names[9:])
    assert len(assert_agrees(tmp_path, nerfstudio_parser(tmp_path)).held_out) == 3


@pytest.mark.parametrize("ending, place", [(".bin", "sparse/0"), (".txt", "colmap/sparse/0"), (".bin", "sparse")])
def test_colmap_folder(tmp_path, ending, place):
    colmap(tmp_path, ending, place)
    assert len(assert_agrees(tmp_path, colmap_parser(tmp_path, place)).points[0]) == 4


def test_blender_folder(tmp_path):
    for split, count in ("train", 6), ("val", 2), ("test", 3):
        file = f"transforms_{split}.json"
        transforms(tmp_path, count, file, f"./{split}", camera_angle_x=0.7)
        edit(tmp_path, lambda meta: [f.update(file_path=f["file_path"][:-4]) for f in meta["frames"]], file)
    assert assert_agrees(tmp_path, blender_parser(tmp_path)).kind == "Blender"
    shutil.rmtree(tmp_path / "test")
    dataset = read_dataset(tmp_path)
    assert ([frame.path.parent.name for frame in dataset.held_out], dataset.skipped) == (["val", "val"], 3)


def test_instant_ngp_folder_with_missing_photos(tmp_path):
    from nerfstudio.data.dataparsers.instant_ngp_dataparser import InstantNGPDataParserConfig

    transforms(tmp_path, 26, camera_angle_x=0.9, aabb_scale=4)
    for name in "00", "13":
        (tmp_path / f"images/{name}.png").unlink()
    assert assert_agrees(tmp_path, InstantNGPDataParserConfig(data=tmp_path, scene_scale=1)).skipped == 2


@pytest.mark.parametrize("scene, parser", [("lego", blender_parser), ("fern", colmap_parser), ("bonsai", None)])
def test_real_scenes(data, scene, parser):
    folder = data / "scenes" / scene
    assert_agrees(folder, parser(folder) if parser else nerfstudio_parser(folder, load_3D_points=True))


@pytest.mark.parametrize("count", [3, 4, 5, 9, 10])
def test_something_is_always_held_out(tmp_path, count):
    transforms(tmp_path, count)
    dataset = read_dataset(tmp_path)
    assert len(dataset.held_out) == 1
    assert len({frame.path for frame in dataset.train + dataset.held_out}) == len(dataset.train) + 1 == count


@pytest.mark.parametrize("scale", [1, 0.5])
@pytest.mark.parametrize(
    "lens",
    [
        {"k1": -0.2, "k2": 0.05, "p1": 0.01, "p2": -0.02},
        {"k1": 0.15, "k3": 0.05},
        {"k1": 0.05, "k2": -0.1, "k4": 2.0, "p1": 0.01, "p2": -0.02},
        {"k1": -0.1, "k3": 0.5, "k4": -0.5},
        {"camera_model": "OPENCV_FISHEYE", "k1": 0.05, "k4": 0.01},
    ],
)
def test_undistorted_pixels_lie_on_their_rays(tmp_path, lens, scale):
    """Each photo's colours encode the ray that nerfstudio's lens model gives for the pixel."""
    transforms(tmp_path, **lens)
    camera = nerfstudio_parser(tmp_path).setup().get_dataparser_outputs("train").cameras[0]
    frame = read_dataset(tmp_path).train[0]
    rays = camera.generate_rays(0).directions.numpy() @ frame.camera.world_to_camera[:3, :3].T
    slopes = np.dstack([rays[..., :2] / rays[..., 2:], np.zeros((48, 64))])
    Image.fromarray((128 + 150 * slopes).round().astype(np.uint8)).save(frame.path)
    view = frame.load(scale)
    y, x = np.mgrid[: view.camera.height, : view.camera.width] + 0.5
    expected = np.stack([(x - view.camera.cx) / view.camera.fx, (y - view.camera.cy) / view.camera.fy])
    error = view.pixels[:2].numpy() - (128 + 150 * expected)  # a pixel is 2.5 levels
    assert np.abs(error).max() < 2 and np.abs(error.mean((1, 2))).max() < 0.4


def test_masks_and_transparency(tmp_path):
    transforms(tmp_path)
    pixels = np.zeros((48, 64, 4), np.uint8)
    pixels[:, :33], pixels[:, 33:] = (200, 0, 0, 255), (0, 255, 0, 0)
    Image.fromarray(pixels).save(tmp_path / "images/00.png")
    Image.fromarray(pixels[..., 3]).save(tmp_path / "mask.png")
    edit(tmp_path, lambda meta: meta["frames"][0].update(mask_path="mask.png"))
    view = read_dataset(tmp_path).train[0].load(0.5)
    assert view.pixels[:, 0, 16].tolist() == [200, 0, 0, 128]
    assert view.mask[0].tolist() == [True] * 16 + [False] * 16


def test_cameras_need_no_photos(tmp_path):
    transforms(tmp_path)
    shutil.rmtree(tmp_path / "images")
    cameras = read_cameras(tmp_path / "transforms.json")
    assert len(cameras) == 12
    np.testing.assert_allclose(cameras[0].position, poses(12)[0, :3, 3])


def test_old_nerfstudio_folder_takes_its_points_from_colmap(tmp_path):
    colmap(tmp_path, place="colmap/sparse/0")
    transforms(tmp_path)
    assert read_dataset(tmp_path).points[0][2].tolist() == [2, 3, 3]


def halve_photos(folder):
    (folder / "images_2").mkdir()
    for path in (folder / "images").iterdir():
        Image.open(path).reduce(2).save(folder / "images_2" / path.name)
    shutil.rmtree(folder / "images")


def relist(folder, rename):
    edit(folder, lambda meta: [frame.update(file_path=rename(frame["file_path"])) for frame in meta["frames"]])


def scale_rotations(meta):
    for frame in meta["frames"]:
        frame["transform_matrix"] = (np.array(frame["transform_matrix"]) * (2, 2, 2, 1))[:3].tolist()


@pytest.mark.parametrize(
    "vary",
    [
        lambda d: (d / "transforms.json").write_text((d / "transforms.json").read_text(), "utf-8-sig"),
        lambda d: (d / "transforms.json").write_text((d / "transforms.json").read_text(), "utf-16"),
        lambda d: edit(
            d, lambda m: [f.update(file_path=".\\" + f["file_path"].replace("/", "\\")) for f in m["frames"]]
        ),
        lambda d: edit(d, lambda m: [f.update(file_path=str(d / f["file_path"])) for f in m["frames"]]),
        lambda d: edit(d, lambda m: m.update(w=64.0, h="48", k1=None, camera_model="opencv")),
        lambda d: edit(d, lambda m: [f.update(fl_x=m.pop("fl_x", 60.0)) for f in m["frames"]]),
        lambda d: edit(d, scale_rotations),
        halve_photos,
        lambda d: relist(d, lambda name: "D:\\scans\\chair\\" + name.replace("/", "\\")),
        lambda d: relist(d, lambda name: f"/home/{'a' * 300}/{name}"),
        lambda d: relist(d, lambda name: name.replace("images", "../../shoot 2")),
        lambda d: relist(d, lambda name: name.upper().replace("PNG", "JPG")),
        lambda d: relist(d, lambda name: name.removeprefix("images/")),
        lambda d: [path.rename(d / path.name) for path in list(d.glob("images/*"))],
        lambda d: shutil.copytree((d / "images").rename(d / "photos"), d / "masks"),
    ],
)
def test_variants_give_the_same_cameras(tmp_path, vary):
    def described():
        cameras = [frame.camera.resized(64, 48) for frame in read_dataset(tmp_path).train]
        return [[c.fx, c.fy, c.cx, c.cy, *c.world_to_camera.flat] for c in cameras]

    transforms(tmp_path)
    clean = described()
    vary(tmp_path)
    np.testing.assert_allclose(described(), clean, atol=1e-9)


@pytest.mark.parametrize(
    "spoil, cause",
    [
        (lambda d: (d / "transforms.json").unlink(), "is not a dataset"),
        (lambda d: (d / "transforms.json").write_text("{"), "not valid JSON"),
        (lambda d: (d / "transforms.json").write_text("[]"), "no list of frames"),
        (lambda d: shutil.rmtree(d / "images"), "0 of 12 listed photos"),
        (lambda d: (d / "images/03.png").write_bytes(b"text"), "03.png cannot be read"),
        (lambda d: Image.new("RGB", (48, 64)).save(d / "images/03.png"), "cropped or rotated"),
        (lambda d: edit(d, lambda m: m.pop("fl_x")), "frame 1 has no fl_x"),
        (lambda d: edit(d, lambda m: m.update(fl_x=0)), "impossible"),
        (lambda d: edit(d, lambda m: m.update(camera_model="EQUIRECTANGULAR")), "not supported"),
        (lambda d: edit(d, lambda m: m.update(ply_file_path="gone.ply")), "gone.ply"),
        (lambda d: edit(d, lambda m: m.update(ply_file_path="transforms.json")), "point cloud"),
        (lambda d: edit(d, lambda m: m["frames"][4].update(mask_path="gone.png")), "gone.png"),
        (lambda d: edit(d, lambda m: m["frames"][4].update(transform_matrix=[[float("nan")] * 4] * 4)), "frame 5"),
        (lambda d: edit(d, lambda m: m["frames"][4].update(transform_matrix=poses(1)[0].T.tolist())), "transposed"),
    ],
)
def test_faults_name_their_cause(tmp_path, spoil, cause):
    transforms(tmp_path)
    spoil(tmp_path)
    with pytest.raises(W2MError, match=cause):
        read_dataset(tmp_path)


@pytest.mark.parametrize("name", ["cameras.bin", "images.bin", "points3D.bin"])
def test_damaged_colmap_files_are_refused(tmp_path, name):
    colmap(tmp_path)
    path = tmp_path / "sparse/0" / name
    whole = path.read_bytes()
    for content in b"", whole[: len(whole) // 2], struct.pack("<Q", 2**40) + whole[8:]:
        path.write_bytes(content)
        with pytest.raises(W2MError, match=name):
            read_dataset(tmp_path)


def positions(dataset):
    return {frame.path.name: frame.raw.position.tolist() for frame in dataset.train + dataset.held_out}


def cloud(path, columns):
    kinds = {"f4": "float", "f8": "double", "u1": "uchar", "u2": "ushort"}
    rows = np.rec.fromarrays(list(columns.values()), names=list(columns))
    lines = [f"property {kinds[values.dtype.str[1:]]} {name}\n" for name, values in columns.items()]
    head = f"ply\nformat binary_little_endian 1.0\nelement vertex {len(rows)}\n{''.join(lines)}end_header\n"
    path.write_bytes(head.encode() + rows.tobytes())


@pytest.mark.parametrize(
    ("colour", "expected"),
    [
        ({}, 128 / 255),
        ({"intensity": np.float32(7)}, 128 / 255),
        ({"alpha": np.uint8(7)}, 128 / 255),
        *(
            (dict.fromkeys(("red", "green", "blue"), v), 0.2)
            for v in (np.float32(0.2), np.float32(51), np.uint16(13107))
        ),
    ],
)
def test_seed_points_with_any_colour_or_none(tmp_path, colour, expected):
    transforms(tmp_path, ply_file_path="C:\\scan\\points.ply")
    axes = dict.fromkeys("xyz", np.arange(5, dtype="f4"))
    cloud(tmp_path / "points.ply", axes | {name: np.full(5, value) for name, value in colour.items()})
    places, colours = read_dataset(tmp_path).points
    assert places[3].tolist() == [3, 3, 3] and np.allclose(colours, expected)


def test_a_photo_is_never_taken_for_another_of_its_name(tmp_path):
    transforms(tmp_path)
    relist(tmp_path, lambda name: f"E:/rig/camera{int(name[-6:-4]) // 6}/{int(name[-6:-4]) % 6:02d}.png")
    with pytest.raises(W2MError, match="0 of 12"):
        read_dataset(tmp_path)
    transforms(tmp_path)
    shutil.copytree((tmp_path / "images").rename(tmp_path / "left"), tmp_path / "right")
    with pytest.raises(W2MError, match="0 of 12"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("ending", [".bin", ".txt"])
def test_the_largest_colmap_model_is_used(tmp_path, ending):
    for number, count in enumerate([3, 18, 4]):
        colmap(tmp_path, ending, f"sparse/{number}", count)
    dataset = read_dataset(tmp_path)
    assert len(positions(dataset)) == len(read_cameras(tmp_path / "sparse")) == 18
    assert "sparse/0 has 3, sparse/1 has 18, sparse/2 has 4" in dataset.notes[0]
    assert len(positions(read_dataset(tmp_path, as_version_1=True))) == 3
    assert len(positions(read_dataset(tmp_path / "sparse/2"))) == 4


@pytest.mark.parametrize(
    ("place", "named", "flat"),
    [
        ("", "", True),
        ("", "", False),
        ("sparse/3", "", True),
        ("colmap", "", False),
        ("sparse", "sparse/images.txt", False),
    ],
)
def test_colmap_models_and_photos_in_other_places(tmp_path, place, named, flat):
    colmap(tmp_path, ".txt", "sparse/0")
    clean = read_dataset(tmp_path)
    (tmp_path / place).mkdir(exist_ok=True)
    for path in list(tmp_path.glob("sparse/0/*")):
        path.rename(tmp_path / place / path.name)
    for path in list(tmp_path.glob("images/*")) if flat else ():
        path.rename(tmp_path / path.name)
    dataset = read_dataset(tmp_path / named)
    assert positions(dataset) == positions(clean) and len(dataset.points[0]) == 4 and not dataset.notes


def test_colmap_lenses_are_read_or_named(tmp_path):
    colmap(tmp_path)

    def lens(code, *terms):
        data = struct.pack(f"<QIiQQ{len(terms)}d", 1, 3, code, 64, 48, *terms)
        (tmp_path / "sparse/0/cameras.bin").write_bytes(data)
        return read_dataset(tmp_path).train[0]

    assert lens(14, 60, 31, 25).camera.fx == lens(5, 60, 60, 31, 25, 0, 0, 0, 0).camera.fx < 60
    for code, cause in (
        (12, "SIMPLE_DIVISION.*image_undistorter"),
        (17, "EQUIRECTANGULAR.*perspective"),
        (18, "number 18"),
    ):
        with pytest.raises(W2MError, match=cause):
            lens(code)


def test_a_trainers_cameras_json(tmp_path):
    lens = {"width": 64, "height": 48, "fx": 60, "fy": 62}
    listed = [lens | {"img_name": "a", "position": p[:3, 3].tolist(), "rotation": p[:3, :3].tolist()} for p in poses(4)]
    (tmp_path / "cameras.json").write_text(json.dumps(listed))
    for path in tmp_path, tmp_path / "cameras.json":
        cameras = read_cameras(path)
        np.testing.assert_allclose([c.world_to_camera for c in cameras], np.linalg.inv(poses(4)), atol=1e-12)
        assert {(c.fx, c.fy, c.cx, c.cy, c.width, c.height) for c in cameras} == {(60, 62, 32, 24, 64, 48)}


@pytest.mark.parametrize("name", ["sparse/0/cameras.bin", "sparse/0/points3D.bin", "images/3.png", "transforms.json"])
def test_a_git_lfs_pointer_is_named(tmp_path, name):
    colmap(tmp_path)
    (tmp_path / name).write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n")
    with pytest.raises(W2MError, match=f"{name} is a Git LFS pointer"):
        read_dataset(tmp_path)


def test_what_is_no_dataset_gets_advice(tmp_path):
    transforms(tmp_path / "unpacked")
    cloud(tmp_path / "scene.ply", dict.fromkeys("xyz", np.zeros(1, "f4")))
    for name, advice in ("", "unpacked looks like one"), ("scene.ply", "w2m embed"), ("unpacked/images", "colmap auto"):
        with pytest.raises(W2MError, match=advice):
            read_dataset(tmp_path / name)


def georeferenced(folder, offset, camera_type="f8", point_type="f8"):
    def move(meta):
        for frame in meta["frames"]:
            pose = np.array(frame["transform_matrix"])
            pose[:3, 3] = (pose[:3, 3] + offset).astype(camera_type)
            frame["transform_matrix"] = pose.tolist()

    transforms(folder, ply_file_path="points.ply")
    edit(folder, move)
    points = np.random.default_rng(1).normal(10, 2, (50, 3)) + offset
    cloud(folder / "points.ply", dict(zip("xyz", points.T.astype(point_type), strict=True)))
    return points


@pytest.mark.parametrize("offset", [(500_000, 5_400_000, 200), (-2.7e6, -4.3e6, 3.9e6), (0, 20_000, 0), (300, 0, 0)])
def test_a_far_capture_keeps_its_precision(tmp_path, offset):
    points = georeferenced(tmp_path, offset)
    dataset = read_dataset(tmp_path)
    assert dataset.origin.any() == bool(dataset.notes) == (max(offset) > 300)
    assert np.abs(dataset.points[0].numpy() + dataset.origin - points).max() < 2e-5
    local = np.float32(positions(dataset)["00.png"])
    assert np.abs(local + dataset.origin - offset - poses(12)[0, :3, 3]).max() < 2e-5
    np.testing.assert_allclose(read_cameras(tmp_path, dataset.origin)[0].position, local, atol=2e-5)
    old = read_dataset(tmp_path, as_version_1=True)
    assert positions(old)["00.png"] == read_cameras(tmp_path)[0].position.tolist() and not old.origin.any()


@pytest.mark.parametrize(("types", "what"), [(("f4", "f8"), "camera positions"), (("f8", "f4"), "seed points")])
def test_a_capture_that_was_saved_snapped_is_refused(tmp_path, types, what):
    georeferenced(tmp_path, (500_000, 5_400_000, 200), *types)
    with pytest.raises(W2MError, match=f"{what} were saved in single precision.*steps of 0.5"):
        read_dataset(tmp_path)


seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)
KEYS = "w h fl_x cx k1 k4 camera_model file_path mask_path transform_matrix ply_file_path test_filenames frames"
anything = st.recursive(
    st.none() | st.floats() | st.integers() | st.text("./\\a1\0", max_size=4), st.lists, max_leaves=5
)


def read_or_refused(folder):
    with suppress(W2MError):
        dataset = read_dataset(folder)
        assert dataset.held_out and np.isfinite(list(positions(dataset).values())).all()
        assert all(0 < frame.camera.fx < np.inf for frame in dataset.train)


def test_any_value_in_a_transforms_file_is_read_or_refused(tmp_path):
    meta = transforms(tmp_path, 4)

    @seeded
    @given(st.sampled_from(KEYS.split()), anything, st.booleans())
    def check(key, value, shared):
        frames = [meta["frames"][0] | {key: value}, *meta["frames"][1:]]
        (tmp_path / "transforms.json").write_text(json.dumps(meta | ({key: value} if shared else {"frames": frames})))
        read_or_refused(tmp_path)

    check()


@pytest.mark.parametrize("ending", [".bin", ".txt"])
def test_any_damage_to_a_colmap_model_is_read_or_refused(tmp_path, ending):
    colmap(tmp_path, ending, count=4)
    files = {path: path.read_bytes() for path in sorted(tmp_path.glob("sparse/0/*"))}

    @seeded
    @given(st.sampled_from(list(files)), st.integers(0, 2000), st.binary(max_size=3), st.integers(0, 3))
    def check(path, at, inserted, removed):
        at %= len(files[path])
        path.write_bytes(files[path][:at] + inserted + files[path][at + removed :])
        read_or_refused(tmp_path)
        path.write_bytes(files[path])

    check()
