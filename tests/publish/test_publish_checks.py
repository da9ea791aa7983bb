"""A copy is read back before it is issued."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from publishing import DESIGN, complaint, copy_of, drawable, even_design, files, w2m
from skimage.color import deltaE_ciede2000, rgb2lab

from w2m_ns import api
from w2m_ns.files.splats import write_splat
from w2m_ns.fingerprint.carrier import Carrier
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.record import read_record
from w2m_ns.publish.check import CachedView
from w2m_ns.publish.fingerprints import Fingerprints
from w2m_ns.render import render

pytestmark = pytest.mark.usefixtures("first")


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


def test_the_advice_on_a_weak_copy_never_leads_to_a_second_strength(capsys, monkeypatch):
    added = Fingerprints.added
    monkeypatch.setattr(Fingerprints, "added", lambda self, part, seed, gain: added(self, part, seed, 0))
    for name, advised in ("Ann", False), ("Cy", True):
        assert w2m("embed", "copies.w2m", "--output", "weak.spz", "--message", name) == 2
        assert ("lower --psnr" in complaint(capsys)) == advised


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
