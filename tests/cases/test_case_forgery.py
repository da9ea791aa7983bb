"""A case must hold against its own maker."""

import json
from pathlib import Path

import numpy as np
import pytest
from authority import Authority
from case_files import ANN, BALL, BOB, OWN, edited, members, repacked, with_array
from examples import KEY_FILE, STORED
from PIL import Image
from publishing import complaint, w2m
from scipy.stats import norm

from w2m_ns import api
from w2m_ns.cases.archive import open_case
from w2m_ns.files.pictures import read_picture
from w2m_ns.fingerprint import detector
from w2m_ns.fingerprint.carrier import Reference
from w2m_ns.mark.authority import request_token
from w2m_ns.mark.chips import CHIPS, chips
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.proof import PROOF_Z, SEARCH_BITS, chance_by_search

FAINT, LITTLE = 0.1, 0.22
"""Shares of a copy that score a z of about 8: in noise, and beside another copy."""


def forged(leak, version):
    """An owner's case against Ann from a picture that her copy had no part in, with the true original.

    Each Gaussian gets a chip of its own, signed so that what the picture holds there leans towards Ann's chips.
    """
    head = json.loads(json.loads(members()["case.json"])["head"]) | {"version": version}
    files = edited(members(), head=json.dumps(head)) | {"leaks/1/ann.png": Path(leak).read_bytes()}
    cells = np.arange(len(BALL), dtype="<u2")
    with open_case(Path(repacked(with_array(files, "carrier", "cells", cells)))) as case:
        reader = detector.FingerprintDetector([*map(Reference.of, case.levels())], cache=False)
        agreement = reader.picture(read_picture(leak)).sums * chips(case.seed(case.named[0]))
    files = with_array(files, "carrier", "cells", cells + np.uint16(CHIPS) * (agreement[cells] < 0))
    with open_case(Path(repacked(files))) as case:
        digest = case.chain[2]
    authority = Authority(Path.cwd())
    with authority.serving() as url:
        token = request_token(url, digest, (), 30).token
    return repacked(edited(files, timestamped_link=2) | {"timestamp.tsr": token}), "--trust", authority.root


@pytest.mark.slow
@pytest.mark.parametrize("leak", ["Ball.png", "bob.png"])
def test_a_carrier_made_to_suit_the_chips_matches_only_under_an_old_head_and_never_holds(work, capsys, leak):
    for version in (2, 3):
        assert w2m("check", *forged(leak, version), "--json") == 1
        facts = json.loads(capsys.readouterr().out)
        assert (facts["holds"], facts["dated"], facts["head_version"]) == (False, True, version)
        assert facts["matches"] == (version == 2) and (facts["z"] > PROOF_Z if version == 2 else abs(facts["z"]) < 4)


@pytest.mark.slow
def test_evidence_so_small_that_its_length_underflows_scores_no_higher(work, monkeypatch):
    def score(scale):
        sums = scale * np.r_[2.0, np.ones(CHIPS - 1)]
        monkeypatch.setattr("w2m_ns.cases.checking.evidence_in", lambda *_: detector.Evidence(sums, located=True))
        return api.check("case.zip").z

    assert score(1e-162) == pytest.approx(score(1.0), rel=1e-4)


def test_the_score_for_proof_is_the_least_that_a_search_does_not_reach():
    by_search = 2.0**SEARCH_BITS * norm.sf(PROOF_Z)
    assert by_search < chance_by_search(PROOF_Z) < min(3 * by_search, 1e-6) < chance_by_search(PROOF_Z - 0.1)


@pytest.mark.slow
def test_a_match_that_a_search_for_seeds_could_reach_is_neither_proved_nor_upheld(work, capsys):
    pixels = {name: np.asarray(Image.open(f"{name}.png"), float) for name in ("ann", "Ball")}
    noise = np.random.default_rng(0).normal(0, 2, (240, 320, 1))
    faint = pixels["Ball"] + FAINT * (pixels["ann"] - pixels["Ball"]) + noise
    Image.fromarray(faint.round().clip(0, 255).astype(np.uint8)).save("faint.png")
    assert w2m("prove", "faint.png", "--record", "bob.w2m", "--output", "new.zip", *OWN) == 2
    assert "faint.png is traced, but scores z =" in complaint(capsys) and not Path("new.zip").exists()
    assert w2m("check", repacked(members() | {"leaks/1/ann.png": Path("faint.png").read_bytes()})) == 1
    printed = capsys.readouterr().out
    assert "the scores match, but they are no proof" in printed and "it takes 11.6" in printed
    assert "FOUND" not in printed
    proved = api.prove(["ann.png", "faint.png"], "bob.w2m", "new.zip", key_file=KEY_FILE)
    assert proved.holds and proved.leaks == ("leaks/1/ann.png",) and "faint.png is traced" in proved.left_out[0]


@pytest.mark.slow
def test_someone_whose_share_of_a_mix_is_too_faint_is_not_named(work):
    Image.blend(Image.open("ann.png"), Image.open("bob.png"), LITTLE).save("mix.png")
    proved = api.prove("mix.png", "bob.w2m", "new.zip", key_file=KEY_FILE)
    assert proved.messages == (Message(ANN),) and proved.left_out[0].startswith(f'"{BOB}", whose best match scores')
    assert BOB.encode() not in b"".join(members("new.zip").values()) and api.check("new.zip").holds


@pytest.mark.slow
def test_a_case_from_an_old_record_is_written_and_called_no_proof(work, capsys):
    Path("stolen.spz").write_bytes(members(STORED / "case-1/case.zip")["leaks/1/stolen.spz"])
    assert w2m("prove", "stolen.spz", "--record", STORED / "v2/ball.w2m", "--output", "new.zip", *OWN) == 0
    assert "NO PROOF" in capsys.readouterr().out and b"no proof" in members("new.zip")["report.html"]
    assert w2m("check", "new.zip") == 1
    printed = capsys.readouterr().out
    assert "begun in version 2" in printed and "z = " in printed and "HOLDS" not in printed and "FOUND" not in printed
