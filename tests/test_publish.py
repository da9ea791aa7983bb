"""`w2m embed` as it is by default, with a stand-in for the carrier's design only; test_api.py has the real one."""

import hashlib
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from publishing import DESIGN, complaint, copy_of, even_design, files, w2m
from scenes import textured_ball
from skimage.color import deltaE_ciede2000, rgb2lab

from w2m_ns import api
from w2m_ns.files.splat_formats import FORMATS
from w2m_ns.files.splats import read_splat, write_splat
from w2m_ns.fingerprint.carrier import Carrier
from w2m_ns.gaussians import SH_C0
from w2m_ns.mark.chips import chip_seed, chips
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.key import load_key
from w2m_ns.mark.record import read_record
from w2m_ns.publish.fingerprints import Fingerprints
from w2m_ns.publish.register import register_path
from w2m_ns.render import render


@pytest.fixture(autouse=True)
def first(tmp_path, monkeypatch):
    """A scene with an unusable row, and copies for Ann and Bob."""
    monkeypatch.setattr(DESIGN, even_design)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    (tmp_path / "studio/work").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "studio/work")
    ball = textured_ball(3000)
    ball.means[5] = torch.nan
    write_splat("scene.ply", replace(ball, sh_rest=0.02 * ball.means.nan_to_num()[:, :, None].repeat(1, 1, 3)))
    return api.embed("scene.ply", "copies", ["Ann", "Bob"])


def drawable(path):
    splat = read_splat(path)
    return splat.gaussians.select(splat.usable)


def test_a_copy_is_the_original_with_its_recipients_chips():
    record, key = read_record("copies.w2m"), load_key()
    (part,) = record.parts(key)
    for name in ("Ann", "Bob"):
        marked = Carrier.from_arrays(part.carrier).mark(
            part.gaussians, chips(chip_seed(key, record.salt, Message(name)))
        )
        torch.testing.assert_close(drawable(copy_of(name)).tensors(), marked.tensors(), rtol=0, atol=0)
    assert 0.01 < SH_C0 * (marked.sh0 - drawable("scene.ply").sh0).std() < 0.02


def test_the_summary_is_what_the_file_shows(first):
    def measured(path):
        for index, camera in enumerate(read_record("copies.w2m").cameras):
            clean, marked = (render(drawable(each), camera, float(index % 2 == 0)) for each in ("scene.ply", path))
            a, b = (view.rgb.clamp(0, 1)[:, clean.alpha > 0.5].T.numpy() for view in (clean, marked))
            yield -10 * np.log10(np.mean((a - b) ** 2)), np.percentile(deltaE_ciede2000(rgb2lab(a), rgb2lab(b)), 99)

    (ann, bob), (psnr, colour) = first.copies, np.transpose([*measured(copy_of("Ann"))])
    figures = ann.summary.covered_psnr, ann.summary.worst_psnr, ann.summary.worst_colour_difference
    assert figures == pytest.approx((psnr.mean(), psnr.min(), colour.max()), abs=0.02)
    assert (ann.summary.views, ann.summary.pooled.message, bob.summary.pooled.message) == (4, "Ann", "Bob")
    assert bob.summary.views <= 2 and bob.summary.found_rate == 1
    assert min(abs(bob.summary.worst_psnr - view[0]) for view in measured(copy_of("Bob"))) < 0.01


def test_what_shows_the_original_or_names_clients_is_private(first):
    assert sorted(Path("copies").iterdir()) == [copy_of("Ann"), copy_of("Bob")]
    assert first.proof_sheet == Path("copies.proof.png") and Image.open(first.proof_sheet).height > 4 * 192
    assert {path.stat().st_mode & 0o777 for path in (first.record, first.proof_sheet, register_path())} == {0o600}
    inside = api.embed("scene.ply", "sent", "Cy", record="sent/mark.w2m")
    assert inside.proof_sheet == Path("sent.proof.png").resolve()


@pytest.mark.parametrize("format", FORMATS)
def test_a_lost_copy_comes_out_the_same_from_the_record_alone(format):
    api.embed("scene.ply", "more", ["Cy", "Dana"], record="copies.w2m", format=format, config=api.EmbedConfig(psnr=40))
    before, digest = files("more"), read_record("copies.w2m").digest
    Path("scene.ply").unlink()
    shutil.rmtree("more")
    assert w2m("embed", "copies.w2m", "--output", "more", "--message", "Dana", "--message", "Cy") == 0
    assert files("more") == before and read_record("copies.w2m").digest == digest


def test_a_copy_made_again_from_the_file_has_the_options_given_now():
    for config in (api.EmbedConfig(psnr=30), None):
        api.embed("scene.ply", "cy.ply", "Cy", record="copies.w2m", config=config)
        Path("cy.ply").unlink()
    assert [copy.gain for copy in read_record("copies.w2m").copies(Message("Cy"))] == pytest.approx([10**0.75, 1])


def test_a_shop_issues_from_threads_while_another_adds_to_the_record(monkeypatch):
    shop = api.Issuer("copies.w2m")
    api.embed("copies.w2m", "copies", "Cy")
    monkeypatch.setattr("w2m_ns.publish.inspector.photograph", None)  # a further copy gets no full check
    with ThreadPoolExecutor(3) as threads:
        copies = list(threads.map(lambda name: shop.issue(name, "sold", details={"Order": name}), "123"))
    record = read_record("copies.w2m")
    assert shop.digest == record.digest and set(map(str, record.messages)) == {"Ann", "Bob", "Cy", *"123"}
    for copy in copies:
        (entry,) = record.copies(copy.message)
        assert (entry.sha256, entry.format) == (hashlib.sha256(copy.path.read_bytes()).hexdigest(), "ply")
        assert entry.columns == {"Order": copy.message.text}
    assert shop.issue("Ann", "ann.ply").path.read_bytes() == copy_of("Ann").read_bytes()
    assert shop.issue("Ann", "ann.ply").resumed


def test_a_tables_other_columns_go_into_the_record():
    Path("clients.csv").write_text("Name,Email\nJohn Smith,a@example.com\nJohn Smith,b@example.com\n")
    assert w2m("embed", "copies.w2m", "--output", "copies", "--messages", "clients.csv", "--column", "Email") == 0
    listed = [(str(copy.message), copy.columns) for copy in read_record("copies.w2m").copies()[2:]]
    assert listed == [("a@example.com", {"Name": "John Smith"}), ("b@example.com", {"Name": "John Smith"})]


@pytest.mark.parametrize("name", ["renamed.ply", "converted.spz", "converted.sog", "converted.splat"])
@pytest.mark.parametrize("known_by", ["list", "nearby record"])
def test_a_copy_is_not_marked_again_but_its_original_is(capsys, tmp_path, name, known_by):
    folder = tmp_path / "far/away" if known_by == "list" else Path()
    if known_by != "list":
        register_path().unlink()
    write_splat(folder / name, read_splat(copy_of("Bob")).gaussians, read_splat(copy_of("Bob")))
    assert w2m("embed", folder / name, "--output", folder / "erin.ply", "--message", "Erin") == 2
    assert 'issued to "Bob"' in complaint(capsys) and not list(folder.glob("erin*"))
    write_splat(folder / name, read_splat("scene.ply").gaussians)
    assert w2m("embed", folder / name, "--output", folder / "erin.ply", "--message", "Erin") == 0


def test_a_copy_is_known_even_when_its_record_has_gone(capsys):
    Path("copies.w2m").unlink()
    assert w2m("embed", copy_of("Ann"), "--output", "erin.ply") == 2
    assert 'issued to "Ann"' in complaint(capsys)


def test_work_goes_on_without_the_list():
    register_path().write_text("damaged" * 100)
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
def test_a_missing_record_is_named_and_never_started_anew(capsys, tmp_path, options, listed):
    Path("copies.w2m").rename(tmp_path / "moved.w2m")
    if not listed:
        register_path().unlink()
    before = files()
    assert w2m("embed", "scene.ply", *options.split()) == 2
    line = complaint(capsys)
    assert "--record" in line and ".w2m" in line and "emove" not in line and files() == before


def test_a_fresh_start_is_allowed_once_the_copies_are_gone_too(first):
    Path("copies.w2m").unlink()
    shutil.rmtree("copies")
    assert api.embed("scene.ply", "copies", ["Ann", "Bob"]).digest != first.digest


def test_a_backup_from_before_a_copy_lists_its_recipient_again():
    shutil.copy("copies.w2m", "backup")
    digest = api.embed("scene.ply", "copies", "Cy").digest
    shutil.copy("backup", "copies.w2m")
    again = api.embed("scene.ply", "copies", "Cy")
    assert again.copies[0].resumed and again.digest == digest


def test_rerunning_without_a_message_keeps_the_copy():
    made, kept = (api.embed("scene.ply", "out.spz") for _ in range(2))
    assert (kept.copies[0].message, kept.copies[0].resumed, kept.digest) == (made.copies[0].message, True, made.digest)


def test_a_weak_copy_does_not_hold_up_the_rest(capsys, monkeypatch):
    shift = Fingerprints.shift
    monkeypatch.setattr(
        Fingerprints, "shift", lambda self, m, gain: shift(self, Message("Ann") if m.text == "Cy" else m, gain)
    )
    for verb in ("Wrote", "Kept"):
        assert w2m("embed", "copies.w2m", "--output", "copies", "--message", "Cy", "--message", "Dana") == 2
        printed = capsys.readouterr()
        assert f"{verb} {copy_of('Dana')}" in printed.out and read_record("copies.w2m").digest in printed.out
        assert 'No copy was made for "Cy"' in printed.err
    assert set(Path("copies").iterdir()) == {copy_of(name) for name in ("Ann", "Bob", "Dana")}


def test_a_mark_that_the_format_loses_leaves_nothing(capsys, monkeypatch):
    monkeypatch.setattr(Carrier, "gain", lambda self, psnr: 0.01)  # far under one step of 8 bits
    write_splat("bytes.splat", drawable("scene.ply"))
    before = files()
    assert w2m("embed", "bytes.splat", "--output", "out.splat", "--psnr", 60) == 2
    assert "cannot be read back" in complaint(capsys) and files() == before
