import itertools

import numpy as np
import pytest
from scipy import optimize, stats

from w2m_ns.errors import W2MError
from w2m_ns.mark.codeword import Message, codebook, signs
from w2m_ns.mark.key import Key
from w2m_ns.mark.reading import Reading
from w2m_ns.mark.verdict import Candidates, judge, tail

KEY, SALT = Key(b"test"), b"salt"


def reading(trials):
    trials = np.atleast_2d(trials)
    return Reading(trials=trials[1:], logits=trials[0])


def verdict(trials, messages, listed=None, tries=1):
    return judge(reading(trials), Candidates(KEY, SALT, np.shape(trials)[-1], messages, listed), tries)


def literal(bits):
    return Message("".join(map(str, bits)), literal=True)


def test_the_tail_equals_counting_every_subset():
    rng = np.random.default_rng(0)
    subsets = np.array(list(itertools.product((0, 1), repeat=12)))
    for _ in range(50):
        weights = rng.integers(0, 40, 12)
        limit = int(rng.integers(0, weights.sum()))
        assert tail(weights, limit) == pytest.approx(np.mean(subsets @ weights <= limit), rel=1e-12)


@pytest.mark.parametrize("wrong", [0, 5, 30, 64])
def test_equal_weights_give_the_binomial_tail(wrong):
    logits = signs(KEY, SALT, Message("Ann"), 128) * np.where(np.arange(128) < wrong, -1, 1)
    result = verdict(logits, [Message("Ann")])
    assert result.p_value == pytest.approx(stats.binom.cdf(wrong, 128, 0.5), rel=1e-9)
    assert result.bit_accuracy == 1 - wrong / 128


def test_it_is_tighter_than_the_chernoff_bound():
    rng = np.random.default_rng(1)
    codeword = signs(KEY, SALT, Message("Ann"), 64)
    for _ in range(20):
        logits = codeword + rng.normal(size=64)

        def exponent(rate, logits=logits):
            return np.sum(np.logaddexp(rate * logits, -rate * logits) - np.log(2)) - rate * logits @ codeword

        bound = np.exp(optimize.minimize_scalar(exponent, bounds=(0, 50), method="bounded").fun)
        assert bound / 50 < verdict(logits, [Message("Ann")]).p_value < bound


@pytest.mark.parametrize("shape", ["heavy", "three trials"])
def test_p_values_are_valid_over_ten_thousand_codewords(shape):
    rng = np.random.default_rng(2)
    logits = rng.standard_cauchy(48) if shape == "heavy" else rng.normal(size=(3, 32))
    p_values = np.array([verdict(logits, [Message(f"{shape} {n}")]).p_value for n in range(10_000)])
    for level in (1e-4, 1e-3, 1e-2, 0.1, 0.5):
        assert (p_values <= level).sum() <= stats.binom.ppf(0.9999, 10_000, level)
    assert (p_values <= 0.1).mean() > 0.05  # valid, but not by being useless


def test_everything_tried_multiplies_the_p_value():
    messages = [Message(f"client {n}") for n in range(1000)]
    trials = np.random.default_rng(3).normal(size=(60, 48))
    trials[17] = signs(KEY, SALT, messages[421], 48)
    result = verdict(trials, messages, tries=5)
    assert (result.message, result.tries) == ("client 421", 300_000)
    assert result.p_value == pytest.approx(2 * 59 * 5000 * 2.0**-48)
    assert result.bit_accuracy == np.mean(np.sign(trials[0]) == trials[17]) < 0.8  # from the blind guess


@pytest.mark.parametrize("rows", [1, 2, 55])
def test_the_readings_share_one_error_rate_and_the_guess_has_half(rows):
    ann, shares = Message("Ann"), []
    for row in range(rows):
        trials = np.zeros((rows, 48))
        trials[row] = signs(KEY, SALT, ann, 48)
        shares.append(2.0**-48 / verdict(trials, [ann]).p_value)
    assert sum(shares) == pytest.approx(1) and shares[0] >= 0.5


@pytest.mark.parametrize("value", [0.0, np.nan, np.inf])
def test_an_empty_reading_is_no_evidence(value):
    result = verdict(np.full(48, value), [Message("Ann")])
    assert (result.p_value, result.found, result.message) == (1.0, False, None)


def test_sixteen_perfect_bits_are_not_found():
    result = verdict(signs(KEY, SALT, Message("Ann"), 16), [Message("Ann")])
    assert (result.bit_accuracy, result.p_value, result.found) == (1.0, 2.0**-16, False)


def test_similar_texts_get_unrelated_codewords():
    book = codebook(KEY, SALT, [Message(f"copy {n:04}") for n in range(200)], 128)
    overlaps = (book @ book.T)[np.triu_indices(200, 1)] / np.sqrt(128)
    assert abs(overlaps.mean()) < 0.05 and 0.95 < overlaps.std() < 1.05


def test_text_is_the_same_on_every_keyboard():
    assert Message("Zoe\u0308 \u00a0") == Message("Zo\u00eb") != Message("zo\u00eb")


@pytest.mark.parametrize(
    ("text", "is_literal"), [(" ", False), ("\udcff", False), ("x" * 10_001, False), ("012", True)]
)
def test_bad_messages_are_refused(text, is_literal):
    with pytest.raises(W2MError):
        Message(text, is_literal)


def test_literal_bits_are_masked_and_read_back():
    message = literal([0] * 47 + [1])
    codeword = signs(KEY, SALT, message, 48)
    assert abs(codeword.sum()) < 24
    assert verdict(codeword, [message]).message == message.text
    assert verdict(codeword, [Message("something else")]).bits == message.text
    with pytest.raises(W2MError, match="48 literal bits"):
        signs(KEY, SALT, message, 64)


@pytest.mark.parametrize("listed", [True, False])
def test_a_near_miss_literal_is_not_found(listed):
    real, near = literal([0] * 64), literal([1] + [0] * 63)
    assert not verdict(signs(KEY, SALT, real, 64), [near], [real] * listed).found


def test_one_misread_bit_does_not_turn_a_listed_literal_into_its_neighbour():
    real, near = literal([0] * 64), literal([1] + [0] * 63)
    misread = signs(KEY, SALT, near, 64)
    assert not verdict(misread, [near], [real]).found
    assert verdict(misread, [real]).found


@pytest.mark.parametrize("bits", [32, 48, 128])
def test_the_closest_allowed_literals_are_never_swapped(bits):
    real, other = literal([0] * bits), literal([1] * (bits // 4) + [0] * (bits - bits // 4))
    both, stale = Candidates(KEY, SALT, bits, [real, other]), Candidates(KEY, SALT, bits, [other])
    rng = np.random.default_rng(bits)
    noisy = [reading(both.signs[0] + noise * rng.normal(size=bits)) for noise in rng.uniform(0, 1.2, 300)]
    named = [judge(each, both).message for each in noisy]
    assert other.text not in named and named.count(real.text) > 150
    assert not any(judge(each, stale).found for each in noisy)
