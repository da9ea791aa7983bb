"""Marks made by earlier releases, which every later one must verify. Never regenerate the files in stored/."""

import shutil
from pathlib import Path

import pytest

from w2m_ns import api
from w2m_ns.files.pictures import read_picture
from w2m_ns.mark.key import load_key
from w2m_ns.mark.record import read_record
from w2m_ns.verify import Verifier

STORED = Path(__file__).parent / "stored"
KEY = STORED / "v1-test-key.txt"
SPZ_DIGEST = "063fb5c05b92de6f47f4a8599474f9ab6f6b0515b16c1f59538e4b6949ee17fa"


def test_a_version_1_mark_still_verifies():
    record = read_record(STORED / "v1.w2m")
    verifier = Verifier(record, load_key(KEY))
    verdict = verifier.picture(read_picture(STORED / "v1-marked.png"))
    assert record.digest == "21a57f3b6ce2b900d99f2266ffc5d6a1e48988f13b47f63de47b66803c215444"
    assert verdict.message == "Marked for good: é ✓"
    assert verdict.p_value < 1e-15 and verdict.bit_accuracy > 0.95
    assert not verifier.picture(read_picture(STORED / "v1-unmarked.png")).found


@pytest.mark.slow
def test_a_version_1_record_of_an_spz_verifies_and_gains_recipients(tmp_path):
    folder = shutil.copytree(STORED / "v1-spz", tmp_path / "spz")
    original, ann, record, bob = (folder / name for name in ("original.spz", "copy.spz", "copy.w2m", "bob.spz"))
    assert read_record(record).digest == SPZ_DIGEST
    with pytest.raises(api.W2MError, match='issued to "Ann"'):
        api.embed(ann, folder / "erin.spz", "Erin", key_file=KEY)
    api.embed(original, bob, "Bob", record=record, key_file=KEY, config=api.EmbedConfig(steps=120, psnr=30))
    assert read_record(record).version == 1 and read_record(record).digests[1] == SPZ_DIGEST
    findings = api.verify([ann, bob, original], record, key_file=KEY).findings
    assert [finding.message for finding in findings] == ["Ann", "Bob", None]
