import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import optimize, stats

from w2m_ns.errors import W2MError
from w2m_ns.mark.codeword import Message, codebook, signs
from w2m_ns.mark.key import Key
from w2m_ns.mark.reading import Reading
from w2m_ns.mark.verdict import Candidates, _whole_weights, accuracies, blind_chances, decide, tail, with_bits

KEY, SALT = Key(b"test"), b"salt"
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)


def judge(reading, candidates, tries=1):
    chances = tries * blind_chances(reading, candidates)
    verdict = decide(candidates.messages, chances, accuracies(reading, candidates), tries * (1 + len(reading.trials)))
    return with_bits(verdict, reading, candidates)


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


@seeded
@given(arrays(float, 12, elements=st.floats(-1e6, 1e6)), st.floats(1e-3, 1))
def test_no_logits_give_small_p_values_to_more_codewords_than_they_should(logits, level):
    """Counted over all 4,096 codewords."""
    candidates = Candidates(KEY, SALT, 12, [Message("any")])
    every = np.array(list(itertools.product((-1, 1), repeat=12)), np.float32)
    ranked = every[np.argsort(-every @ _whole_weights(logits), kind="stable")]
    rank = min(int(level * 4096), 4095)
    candidates.signs = ranked[rank : rank + 1]
    assert judge(reading(logits), candidates).p_value >= (rank + 1) / 4096


@seeded
@given(arrays(float, (3, 64), elements=st.floats()), st.permutations(range(6)))
def test_any_floats_give_a_verdict_that_ignores_the_order_of_the_list(trials, order):
    messages = [Message(f"client {n}") for n in range(6)]
    first, second = verdict(trials, messages), verdict(trials, [messages[n] for n in order])
    assert 0 < first.p_value == second.p_value <= 1 and not first.found


@seeded
@given(st.lists(st.floats(0.7, 1), min_size=1, max_size=3), st.integers(0, 2**32))
def test_all_who_were_mixed_are_named_best_first_with_the_p_value_they_would_get_alone(shares, seed):
    rng = np.random.default_rng(seed)
    messages = [Message(f"{seed} {n}") for n in range(200)]
    logits = shares @ codebook(KEY, SALT, messages[: len(shares)], 128) + 0.1 * rng.normal(size=128)
    result = verdict(logits, messages)
    alone = {message: 200 * verdict(logits, [message]).p_value for message in messages[: len(shares)]}
    passing = sorted(p for p in alone.values() if p <= 1e-6)
    assert [match.p_value for match in result.matches] == pytest.approx(passing, rel=1e-9, abs=0)
    assert all(match.message in alone for match in result.matches)
    assert len(shares) == 3 or len(passing) == len(shares)


@settings(seeded, max_examples=300)
@given(
    bits=st.sampled_from([48, 64, 128]),
    members=st.integers(2, 8),
    flipped=st.floats(0.25, 0.42),
    bystanders=st.integers(0, 12),
    noise=st.floats(0, 0.5),
    narrowed=st.booleans(),
    seed=st.integers(0, 2**32),
)
def test_no_mix_of_other_literals_names_an_innocent_one(bits, members, flipped, bystanders, noise, narrowed, seed):
    """The members' literals surround the innocent's, and differ from it in places as distinct as can be."""
    rng = np.random.default_rng(seed)
    width = int(flipped * bits)
    rows = [np.roll(np.arange(bits) < width, member * width).astype(int) for member in range(members)]
    innocent, coalition = literal([0] * bits), [*map(literal, rows)]
    listed = [innocent, *coalition, *map(literal, rng.integers(0, 2, (bystanders, bits)))]
    mix = rng.dirichlet(np.full(members, 30)) @ codebook(KEY, SALT, coalition, bits)
    logits = mix * rng.uniform(0.7, 1.3, bits) + noise * rng.normal(size=(3, bits))
    assert not verdict(logits, [innocent] if narrowed else listed, listed).names(innocent)


@pytest.mark.parametrize("bits", [64, 128])
@pytest.mark.parametrize("bystanders", [0, 100])
@pytest.mark.parametrize("merge", [np.mean, np.median])
def test_three_blocks_do_not_frame_the_zeros(bits, bystanders, merge):
    zeros, coalition = literal([0] * bits), [literal((np.arange(bits) * 4 // bits == n) * 1) for n in range(3)]
    listed = [zeros, *coalition, *map(literal, np.random.default_rng(0).integers(0, 2, (bystanders, bits)))]
    logits = merge(codebook(KEY, SALT, coalition, bits), 0)
    assert verdict(logits, [zeros]).found  # If nothing is known of the others.
    assert not verdict(logits, listed).names(zeros) and not verdict(logits, [zeros], listed).found


@pytest.mark.parametrize("count", [2, 10, 33, 34, 100])
def test_copies_of_unrelated_literals_are_found(count):
    rng = np.random.default_rng(count)
    candidates = Candidates(KEY, SALT, 64, [*map(literal, rng.integers(0, 2, (count, 64)))])
    for message, codeword in zip(candidates.messages, candidates.signs, strict=True):
        result = judge(reading(codeword + 0.4 * rng.normal(size=64)), candidates)
        assert [match.message for match in result.matches] == [message]
