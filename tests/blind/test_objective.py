"""The hand-written gradient, against autograd through a plain renderer and the objective as the docs state it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from readers import decoder
from scenes import orbit, textured_ball
from torch.nn.functional import avg_pool2d, softplus

from benchmarks.plain_renderer import render_plainly
from w2m_ns.blind import tuning
from w2m_ns.blind.augmentation import Distortion
from w2m_ns.blind.colour import ColourDifference
from w2m_ns.blind.config import LoopConfig
from w2m_ns.blind.objective import OPPONENT, Episode, Weights
from w2m_ns.blind.variants import OffsetPenalised
from w2m_ns.blind.visibility import Visibility, pooled
from w2m_ns.gaussians import SH_C0
from w2m_ns.imaging.filters import blur
from w2m_ns.imaging.metrics import ciede2000

BALL = textured_ball(400)
BALL.sh0[:20, 0] = -2  # Negative colours, which are cut to zero and have no gradient.
WEIGHTS = Weights(torch.linspace(-2, 2, 32), robustness=0.7, visibility=300.0, relaxation=2.0, colour=0.004)


def stated(episode, change, weights, config, q_after_blur):
    """The loss and its gradient. The metric's masking weights and the decoder are shared; no gradient code is."""

    def drawn(scene):
        return avg_pool2d(render_plainly(scene, episode.camera), episode.camera.width // episode.size[1])

    scene, change = episode.scene, change.clone().requires_grad_()
    moved = replace(scene, sh0=scene.sh0 + change[:, :3] @ torch.tensor(OPPONENT) / SH_C0)
    penalty = weights.visibility * change.square().mean() if config.policy == "sh-offset" else 0
    before, after = drawn(scene), drawn(moved)
    clean, picture = (layers[:3] + layers[3] * episode.background for layers in (before, after))
    covered, error, metric = 3 * (1 - before[3]).sum(), picture - clean, Visibility(clean, weights.relaxation)

    margins = weights.targets.sign() * episode.decoder.logits(episode.distortion.on_picture(picture.clamp(0, 1)))
    in_colour, in_grey = (weights.targets.abs() * softplus(-0.6 * margins) / 0.6).mean(1)
    cross_entropy = in_colour + 0.5 * (covered / picture.numel()) ** 2 * in_grey

    parts = torch.einsum("ij,jhw->ihw", metric.to_axes, error)
    tint = blur(parts[1:], 1.0)
    weighted_tint = blur(metric.tint * tint - metric.along * metric.hue * (tint * metric.hue).sum(0), 1.0)
    cost = 0.5 * error.square().sum(0) + 3 * (metric.grey * parts[0] ** 2 + (parts[1:] * weighted_tint).sum(0))
    q = 1 - tuning.PEAK_SHARE + tuning.PEAK_SHARE * pooled(cost.detach())[1].clamp(max=4)
    visible, difference = (q * cost).sum(), ColourDifference(clean)
    squares = difference.measure(picture - clean)[0]
    tail = squares.detach()[before[3] < 0.5].sort(descending=True).values[(before[3] < 0.5).sum() // 100]
    r = weights.colour * (0.1 + (squares.detach() / tail).clamp(max=4))
    if q_after_blur:  # The same value, with q on the gradient of the unweighted sum.
        error.register_hook(lambda gradient: q * gradient)
        visible = visible.detach() + (cost.sum() - cost.sum().detach())

    grey = replace(scene, sh0=torch.zeros_like(scene.sh0, requires_grad=True))
    density = metric.max_cost() * q.clamp(min=1) + r * difference.max_cost() + 4
    exposure = torch.autograd.grad(drawn(grey)[0], grey.sh0, density)[0][:, 0] / SH_C0 / covered
    own = 0.008 * (exposure * change.square().sum(1)).sum()
    loss = (
        weights.robustness * cross_entropy
        + weights.visibility * ((visible + (r * squares).sum()) / covered + own)
        + penalty
    )
    return loss.item(), torch.autograd.grad(loss, change)[0]


def differences(weights=WEIGHTS, kind="none", fine=False, q_after_blur=True, **options):
    """The relative errors of the hand-written loss and gradient."""
    config = LoopConfig(**options)
    episode = (OffsetPenalised if options else Episode)(
        BALL, orbit(1, size=48)[0], fine, decoder(48), np.random.default_rng(1)
    )
    episode.distortion = Distortion(kind, 0.5, 0)
    change = 0.01 * torch.randn(len(BALL), 3, generator=torch.Generator().manual_seed(0))
    at = episode.evaluate(change, weights)
    loss, gradient = stated(episode, change, weights, config, q_after_blur)
    assert at.replay(change).item() == pytest.approx(at.view_loss.item(), rel=1e-4)
    return abs(float(at.view_loss + at.own_loss) / loss - 1), float((at.gradient - gradient).norm() / gradient.norm())


@pytest.mark.parametrize("only", [{"robustness": 0.0}, {"visibility": 0.0}, {"colour": 0.0}, {}], ids=str)
@pytest.mark.parametrize("options", [{}, {"kind": "rotation"}, {"policy": "sh-offset"}], ids=str)
def test_the_loss_and_its_gradient_equal_autograd_in_value(only, options):
    assert max(differences(replace(WEIGHTS, **only), **options)) < 2e-4


@pytest.mark.parametrize("seed", range(3))
def test_the_quadratic_form_is_ciede2000(seed):
    rng = torch.Generator().manual_seed(seed)
    clean = 0.01 + 0.98 * torch.rand(3, 40, 40, generator=rng)
    clean[:, :10] = clean[0, :10] + 0.005 * torch.randn(3, 10, 40, generator=rng).clamp(-1, 1)  # nearly grey
    for size, tolerance in (1e-3, 0.03), (1e-2, 0.2):
        error = size * torch.randn(3, 40, 40, generator=rng)
        ratio = ColourDifference(clean).measure(error)[0].sqrt() / ciede2000(clean.double(), (clean + error).double())
        assert (ratio - 1).abs().quantile(0.99) < tolerance and ratio.median() == pytest.approx(1, abs=0.01)


def test_with_an_even_q_it_is_the_plain_gradient(monkeypatch):
    monkeypatch.setattr(tuning, "PEAK_SHARE", 0.0)
    assert max(differences(replace(WEIGHTS, robustness=0.0), q_after_blur=False)) < 2e-4


def test_the_own_share_is_large_enough_for_these_tests_to_see(monkeypatch):
    monkeypatch.setattr(tuning, "OWN_SHARE", 0.0)
    assert min(differences(replace(WEIGHTS, robustness=0.0))) > 0.01


@pytest.mark.parametrize("shortcut", [{"q_after_blur": False}, {"fine": True}], ids=str)
@pytest.mark.parametrize("only", [{"robustness": 0.0}, {"visibility": 0.0}], ids=str)
def test_the_two_shortcuts_stay_near_the_gradient(shortcut, only):
    assert max(differences(replace(WEIGHTS, **only), **shortcut)) < 0.03
