"""A copy is never marked again, and a missing record is never started anew."""

import shutil
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from publishing import complaint, copy_of, drawable, files, w2m
from scipy.spatial.transform import Rotation

from w2m_ns import api
from w2m_ns.files.splats import write_splat
from w2m_ns.files.splats.frames import transformed
from w2m_ns.publish.issued_index import index_path

pytestmark = pytest.mark.usefixtures("first")


def cleaned(scene):
    return scene.select(scene.opacity_logits > scene.opacity_logits.quantile(0.4))


def cropped_and_moved(scene):
    part = transformed(scene.select(scene.means[:, 0] > 0.2), 3 * Rotation.from_rotvec([0.7, -1.1, 0.4]).as_matrix())
    return replace(part, means=part.means + 5)


@pytest.mark.parametrize(
    ("name", "edit", "known_by"),
    [("a.sog", cleaned, "list"), ("a.spz", cropped_and_moved, "nearby record"), ("a.splat", cleaned, "earlier key")],
)
def test_a_copy_is_not_marked_again_but_its_original_is(capsys, monkeypatch, home, name, edit, known_by):
    folder = Path() if known_by == "nearby record" else home / "far/away"
    if known_by == "nearby record":
        index_path().unlink()
    if known_by == "earlier key":
        monkeypatch.setenv("XDG_CONFIG_HOME", str(home / "config"))
    write_splat(folder / name, edit(drawable(copy_of("Bob"))))
    assert w2m("embed", folder / name, "--output", folder / "erin.ply", "--message", "Erin") == 2
    assert 'issued to "Bob"' in complaint(capsys) and not list(folder.glob("erin*"))
    if known_by == "list":
        write_splat(folder / name, edit(drawable("scene.ply")))
        assert w2m("embed", folder / name, "--output", folder / "erin.ply", "--message", "Erin") == 0


def test_a_part_too_small_for_the_index_is_known_too(monkeypatch):
    monkeypatch.setattr(
        "w2m_ns.publish.lookalikes.Gallery.scene", lambda *_: SimpleNamespace(scores=defaultdict(float))
    )
    monkeypatch.setattr("w2m_ns.publish.lookalikes._SMALL", 0.5)
    write_splat("part.ply", cropped_and_moved(drawable(copy_of("Bob"))))
    with pytest.raises(api.W2MError, match='issued to "Bob"'):
        api.embed("part.ply", "erin.ply", "Erin")


def test_a_copy_is_known_even_when_its_record_has_gone(capsys):
    Path("copies.w2m").unlink()
    assert w2m("embed", copy_of("Ann"), "--output", "erin.ply") == 2
    assert 'issued to "Ann"' in complaint(capsys)


def test_work_goes_on_without_the_list():
    index_path().write_text("damaged" * 100)
    assert w2m("embed", "scene.ply", "--output", "copies", "--message", "Cy") == 0


@pytest.mark.parametrize(
    ("options", "listed"),
    [
        ("--output copies --message Ann", True),
        ("--output copies --message Cy", True),
        ("--output copies --message Cy", False),
        ("--output cy.spz --message Cy --record copies.w2m", True),
        (f"--output {copy_of('Ann')} --message Ann", False),
    ],
)
def test_a_missing_record_is_named_and_never_started_anew(capsys, home, options, listed):
    Path("copies.w2m").rename(home / "moved.w2m")
    if not listed:
        index_path().unlink()
    before = files()
    assert w2m("embed", "scene.ply", *options.split()) == 2
    line = complaint(capsys)
    assert "--record" in line and ".w2m" in line and "emove" not in line and files() == before


def test_a_fresh_start_is_allowed_once_the_copies_are_gone_too(first):
    Path("copies.w2m").unlink()
    shutil.rmtree("copies")
    assert api.embed("scene.ply", "copies", ["Ann", "Bob"]).digest != first.digest
