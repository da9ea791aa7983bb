"""Folders and archives that hold a scene in parts."""

import json
import shutil
import zipfile

import pytest
import torch
from scenes import textured_ball

from w2m_ns.errors import W2MError
from w2m_ns.files.splats import open_streamed, read_splat, write_splat


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    ("index", "cause"),
    [
        ("tileset.json", "is a 3D Tiles scene.*tile each copy"),
        ("meta.lcc2", "is an LCC scene.*splat-transform"),
        ("document.json", "is a SuperSplat project.*Export a PLY"),
        ("notes.txt", "is not a SOG. If it holds a splat file, name that file"),
        ("sh0.webp", "is not a complete SOG: it lacks meta.json"),
    ],
)
def test_another_kind_of_scene_is_refused_by_its_own_name(tmp_path, index, cause, packed):
    write_splat(tmp_path / "scene/0.ply", textured_ball(10))
    (tmp_path / "scene" / index).write_text("{}")
    with pytest.raises(W2MError, match=cause):
        read_splat(shutil.make_archive(tmp_path / "all", "zip", tmp_path / "scene") if packed else tmp_path / "scene")


@pytest.mark.parametrize("chunk", ["{}/meta.json", "{}.sog"])
def test_the_chunks_of_a_streamed_scene_cannot_each_claim_what_one_small_file_may(tmp_path, monkeypatch, chunk):
    monkeypatch.setattr("w2m_ns.files.splats.limits.ALWAYS_ALLOWED", 40_000)
    write_splat(tmp_path / "one.sog", textured_ball(1).select(torch.zeros(40_000, dtype=torch.long)))

    def streamed(count):
        leaves = [{"lods": {"0": {"file": number, "offset": 0, "count": 40_000}}} for number in range(count)]
        index = {"lodLevels": 1, "filenames": [*map(chunk.format, range(count))], "tree": {"children": leaves}}
        with zipfile.ZipFile(tmp_path / "one.sog") as one, zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
            archive.writestr("lod-meta.json", json.dumps(index))
            for number in range(count):
                archive.write(tmp_path / "one.sog", f"{number}.sog")
                for name in one.namelist():
                    archive.writestr(f"{number}/{name}", one.read(name))
        return open_streamed(tmp_path / "all.zip")

    assert len(streamed(1).level(0)) == 40_000
    with pytest.raises(W2MError, match=r"claims 120,000 Gaussians in .* past the limit of one to a byte"):
        streamed(3)
