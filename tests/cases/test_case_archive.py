"""Case files that are hostile, damaged, or from an earlier release."""

import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from case_files import BOB, KEY, edited, members, repacked, with_array, with_head, with_recipient
from examples import STORED
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from publishing import complaint, w2m

from w2m_ns import api
from w2m_ns.cases.archive import open_case
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.proof import PROOF_Z
from w2m_ns.mark.record import read_record
from w2m_ns.mark.record.chain import first_digest, next_digest

HOSTILE = {
    "climbing": (lambda f: f | {"leaks/1/../../../x.png": b""}, "no part of a case"),
    "1,500 deep": (lambda f: f | {"leaks/1/" + "a/" * 1500 + "x.png": b""}, "no part of a case"),
    "absolute": (lambda f: f | {"/x.png": b""}, "no part of a case"),
    "backslash": (lambda f: f | {"leaks/1/..\\x.png": b""}, "no part of a case"),
    "twice": (lambda f: [("leaks/1/ann.png", b"decoy"), *f.items()], "same name"),
    "twice but for case": (lambda f: f | {"leaks/1/ANN.png": b"decoy"}, "same name"),
    "stowaway": (lambda f: f | {"leaks/1/other.png": b""}, "exactly one"),
    "nested": (
        lambda f: (
            {n.replace("ann.png", "a.zip"): c for n, c in f.items()} | {"leaks/1/a.zip": Path("case.zip").read_bytes()}
        ),
        "inside another",
    ),
    "bomb": (lambda f: f | {"report.html": bytes(80 << 20)}, "past the limits"),
    "no leak": (lambda f: {n: c for n, c in f.items() if "leaks/" not in n}, "leak is missing"),
    "newer": (lambda f: edited(f, version=3), "newer W2M"),
    "renamed": (lambda f: with_recipient(f, message=BOB), "not the one in its chain"),
    "reseeded": (lambda f: with_recipient(f, seed="00" * 32), "not the one in its chain"),
    "other leaves": (lambda f: f | {"leaves.bin": bytes(32) + f["leaves.bin"][32:]}, "another digest"),
    "other head": (lambda f: with_head(f, lambda parts: parts[0].update(level=1)), "another digest"),
    "token": (lambda f: f | {"timestamp.tsr": f["timestamp.tsr"][:-1] + bytes([f["timestamp.tsr"][-1] ^ 1])}, "token"),
    "array": (lambda f: {n: c[::-1] if "arrays/" in n else c for n, c in f.items()}, "commits to"),
    "shape": (lambda f: with_head(f, lambda p: p[0]["gaussians"]["sh0"].update(shape=[3, 5000])), "wrong shapes"),
    "repeated": (lambda f: with_head(f, lambda parts: parts.extend(parts * 2000)), "past the limits"),
    "cells": (lambda f: with_array(f, "carrier", "cells", np.full(5000, 60_000, "<u2")), "impossible"),
    "nan": (lambda f: with_array(f, "gaussians", "means", np.full(15_000, np.nan, "<f4")), "impossible"),
    "deep": (lambda f: f | {"case.json": b"[" * 100_000}, "damaged"),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", HOSTILE)
def test_a_hostile_case_gets_one_line(work, capsys, kind):
    change, cause = HOSTILE[kind]
    assert w2m("check", repacked(change(members()), zipfile.ZIP_DEFLATED)) == 2 and cause in complaint(capsys)


JSON = st.recursive(st.none() | st.integers() | st.text(max_size=3), lambda inner: st.lists(inner, max_size=2))


@settings(derandomize=True, deadline=None, max_examples=120, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_damage_gives_one_error_or_changes_nothing_that_counts(tmp_path, monkeypatch, data):
    def contents(path):
        with open_case(Path(path)) as case:
            tensors = [torch.cat([part.gaussians.sh0 for part in level]).tolist() for level in case.levels()]
            return tensors, case.chain[0], [(each.message, each.seed) for each in case.named]

    monkeypatch.chdir(tmp_path)
    source = STORED / "case-1/case.zip"
    content, files = bytearray(source.read_bytes()), members(source)
    if data.draw(st.booleans()):
        repacked(edited(files, **{data.draw(st.sampled_from([*json.loads(files["case.json"])])): data.draw(JSON)}))
    else:
        content[data.draw(st.integers(-1500, 100))] ^= data.draw(st.integers(1, 255))
        Path("edited.zip").write_bytes(content)
    try:
        assert contents("edited.zip") == contents(source)
    except api.W2MError as error:
        assert "edited.zip" in str(error)


@pytest.mark.slow
def test_a_stored_version_1_case_gets_its_scores_and_its_chain_is_the_stored_records():
    result = api.check(STORED / "case-1/case.zip", trust=[STORED / "case-1/authority.pem"])
    record = read_record(STORED / "v2/ball.w2m", KEY)
    assert result.matches and result.dated and (*result.p_values,) == record.messages[:1]
    assert not result.holds and result.head_version == 2 and result.z > PROOF_Z
    files = members(STORED / "case-1/case.zip")
    digest = first_digest(json.loads(files["case.json"])["head"])
    for leaf in re.findall(b".{32}", files["leaves.bin"], re.DOTALL):
        digest = next_digest(digest, leaf)
    assert digest == result.digest == record.digest


def test_a_stored_version_2_case_holds():
    result = api.check(STORED / "case-2/case.zip", trust=[STORED / "case-2/authority.pem"])
    assert result.holds and result.dated and (*result.p_values,) == (Message("Ann"),)
    assert (result.head_version, result.links) == (3, 2)
    assert result.digest == "ca979f47b11b41f33a0e4dddd2142d66c2648c4e77145143e4bd997911a6ddda"
