"""A mark made by the first release, which every later one must verify. Never regenerate the files in stored/."""

from pathlib import Path

from w2m_ns.files.pictures import read_picture
from w2m_ns.mark.key import load_key
from w2m_ns.mark.record import read_record
from w2m_ns.verify import Verifier

STORED = Path(__file__).parent / "stored"


def test_a_version_1_mark_still_verifies():
    record = read_record(STORED / "v1.w2m")
    verifier = Verifier(record, load_key(STORED / "v1-test-key.txt"))
    verdict = verifier.picture(read_picture(STORED / "v1-marked.png"))
    assert record.digest == "21a57f3b6ce2b900d99f2266ffc5d6a1e48988f13b47f63de47b66803c215444"
    assert verdict.message == "Marked for good: é ✓"
    assert verdict.p_value < 1e-15 and verdict.bit_accuracy > 0.95
    assert not verifier.picture(read_picture(STORED / "v1-unmarked.png")).found
