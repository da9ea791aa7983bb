"""The keyed decoder's features, search and state."""

import numpy as np
import pytest
import torch
from readers import FEATURE_SET, decoder

from w2m_ns.blind import search
from w2m_ns.blind.decoders.descriptors import _Gradients, describe
from w2m_ns.blind.decoders.features import BANKS
from w2m_ns.blind.decoders.keyed import KeyedDecoder
from w2m_ns.blind.detector import BlindDetector
from w2m_ns.errors import W2MError
from w2m_ns.imaging.distortions import grey, jpeg
from w2m_ns.imaging.filters import blur
from w2m_ns.mark.key import Key


def picture(height, width, seed=0):
    rng = torch.Generator().manual_seed(seed)
    return 0.5 + blur(
        torch.randn(1, height, width, generator=rng) + 0.3 * torch.randn(3, height, width, generator=rng), 2
    )


@pytest.mark.parametrize(("shape", "cell"), [((70, 101), (16, 16)), ((48, 60), (8, 10)), ((33, 24), (8, 6))])
def test_the_kernel_matches_the_definition_and_its_gradient(shape, cell):
    image = picture(*shape).requires_grad_()
    got = FEATURE_SET.of_cells(image, *cell)[0]
    expected = torch.cat([bank.sums_in_torch(describe(image), *cell).flatten(2) for bank in FEATURE_SET.banks], 2)
    assert (got - expected).norm() < 1e-4 * expected.norm()
    weights = torch.randn(got.shape, generator=torch.Generator().manual_seed(1))
    ours, theirs = (torch.autograd.grad(sums, image, weights)[0] for sums in (got, expected))
    assert (ours - theirs).norm() < 1e-4 * theirs.norm()


def test_central_differences_have_the_right_gradient():
    assert torch.autograd.gradcheck(_Gradients.apply, torch.rand(2, 5, 6, dtype=torch.float64, requires_grad=True))


def test_mirroring_and_quarter_turns_change_nothing():
    image = picture(64, 96)
    expected = decoder().logits(image)
    for turned in (image.flip(2), image.rot90(1, (1, 2))):
        assert (decoder().logits(turned) - expected).norm() < 0.01 * expected.norm()


def test_a_flat_picture_reads_as_nothing_and_a_grey_one_keeps_its_luma_bank():
    assert np.abs(BlindDetector(decoder()).read(torch.full((3, 80, 80), 0.7)).trials).max() < 1e-6
    in_colour, in_grey = (FEATURE_SET.of_cells(x, 16, 16)[0] for x in (picture(64, 64), grey(picture(64, 64))))
    assert torch.allclose(in_grey[..., BANKS[0]], in_colour[..., BANKS[0]], atol=0.05)
    assert in_grey[..., BANKS[1]].norm() < 1e-3 * in_colour[..., BANKS[1]].norm()


@pytest.mark.parametrize("shape", [(1, 1), (2, 3000), (7, 9), (65, 33), (700, 300)])
def test_any_size_gives_the_same_trials(shape):
    reading = BlindDetector(decoder()).read(picture(*shape))
    assert reading.trials.shape == (2 * len(search.SCALES) * len(search.WINDOWS), 32)
    assert np.isfinite(reading.trials).all() and np.isfinite(reading.logits).all()


def test_state_needs_the_key_and_damage_is_named():
    state, image = decoder().state(), picture(64, 64)
    right, wrong = (KeyedDecoder.from_state(Key(secret), b"salt", state) for secret in (b"reader", b"other"))
    assert torch.equal(right.logits(image), decoder().logits(image))
    assert (wrong.logits(image) - right.logits(image)).norm() > 0.5 * right.logits(image).norm()
    for damage, words in [({"version": np.array(2)}, "Upgrade"), ({"projection": state["projection"][1:]}, "damaged")]:
        with pytest.raises(W2MError, match=words):
            KeyedDecoder.from_state(Key(b"reader"), b"salt", state | damage)


@pytest.mark.parametrize("seed", range(3))
def test_sharpening_gives_back_the_fine_colour_that_a_codec_took(seed):
    fine = picture(128, 128, seed) - blur(picture(128, 128, seed), 2)
    tint = 3 * (fine - grey(fine))
    worn = jpeg(grey(picture(128, 128, seed)) + tint, 60)
    sharpened = search.colour_sharpened(worn)
    before, after = (((frame - grey(frame)) * tint).sum() / tint.square().sum() for frame in (worn, sharpened))
    assert before < 0.7 and abs(after - 1) < 0.6 * (1 - before)
    assert torch.allclose(grey(sharpened), grey(worn), atol=1e-6)
