"""What the page of `w2m verify --report` says and shows."""

import hashlib
import json
import re
import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from case_files import ANN, BALL, BOB, CY, KEY, OWN, reported
from examples import KEY_FILE, STORED
from PIL import Image, ImageOps
from publishing import w2m

from w2m_ns import api
from w2m_ns.cameras import Camera
from w2m_ns.files.pictures import read_picture
from w2m_ns.files.splats import write_splat
from w2m_ns.files.video import write_video
from w2m_ns.fingerprint import detector
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.record import read_record
from w2m_ns.report import evidence
from w2m_ns.report.document import trace_document
from w2m_ns.report.exhibits import shades
from w2m_ns.report.odds import odds


@pytest.mark.parametrize(
    ("p_value", "words"),
    [
        (9.9e-10, "a billion"),
        (1e-9, "a hundred million"),
        (1e-6, "a hundred thousand"),
        (0.0, "a trillion"),
        (0.09, "ten"),
    ],
)
def test_odds_are_never_overstated(p_value, words):
    assert odds(p_value) == f"less than one chance in {words}" and "less" not in odds(0.1)


def test_the_map_is_coarse_and_shows_only_evidence_in_favour():
    camera = Camera(np.eye(4), 100, 100, 100, 50, 200, 100)
    cells = shades(camera, np.array([[-0.9, -0.4, 1], [0.9, 0.4, 1], [0.1, 0, 1]]), np.array([5.0, 1.0, -9.0]))
    assert cells.shape == (5, 10) and (cells[0, 0], cells[4, 9], cells.sum()) == (3, 1, 4)


@pytest.mark.slow
def test_the_report_leads_with_the_finding_and_draws_the_named_copy(work):
    ImageOps.mirror(Image.open("ann.png")).save("leak.png")
    lead, page, (leak, copy, _) = reported("leak.png", "Ball.png")
    assert lead.startswith(f"leak.png comes from the copy of “Ball” made for “{ANN}”: there is less than one chance in")
    assert "bob" not in page.lower() and CY not in page and "secret" not in page and "bits" not in page
    assert (
        "2 others" in page and "No trusted date" in page and read_record("bob.w2m", KEY).copies()[1].date[:10] in page
    )
    grey = cache(lambda name: np.asarray(ImageOps.mirror(Image.open(f"{name}.png")).convert("L"), float))
    for picture in (leak, copy):  # Ann's mark is there in full, and Bob's is not.
        marks = np.stack([(grey(name) - grey("Ball")).ravel() for name in ("ann", "bob")], 1)
        shares = np.linalg.lstsq(marks, (np.asarray(picture.convert("L"), float) - grey("Ball")).ravel(), rcond=None)[0]
        assert shares == pytest.approx([1, 0], abs=0.25)


@pytest.mark.slow
def test_the_report_serves_files_videos_mixes_and_the_bare_scene(work):
    lead, page, pictures = reported("Ball.png")
    assert "No mark of “Ball” could be read" in lead and "located in" in page and not pictures and ANN not in page
    frames = [Image.open(name) for name in ("ann.png", "Ball.png")]
    frames[0].save("clip.png", save_all=True, append_images=frames[1:])
    lead, page, pictures = reported("clip.png", "cy.ply")
    assert lead.startswith("2 inputs come from the copies of “Ball” made for") and len(pictures) == 6
    shown = np.asarray(pictures[0 if page.index("A frame of") < page.index("leaked file") else 3], float)
    assert "A frame of the leak, frame 1<" in page and "the delivered copy, byte for byte" in page
    assert np.abs(shown - frames[0]).mean() < np.abs(shown - frames[1]).mean()
    assert f"made for “{ANN}” and “{BOB}”" in reported("mix.png")[0]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg program")
def test_the_report_shows_every_leak_with_the_owners_statements(work, monkeypatch):
    frame = read_picture("ann.png")
    write_video("stream.mp4", [0 * frame] * 45 + [frame] + [0 * frame] * 2, crf=10)
    monkeypatch.setattr(evidence, "COMPARED", 1)
    where = [word for place in ("<a>", "b", "c") for word in ("--found-at", f"https://example.org/{place}")]
    stated = *where, "--found-on", "2020-03-01", "--found-by", "Rights desk", "--show-column", "fee"
    _, page, pictures = reported("ann.ply", "stream.mp4", "ann.png", *stated, "--trust", "root.pem")
    leaks = dict(re.findall(r"<h3>Leak \d: (.*?)</h3>(.*?)</section>", page, re.DOTALL))
    label = ' <span class="stated">owner\'s statement'
    for name, place, figures in ("ann.ply", "&lt;a&gt;", 3), ("stream.mp4", "b", 3), ("ann.png", "c", 1):
        assert all(fact + label in leaks[name] for fact in (f"example.org/{place}", "2020-03-01", "Rights desk"))
        assert leaks[name].count("<img") == figures and "before the timestamp" in leaks[name]
    assert len(pictures) == 7 and "at 00:00:01.50 (frame 46)" in leaks["stream.mp4"]
    delivered = hashlib.sha256(Path("ann.ply").read_bytes()).hexdigest() + "</code>"
    assert all(fact + label in page for fact in ("PO-17", "One &lt;film&gt;", "secret-fee", delivered))
    assert page.count("<dt>Evidence map") == page.count("<dt>p-value") == 1


@pytest.mark.slow
def test_a_pile_gives_a_short_report_whose_odds_pay_for_it(work):
    trace = api.verify(["ann.png", "Ball.png"], "bob.w2m", key_file=KEY_FILE)
    found, other = trace.findings
    barely = replace(found, verdict=replace(found.verdict, p_value=5e-7))
    evidence.write_evidence(Path("pile.html"), replace(trace, findings=(*[other] * 4999, barely)))
    page = Path("pile.html").read_text()
    assert "less than one chance in a hundred that" in page and "4,800 more inputs" in page and len(page) < 300_000


@pytest.mark.slow
def test_a_finding_by_the_blind_mark_alone_is_reported_but_not_proved(work, monkeypatch):
    monkeypatch.setattr(detector.FingerprintDetector, "picture", lambda *args: detector.Evidence())
    shutil.copy(STORED / "v2/ball.w2m", "bob.w2m")
    lead, page, pictures = reported(STORED / "v2/bob.png")
    assert (
        "made for “Bob”" in lead and len(pictures) == 1 and "only with the owner's key" in page and "<svg" not in page
    )
    with pytest.raises(api.W2MError, match="blind mark alone"):
        api.prove(STORED / "v2/bob.png", "bob.w2m", "new.zip", key_file=KEY_FILE)


@pytest.mark.slow
def test_findings_tell_of_erasure_and_revocation_and_an_erased_colluder_stops_no_case(work, capsys):
    api.forget("bob.w2m", BOB, key_file=KEY_FILE)
    api.revoke("bob.w2m", ANN, key_file=KEY_FILE)
    record = read_record("bob.w2m", KEY)
    erased, revoked = record.messages[0], record.client(Message(ANN)).revoked
    lead, page, _ = reported("mix.png")
    printed = capsys.readouterr().out
    assert f"also recipient 1, erased on {erased.date[:10]}" in printed and f"revoked since {revoked[:10]}" in printed
    assert f"“{ANN}” and recipient 1, erased" in lead and f"Revoked since {revoked[:10]}" in page
    assert "bob" not in page.lower()
    w2m("verify", "mix.png", "--record", "bob.w2m", *OWN, "--json")
    ann, bob = json.loads(capsys.readouterr().out)["results"][0]["messages"]
    assert (ann["revoked"], bob["erased"]) == (revoked, erased.date) and "erased" not in ann and "revoked" not in bob
    for leak, names in ("bob.ply", None), ("mix.png", BOB):
        with pytest.raises(api.W2MError, match="cannot name someone who was erased"):
            api.prove(leak, "bob.w2m", "new.zip", names, key_file=KEY_FILE)
    assert api.prove("mix.png", "bob.w2m", "new.zip", key_file=KEY_FILE).messages == (Message(ANN),)
    assert api.check("new.zip").holds


@pytest.mark.slow
def test_a_finding_names_the_version_wherever_there_are_several(work, capsys, monkeypatch):
    monkeypatch.setattr("w2m_ns.publish.provenance.refuse_own_copy", lambda *args: None)  # a slow search
    write_splat("New.ply", replace(BALL, sh0=0.8 * BALL.sh0))
    assert w2m("embed", "New.ply", "--output", "second", "--revises", "bob.w2m", *OWN) == 0
    capsys.readouterr()
    for leak, version in ("ann.ply", 1), (next(Path("second").glob("*.ply")), 2):
        w2m("verify", leak, "--record", ".", *OWN, "--report", "report.html")
        assert f'asset "Ball", version {version} in' in capsys.readouterr().out
        assert f"“Ball” (version {version}) made for" in Path("report.html").read_text()
    assert trace_document(api.verify(leak, "second.w2m", key_file=KEY_FILE))["results"][0]["revision"] == 2
