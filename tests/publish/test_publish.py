"""`w2m embed` as it is by default, with a stand-in for the carrier's design only; test_api.py has the real one."""

import hashlib
import os
import random
import shutil
import sqlite3
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from carriers import brightened
from PIL import Image
from publishing import DESIGN, complaint, copy_of, even_design, files, w2m
from scenes import textured_ball
from scipy.spatial.transform import Rotation
from skimage.color import deltaE_ciede2000, rgb2lab

from w2m_ns import api
from w2m_ns.files.splat_formats import FORMATS
from w2m_ns.files.splats import read_splat, write_splat
from w2m_ns.files.splats.frames import transformed
from w2m_ns.fingerprint.carrier import Carrier
from w2m_ns.gaussians import SH_C0
from w2m_ns.mark.chips import chips
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.key import load_key
from w2m_ns.mark.record import read_record
from w2m_ns.publish.check import CachedView
from w2m_ns.publish.fingerprints import Fingerprints
from w2m_ns.publish.inspector import Inspector
from w2m_ns.publish.issued_index import index_path
from w2m_ns.render import render


def enter(home, monkeypatch):
    monkeypatch.setattr(DESIGN, even_design)
    monkeypatch.setenv("XDG_DATA_HOME", str(home / "data"))
    monkeypatch.chdir(home / "studio/work")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A scene with an unusable row, and copies for Ann and Bob."""
    ((home := tmp_path_factory.mktemp("made") / "home") / "studio/work").mkdir(parents=True)
    with pytest.MonkeyPatch.context() as patch:
        enter(home, patch)
        patch.setattr("secrets.token_bytes", random.Random(0).randbytes)
        ball = textured_ball(3000)
        ball.means[5] = torch.nan
        write_splat("scene.ply", replace(ball, sh_rest=0.02 * ball.means.nan_to_num()[:, :, None].repeat(1, 1, 3)))
        result = api.embed("scene.ply", "copies", ["Ann", "Bob"])
    return home, shutil.copytree(home, home.with_name("kept")), result


@pytest.fixture
def home(made):
    """Put back in the same place for each test, since the index of issued copies has whole paths."""
    shutil.rmtree(made[0])
    return shutil.copytree(made[1], made[0])


@pytest.fixture(autouse=True)
def first(made, home, monkeypatch):
    enter(home, monkeypatch)
    return made[2]


def drawable(path):
    splat = read_splat(path)
    return splat.gaussians.select(splat.usable)


def test_a_copy_is_the_original_with_its_recipients_chips():
    record, key = read_record("copies.w2m"), load_key()
    (part,) = record.parts(key)
    for name in ("Ann", "Bob"):
        change = Carrier.joined([part.carrier]).change(chips(record.seed(key, Message(name))))
        marked = brightened(part.gaussians, change)
        torch.testing.assert_close(drawable(copy_of(name)).sh0, marked.sh0, rtol=0, atol=0.0071)  # the dither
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


def test_what_shows_the_original_or_names_clients_is_private(first, home):
    assert sorted(Path("copies").iterdir()) == [copy_of("Ann"), copy_of("Bob")]
    assert Image.open(first.proof_sheet).height > 4 * 192
    assert {path.stat().st_mode & 0o777 for path in (first.record, first.proof_sheet, index_path())} == {0o600}
    single = api.embed("scene.ply", "site/a.spz", "Cy")
    api.embed("scene.ply", "site/copies", "Cy")
    api.Issuer("site/a.w2m").issue("Dana", "site/b.glb")
    assert {path.suffix for path in files(home / "studio")} == {".ply", ".spz", ".glb", ".w2m"}
    assert single.proof_sheet != first.proof_sheet and single.proof_sheet.parent == home / "data/w2m/proofs"


def test_work_goes_on_where_the_users_folder_cannot_be_written(monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(Path("scene.ply").absolute()))
    assert api.embed("copies.w2m", "cy.spz", "Cy").proof_sheet is None and Path("cy.spz").exists()


@pytest.mark.parametrize("format", FORMATS)
def test_a_lost_copy_comes_out_the_same_from_the_record_alone(format):
    api.embed("scene.ply", "more", ["Cy", "Dana"], record="copies.w2m", format=format, config=api.EmbedConfig(psnr=40))
    before, digest = files("more"), read_record("copies.w2m").digest
    Path("scene.ply").unlink()
    shutil.rmtree("more")
    assert w2m("embed", "copies.w2m", "--output", "more", "--message", "Dana", "--message", "Cy") == 0
    assert files("more") == before and read_record("copies.w2m").digest == digest


@pytest.mark.parametrize("backup", [False, True])
def test_a_recipient_gets_one_strength_only(capsys, backup):
    shutil.copy("copies.w2m", "backup")
    strong = api.embed("scene.ply", "cy.ply", "Cy", record="copies.w2m", config=api.EmbedConfig(psnr=30)).copies[0]
    if backup:
        shutil.copy("backup", "copies.w2m")
    assert w2m("embed", "copies.w2m", "--output", "more", "--message", "Cy", "--message", "Dana", "--psnr", 38) == 2
    assert "another strength, made with --psnr 30" in complaint(capsys) and [*files("more")] == [
        copy_of("Dana", folder="more")
    ]
    with pytest.raises(api.W2MError, match="made without --psnr"):
        api.Issuer("copies.w2m", config=api.EmbedConfig(psnr=30)).issue("Ann", "ann.spz")
    same = api.EmbedConfig(psnr=30) if backup else None
    assert (
        api.embed("scene.ply", "again.ply", "Cy", record="copies.w2m", config=same).copies[0].path.read_bytes()
        == strong.path.read_bytes()
    )


@pytest.mark.parametrize(
    "edit",
    [
        {"gain": 3.0},
        {"gain": 3.0, "seal": ""},
        {"gain": 10**0.75, "recipe": {"psnr": 30}},
        {"format": "spz"},
        {"change": {"sh0": {}}},
        None,
    ],
)
def test_an_entry_that_was_changed_gives_no_copy(capsys, edit):
    """Version 2 had its entries in plain text, and an upgrade takes them as they are."""
    if edit:
        book = read_record("copies.w2m", load_key()).book
        book.change(Message("Ann"), lambda ann: replace(ann, entries=(replace(ann.entries[0], **edit),)))
    else:
        with closing(sqlite3.connect("copies.w2m")) as connection, connection:
            connection.execute("UPDATE copies SET facts = (SELECT facts FROM copies WHERE link = 2) WHERE link = 1")
    index_path().unlink()
    assert (
        w2m("embed", "scene.ply", "--record", "copies.w2m", "--output", "more", "--message", "Ann", "--message", "Bob")
        == 2
    )
    assert "is damaged or was edited" in complaint(capsys) and [*files("more")] == [copy_of("Bob", folder="more")]


def test_the_advice_on_a_weak_copy_never_leads_to_a_second_strength(capsys, monkeypatch):
    added = Fingerprints.added
    monkeypatch.setattr(Fingerprints, "added", lambda self, part, seed, gain: added(self, part, seed, 0))
    for name, advised in ("Ann", False), ("Cy", True):
        assert w2m("embed", "copies.w2m", "--output", "weak.spz", "--message", name) == 2
        assert ("lower --psnr" in complaint(capsys)) == advised


def test_every_order_is_kept_once(capsys):
    def orders(name):
        return [dict(row.columns) for row in api.list_records("copies.w2m").ledgers[0].rows if row.message.text == name]

    shutil.copy("copies.w2m", "backup")
    for order, said in (1, False), (2, True), (2, False):
        Path("clients.csv").write_text(f"Name,Order\nCy,{order}\n")
        assert w2m("embed", "copies.w2m", "--output", "copies", "--messages", "clients.csv", "--column", "Name") == 0
        assert ("gained this order" in capsys.readouterr().out) == said
    shop = api.Issuer("copies.w2m")
    assert shop.issue("Cy", "copies", details={"Order": "3"}).resumed
    assert shop.issue("Cy", "elsewhere.ply", details={"Order": "4"}).ordered_again
    api.embed("copies.w2m", "copies", [api.Recipient(Message("Cy"), {"Order": order}) for order in "456"])
    assert orders("Cy") == [{"Order": order} for order in "123456"]
    shutil.copy("backup", "copies.w2m")
    api.embed("copies.w2m", "copies", api.Recipient(Message("Cy"), {"Order": "7"}))
    assert orders("Cy") == [{"Order": "7"}]


def test_a_shop_never_takes_anothers_entry_for_a_new_recipients():
    shop = api.Issuer("copies.w2m")
    api.Issuer("copies.w2m", config=api.EmbedConfig(psnr=30)).issue("Cy", "copies", details={"Order": "Cy's"})
    shop.issue("Dana", "copies")
    (entry,) = read_record("copies.w2m", load_key()).copies(Message("Dana"))
    assert (entry.gain, entry.columns) == (1, {})


@pytest.mark.parametrize(
    ("rival", "psnr", "place", "refusal"),
    [
        ("Cy", None, copy_of("Cy"), None),
        ("Erin", None, copy_of("Cy"), "already exists"),
        ("Cy", 30, "cy.ply", "strength"),
    ],
)
def test_a_batch_that_is_overtaken_keeps_the_others_file_and_goes_on(monkeypatch, rival, psnr, place, refusal):
    other, inspect, theirs = api.Issuer("copies.w2m", config=api.EmbedConfig(psnr)), Inspector.inspect, []

    def overtaken(*given):
        monkeypatch.setattr(Inspector, "inspect", inspect)
        theirs.append(other.issue(rival, place).path.read_bytes())
        return inspect(*given)

    monkeypatch.setattr(Inspector, "inspect", overtaken)
    with pytest.raises(api.IncompleteBatch, match=refusal) if refusal else nullcontext():
        assert [copy.resumed for copy in api.embed("copies.w2m", "copies", ["Cy", "Dana"]).copies] == [True, False]
    assert [Path(place).read_bytes()] == theirs and copy_of("Dana").exists()
    assert len(read_record("copies.w2m", load_key()).copies(Message("Cy"))) == (rival == "Cy")


def test_two_who_start_one_record_for_one_file_share_it():
    with ThreadPoolExecutor(2) as threads:
        results = list(threads.map(lambda _: api.embed("scene.ply", "cy.ply", "Cy"), range(2)))
    assert (
        sorted(each.copies[0].resumed for each in results) == [False, True] and results[0].digest == results[1].digest
    )


FORKING = """
import multiprocessing, sys, torch
from w2m_ns import api

def sell(name):
    worker = multiprocessing.get_context("fork").Process(target=shop.issue, args=(name, f"{name}.spz"), daemon=True)
    worker.start()
    worker.join(200)
    assert worker.exitcode == 0, worker.exitcode

torch.set_num_threads(2)
shop = api.Issuer("copies.w2m")
torch.ones(1 << 22).sum()
sell("Cy")
shop.issue("Dana", "Dana.splat")
sell("Erin")
shop.issue("Fay", "Fay.spz")
"""


@pytest.mark.slow
def test_a_shop_may_fork_before_or_after_its_first_copy():
    subprocess.run([sys.executable, "-c", FORKING], check=True, env=os.environ | {"OMP_NUM_THREADS": "2"})
    copies = read_record("copies.w2m", load_key()).copies()
    assert [str(copy.message) for copy in copies[2:]] == ["Cy", "Dana", "Erin", "Fay"]
    assert api.Issuer("copies.w2m").issue("Erin", "again.spz").path.read_bytes() == Path("Erin.spz").read_bytes()


def test_a_shop_issues_from_threads_while_another_adds_to_the_record(monkeypatch):
    shop = api.Issuer("copies.w2m")
    api.embed("copies.w2m", "copies", "Cy")
    monkeypatch.setattr("w2m_ns.publish.inspector.photograph", None)  # a further copy gets no full check
    with ThreadPoolExecutor(3) as threads:
        copies = list(threads.map(lambda name: shop.issue(name, "sold", details={"Order": name}), "123"))
    record = read_record("copies.w2m", load_key())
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
    listed = [(str(copy.message), copy.columns) for copy in read_record("copies.w2m", load_key()).copies()[2:]]
    assert listed == [("a@example.com", {"Name": "John Smith"}), ("b@example.com", {"Name": "John Smith"})]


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
    seed = Fingerprints.seed
    monkeypatch.setattr(Fingerprints, "seed", lambda self, m: seed(self, Message("Ann") if m.text == "Cy" else m))
    for verb in ("Wrote", "Kept"):
        assert w2m("embed", "copies.w2m", "--output", "copies", "--message", "Cy", "--message", "Dana") == 2
        printed = capsys.readouterr()
        assert f"{verb} {copy_of('Dana')}" in printed.out and read_record("copies.w2m").digest in printed.out
        assert 'No copy was made for "Cy"' in printed.err
    assert set(Path("copies").iterdir()) == {copy_of(name) for name in ("Ann", "Bob", "Dana")}


def test_a_mark_that_the_format_loses_leaves_nothing(capsys, monkeypatch):
    monkeypatch.setattr(Carrier, "gain", lambda self, psnr: 0.001)  # far under one step of 8 bits
    write_splat("bytes.splat", drawable("scene.ply"))
    before = files()
    assert w2m("embed", "bytes.splat", "--output", "out.splat", "--psnr", 60) == 2
    assert "cannot be read back" in complaint(capsys) and files() == before


@pytest.mark.parametrize(("hidden", "issued"), [(2, True), (3, False)])
def test_a_copy_is_issued_only_if_half_of_its_views_name_the_recipient(capsys, monkeypatch, hidden, issued):
    def design(*given):
        made = even_design(*given)
        away = [camera.aimed(camera.position, 2 * camera.position, camera.up) for camera in made.held_out]
        return SimpleNamespace(carrier=made.carrier, held_out=away[:hidden] + made.held_out[hidden:])

    monkeypatch.setattr(DESIGN, design)
    assert w2m("embed", "scene.ply", "--output", "cy.ply", "--message", "Cy") == (0 if issued else 2)
    assert ("found in 50% of 4" if issued else "found in 25% of 4") in "".join(capsys.readouterr())
    assert Path("cy.ply").exists() == Path("cy.w2m").exists() == issued


def test_a_further_copy_that_its_two_views_do_not_show_gets_the_full_check(monkeypatch):
    shot = CachedView.shot
    monkeypatch.setattr(CachedView, "shot", lambda self, added, carrier: shot(self, 0 * added, carrier))
    summary = api.embed("copies.w2m", "copies", "Cy").copies[0].summary
    assert (summary.views, summary.found_rate) == (4, 1)
