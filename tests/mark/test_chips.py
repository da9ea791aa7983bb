import hashlib

import numpy as np
import pytest
from scipy import stats

from w2m_ns.mark.chips import CHIPS, Codebook, _levels, chance, chip_seed, chips
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.key import Key


def test_a_recipients_chips_never_change():
    codeword = chips(chip_seed(Key(b"test"), b"salt", Message("Ann")))
    assert hashlib.sha256(codeword.astype("<f4").tobytes()).hexdigest()[:16] == "e9fb5a6a5f0ace55"


def test_each_level_is_just_under_its_slices_mean():
    edges = stats.norm.ppf(np.linspace(0, 1, 257))
    means = stats.truncnorm.mean(edges[:-1], edges[1:])
    shortfall = np.abs(means) - np.abs(_levels())
    assert (np.sign(means) == np.sign(_levels())).all() and shortfall.min() >= 0 and shortfall.max() < 1 / 4096


def test_a_text_and_literal_bits_that_read_alike_get_unrelated_chips():
    text, literal = (chips(chip_seed(Key(b"test"), b"", Message("01" * 16, kind))) for kind in (False, True))
    assert abs(text @ literal) / CHIPS**0.5 < 4


def test_innocent_scores_are_standard_normal_even_against_a_guilty_copy():
    book = Codebook([str(number).encode() for number in range(5000)])
    guilty, *innocent = book.scores(chips(b"0") + np.random.default_rng(0).standard_t(3, CHIPS))
    assert guilty > 30 and stats.kstest(innocent, "norm").pvalue > 0.01


@pytest.mark.parametrize("count", [1, 2, 5, 16, 64])
def test_the_bound_holds_where_the_evidence_rests_on_few_chips(count):
    """Against the exact law of a sum of chips, with each rounded up to a grid of 1/256."""
    steps = np.ceil(_levels() * 256).astype(int)
    law = one = np.bincount(steps - steps.min()) / 256
    for _ in range(count - 1):
        law = np.convolve(law, one)
    scores, tails = (np.arange(len(law)) + count * steps.min()) / 256 / count**0.5, law[::-1].cumsum()[::-1]
    assert all(tail <= chance(z) + 1e-12 * (z < 1) for z, tail in zip(scores[::7], tails[::7], strict=True))


@pytest.mark.parametrize("z", [3, 6, 12, 30])
def test_the_bound_costs_under_three_times_the_normal_tail(z):
    assert 1 < chance(z) / stats.norm.sf(z) < 3


def test_no_evidence_is_no_score_and_a_huge_score_is_not_impossible():
    for sums in (np.zeros(CHIPS), np.full(CHIPS, np.nan)):
        assert Codebook([b"a"]).scores(sums).tolist() == [0]
    assert chance(0) == chance(np.nan) == 1 and 0 < chance(90) < 1e-290
