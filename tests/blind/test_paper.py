"""The paper's algorithm, against its equations worked through a plain renderer."""

import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from readers import decoder
from scenes import orbit, textured_ball
from skimage.metrics import structural_similarity

from benchmarks.plain_renderer import render_plainly
from w2m_ns.blind import paper
from w2m_ns.blind.augmentation import Distortion
from w2m_ns.blind.paper import PaperConfig, PaperEmbedder
from w2m_ns.scene.frozen import FrozenScaffold
from w2m_ns.scene.scaffold import Scaffold, new_anchors

SIGNS = np.random.default_rng(0).choice([-1.0, 1.0], 32)


def embedder(**settings):
    ball, rng = textured_ball(300), torch.Generator().manual_seed(0)
    scaffold = Scaffold(new_anchors(ball.means, torch.full((300,), 0.1), ball, 2, rng), 1, rng)
    scaffold.harmonics_head.data.normal_(std=0.2, generator=rng)
    mild = replace(decoder(48), projection=0.02 * decoder(48).projection)  # logits of about 1, as after calibration
    return PaperEmbedder(
        FrozenScaffold.of(scaffold), orbit(4, size=48), mild, SIGNS, PaperConfig(**{"rate": 0.5} | settings)
    )


@pytest.fixture
def one_view(monkeypatch):
    """Every step has the same camera, a grey background and no distortion."""
    camera = orbit(1, size=48)[0]
    monkeypatch.setattr(paper.ViewSampler, "draw", lambda *_: camera)
    monkeypatch.setattr(paper, "backdrop", lambda *_: 0.5)
    monkeypatch.setattr(Distortion, "draw", lambda *_: Distortion("none", 0, 0))
    return camera


def stated_loss(loop, features, camera):
    def drawn(scene):
        layers = render_plainly(scene, camera)
        return layers[:3] + 0.5 * layers[3]

    scene = loop.field(features)
    picture, clean = drawn(scene), drawn(loop.clean)
    chances = loop.decoder.logits(picture.clamp(0, 1))[0].sigmoid()
    bce = -torch.where(torch.from_numpy(SIGNS > 0), chances, 1 - chances).log().mean()
    options = {"channel_axis": 0, "data_range": 1, "gaussian_weights": True, "use_sample_covariance": False}
    _, similarity = structural_similarity(picture.detach().numpy(), clean.numpy(), full=True, **options)
    invisibility = (picture - clean).abs().mean() + 1 - similarity.mean()
    volume = (scene.log_scales.exp() / loop.unit).prod(1).mean()
    return bce + loop.config.invisibility * invisibility + loop.config.scale * volume


def test_the_reward_is_the_negative_loss_after_the_step(one_view):
    loop = embedder(scale=1e3, rate=0.2)
    for _ in range(3):
        before, stats = loop.features, loop.step()
        assert float(stats.loss) == pytest.approx(float(stated_loss(loop, before, one_view)), rel=1e-3)
        assert float(stats.reward) == pytest.approx(-float(stated_loss(loop, loop.features, one_view)), rel=1e-3)
        assert abs(stats.loss + stats.reward) > 0.01 * stats.loss


@pytest.mark.parametrize("constant", [0.3, None])
def test_every_feature_takes_a_plain_step_times_its_anchors_weight(one_view, constant):
    loop = embedder(invisibility=0, scale=1e4, rate=2.0, constant=constant)
    heads = {name: value.clone() for name, value in loop.field.scaffold.state_dict().items()}
    before = loop.features.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(stated_loss(loop, before, one_view), before)
    loop.step()
    step, seen = before.detach() - loop.features, gradient.norm(dim=1) > 1e-3
    weights = (step * gradient).sum(1) / (2.0 * gradient.square().sum(1))
    torch.testing.assert_close(step[seen], (2.0 * weights[:, None] * gradient)[seen], rtol=0.02, atol=2e-4)
    assert step.abs().amax(0).min() > 0 and seen.sum() > 50
    if constant:
        assert weights[seen].numpy() == pytest.approx(constant, abs=0.01)
    else:
        assert weights[seen].min() > 0 and weights[seen].max() < 1 and weights[seen].std() > 0.05
    torch.testing.assert_close(loop.field.scaffold.state_dict(), heads, rtol=0, atol=0)
    assert torch.equal(loop.marked().means, loop.clean.means)


def test_the_critic_follows_the_td_error(one_view):
    loop = embedder()
    torch.nn.init.constant_(loop.networks["critic"][2].bias, -7.0)
    stats = loop.step()
    assert float(stats.value_loss) == pytest.approx(float(stats.reward + 0.99 * -7 + 7) ** 2, rel=1e-4)
    assert (loop.networks["critic"][2].bias < -7) == (stats.reward + 0.07 < 0)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_actor_moves_towards_what_is_rewarded(monkeypatch, sign):
    """The gradient is 1 everywhere, so a step is the weights; and the loss falls, or rises, with their mean."""
    loop = embedder(rate=1.0)

    def objective(features):
        weights = loop.field.features - features
        return features.sum() if features.requires_grad else -100 * sign * (weights.mean() - usual), *torch.zeros(2)

    monkeypatch.setattr(loop, "_objective", lambda _: objective)
    for _ in range(200):
        loop.features, usual = loop.field.features, loop.weights().mean()
        loop.step()
    assert sign * (loop.weights().mean() - 0.5) > 0.03


def test_a_resume_continues_exactly():
    straight, resumed, stored = embedder(), embedder(), io.BytesIO()
    for _ in range(3):
        straight.step()
    torch.save(straight.state_dict(), stored)
    resumed.load_state_dict(torch.load(io.BytesIO(stored.getvalue())))
    for _ in range(4):
        assert resumed.step() == straight.step()
