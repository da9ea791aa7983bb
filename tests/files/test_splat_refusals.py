"""Bad files get one line that names the cause, and never reach native code unchecked."""

import gzip
import json
import struct
import subprocess
import sys
import zipfile
from base64 import b64encode

import numpy as np
import pytest
import zstandard
from splat_samples import ENDINGS, glb_bytes, glb_parts, ply_bytes, properties_of, random_gaussians

from w2m_ns.errors import W2MError
from w2m_ns.files.splats import forge, read_splat, write_splat

PROPERTIES = properties_of(random_gaussians(degree=1))
XYZ = {name: PROPERTIES[name] for name in "xyz"}
PLY = ply_bytes(PROPERTIES)
FACES = ["element face 9", "property list uchar int vertex_indices"]


def without(name):
    return ply_bytes({key: value for key, value in PROPERTIES.items() if key != name})


def spz_head(count, version=3, degree=0):
    return b"NGSP" + struct.pack("<II4B", version, count, degree, 12, 0, 5 * (version == 4))


REFUSALS = {
    "plain point cloud": (".ply", ply_bytes(XYZ)),
    "is a mesh": (".ply", ply_bytes(XYZ, after=FACES).replace(b"binary_little_endian", b"ascii")),
    "Scaffold-GS anchor file": (".ply", ply_bytes(XYZ | dict.fromkeys(["f_offset_0", "scale_0", "rot_0"], XYZ["x"]))),
    "lacks scale_1": (".ply", without("scale_1")),
    "lacks opacity": (".ply", without("opacity")),
    "8 f_rest properties": (".ply", without("f_rest_8")),
    "'ascii' encoding": (".ply", PLY.replace(b"binary_little_endian", b"ascii")),
    "stores x as int": (".ply", PLY.replace(b"float x", b"int x")),
    "repeated line": (".ply", PLY.replace(b"float y", b"float x")),
    "malformed": (".ply", PLY.replace(b"vertex 600", b"vertex -600")),
    "no Gaussians": (".ply", PLY.replace(b"vertex 600", b"vertex 0")),
    "4,000,000,000 Gaussians, past the limit": (".ply", PLY.replace(b"vertex 600", b"vertex 4000000000")),
    "cut short": (".ply", PLY.replace(b"vertex 600", b"vertex 29000000")),
    "every row holds NaN": (".ply", ply_bytes(PROPERTIES | {"x": XYZ["x"] * np.nan})),
    "not a PLY": (".ply", b"Not found"),
    "Git LFS pointer": (".ply", b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"),
    "not a .splat": (".splat", b"<html>Not found</html>".ljust(64)),
    "do not describe Gaussians": (".splat", np.random.default_rng(0).bytes(32_000)),
    "not an SPZ": (".spz", PLY[4:]),
    "SPZ version 5": (".spz", spz_head(1, version=5)),
    "degree 5": (".spz", gzip.compress(spz_head(1, degree=5))),
    "not a SOG": (".sog", PLY[4:]),
    "KSPLAT file": (".ksplat", b"\0\1" + bytes(4094)),
    "Convert it with `npx @playcanvas/splat-transform": (".bin", b"\0\1" + bytes(4094)),
    "LCC scene": (".lcc", b"{}"),
    "USDZ scene": (".usdz", b"PK\3\4"),
    "glTF mesh": (".glb", glb_bytes({"meshes": [{"primitives": [{"attributes": {"POSITION": 0}}]}]}, b"")),
    "is empty": (".sog", b""),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_the_cause_is_named(tmp_path, cause):
    ending, content = REFUSALS[cause]
    (tmp_path / f"a{ending}").write_bytes(content)
    with pytest.raises(W2MError) as refusal:
        read_splat(tmp_path / f"a{ending}")
    assert cause in str(refusal.value).replace(str(tmp_path), "")


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    folder = tmp_path_factory.mktemp("good")
    for ending in ENDINGS:
        write_splat(folder / f"a{ending}", random_gaussians(300, degree=1))
    (folder / "4.spz").write_bytes(forge.encode(random_gaussians(300, degree=1), "spz", spz_version=4))
    return folder


NAMES = [*(f"a{ending}" for ending in ENDINGS), "4.spz"]


@pytest.mark.parametrize("name", NAMES)
def test_files_cut_short(tmp_path, good, name):
    data = (good / name).read_bytes()
    for length in 5, 21, 201, len(data) // 2 + 1, len(data) - 1:
        (tmp_path / name).write_bytes(data[:length])
        with pytest.raises(W2MError, match="cut short"):
            read_splat(tmp_path / name)


def corrupted(data, rng):
    data = bytearray(data)
    for _ in range(rng.integers(1, 4)):
        data[int(len(data) ** rng.random()) * rng.choice([1, 1, -1])] = rng.choice([0, 255, 57, rng.integers(256)])
    return bytes(data)


def outcome(path):
    """The count if the file reads, and None after a refusal in one line."""
    try:
        return len(read_splat(path).gaussians)
    except W2MError as error:
        assert "\n" not in str(error)
        return None


@pytest.mark.parametrize("name", NAMES)
def test_corrupted_files_are_read_or_refused(tmp_path, good, name, capfd):
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(150):
        (tmp_path / name).write_bytes(corrupted((good / name).read_bytes(), rng))
        outcomes.add(outcome(tmp_path / name))
    assert outcomes <= {None, 300}
    assert capfd.readouterr() == ("", "")


def members_of(good):
    with zipfile.ZipFile(good / "a.sog") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def bundled(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def with_meta(members, part, key, value):
    meta = json.loads(members["meta.json"])
    (meta[part] if part else meta)[key] = value
    return members | {"meta.json": json.dumps(meta)}


@pytest.mark.parametrize(
    ("part", "key", "value", "cause"),
    [
        (None, "version", 4, "SOG version 4"),
        (None, "count", 5000, "does not fit the count"),
        (None, "count", "300", "malformed"),
        ("means", "mins", [0], "malformed"),
        ("means", "files", ["means_l.webp"], "malformed"),
        ("quats", "files", ["../quats.webp"], "plain file name"),
        ("quats", "files", ["other.webp"], "lacks other.webp"),
        ("sh0", "codebook", [], "malformed"),
        ("shN", "bands", 3, "does not fit the count"),
        ("shN", "count", 60_000, "does not fit the count"),
    ],
)
def test_sog_with_a_lying_meta(tmp_path, good, part, key, value, cause):
    with pytest.raises(W2MError, match=cause):
        read_splat(bundled(tmp_path / "a.sog", with_meta(members_of(good), part, key, value)))


def test_sog_with_damaged_members(tmp_path, good):
    members, rng = members_of(good), np.random.default_rng(0)
    for name, data in members.items():
        assert outcome(bundled(tmp_path / "a.sog", members | {name: data[: len(data) // 2]})) is None
        for _ in range(20):
            assert outcome(bundled(tmp_path / "a.sog", members | {name: corrupted(data, rng)})) in (None, 300)


UNDER_A_CAP = """
import resource, sys
from w2m_ns.errors import W2MError
from w2m_ns.files.pictures import read_picture
from w2m_ns.files.splats import read_splat

resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
for path in sys.argv[1:]:
    try:
        (read_picture if path.endswith(".webp") else read_splat)(path)
    except W2MError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is set the Linux way")
def test_bombs_are_refused_under_a_memory_cap(tmp_path, good):
    members = members_of(good)
    gzipped, zstd = gzip.compress(bytes(2**22)) * 1024, zstandard.compress(bytes(2**26)) * 64  # 4 GiB each
    table = b"".join(struct.pack("<QQ", len(zstd), 100 * width) for width in (9, 1, 3, 3, 4))
    huge = bytearray(members["sh0.webp"])
    huge[21:25] = (2**28 - 1).to_bytes(4, "little")
    document, buffer = glb_parts((good / "a.glb").read_bytes())
    page = b"<html>data:application/octet-stream;base64,"
    files = {
        "shared.glb": glb_bytes(document | {"meshes": document["meshes"] * 3000}, buffer),
        "index.glb": glb_bytes({"nodes": [[]] * 2**23}, b""),
        "inner.html": page + b64encode(bundled(tmp_path / "inner.sog", members | {"sh0.webp": huge}).read_bytes()),
        "tree.spz": gzip.compress(spz_head(100)[:14] + b"\x80\0") + gzipped,
        "long.spz": gzip.compress(spz_head(100)) + gzipped,
        "many.spz": gzip.compress(spz_head(29_000_000, degree=3)) + gzipped,
        "billions.spz": gzip.compress(spz_head(4_000_000_000)),
        "zstd.spz": spz_head(100, version=4) + struct.pack("<I12x", 32) + table + 5 * zstd,
        "billions.compressed.ply": (good / "a.compressed.ply").read_bytes().replace(b" 300\n", b" 3000000000\n"),
        "huge.webp": huge,
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    bundled(tmp_path / "meta.sog", members | {"meta.json": bytes(2**25)})
    bundled(tmp_path / "member.sog", members | {"quats.webp": bytes(2**25)})
    bundled(tmp_path / "texture.sog", members | {"sh0.webp": huge})
    bundled(tmp_path / "many.sog", with_meta(members, None, "count", 29_000_000))
    paths = sorted(tmp_path.iterdir())
    result = subprocess.run([sys.executable, "-c", UNDER_A_CAP, *paths], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    for path, line in zip(paths, result.stdout.splitlines(), strict=True):
        assert line.startswith(str(path))
        assert "past" in line


def test_a_tileset_is_refused_by_its_own_name(tmp_path):
    (tmp_path / "tileset.json").write_text('{"asset": {"version": "1.1"}}')
    with pytest.raises(W2MError, match="3D Tiles"):
        read_splat(tmp_path / "tileset.json")
