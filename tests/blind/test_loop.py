"""Stage two: calibration, the loop and the policy."""

import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from ledgers import blind_record
from scenes import orbit, textured_ball

from w2m_ns.blind.augmentation import _KINDS, Distortion
from w2m_ns.blind.budget import Budget
from w2m_ns.blind.calibrate import calibrate, working_size
from w2m_ns.blind.config import LoopConfig
from w2m_ns.blind.loop import Embedder
from w2m_ns.blind.objective import Episode, Weights
from w2m_ns.blind.policies.a2c import ActorCritic
from w2m_ns.blind.views import HardViewMiner
from w2m_ns.blind.visibility import Visibility, pooled
from w2m_ns.errors import W2MError
from w2m_ns.imaging.distortions import noise, quantise, rescale
from w2m_ns.imaging.filters import resize
from w2m_ns.imaging.metrics import ciede2000, colour_difference
from w2m_ns.mark.codeword import Message, signs
from w2m_ns.mark.key import Key
from w2m_ns.render import lay_out, render
from w2m_ns.scene.grouping import group
from w2m_ns.verify import Verifier

KEY, SALT, BALL, CAMERAS = Key(b"embedding"), bytes(16), textured_ball(12_000), orbit(24, size=160)
ALICE, BOB = Message("first buyer"), Message("second buyer")


@pytest.fixture(scope="module")
def decoder():
    return calibrate(BALL, CAMERAS, KEY, SALT, 48, views=24, size=160)


def embedder(decoder, message=ALICE, **options):
    config = LoopConfig(**{"psnr": 32, "steps": 200, **options})
    return Embedder(BALL, group(BALL), CAMERAS, decoder, signs(KEY, SALT, message, 48), config)


def test_one_record_two_messages_at_the_stated_quality(decoder):
    verifier = Verifier(blind_record(KEY, SALT, decoder, [ALICE, BOB]), KEY)
    held_out = orbit(4, size=320, seed=9)
    clean = [render(BALL, camera, 1.0) for camera in held_out]
    assert not verifier.pooled([quantise(drawn.rgb) for drawn in clean]).found
    for message in (ALICE, BOB):
        marked = embedder(decoder, message).run()
        assert all(
            value is BALL.tensors()[name] or name == "sh0" or torch.equal(value, BALL.tensors()[name])
            for name, value in marked.tensors().items()
        )
        pictures = [quantise(render(marked, camera, 1.0).rgb) for camera in held_out]
        verdict = verifier.pooled(pictures)
        assert verdict.message == message.text and verdict.bit_accuracy > 0.9
        errors = [
            (picture - drawn.rgb).square().mean() / drawn.alpha.mean()
            for picture, drawn in zip(pictures, clean, strict=True)
        ]
        assert -10 * np.log10(np.mean(errors)) == pytest.approx(32, abs=0.6)


@pytest.mark.parametrize("options", [{}, {"policy": "frequency"}, {"psnr": None}])
def test_a_resume_continues_exactly(decoder, options):
    straight, resumed = (embedder(decoder, steps=14, **options) for _ in range(2))
    for _ in range(6):
        straight.step()
    stored = io.BytesIO()
    torch.save(straight.state_dict(), stored)
    resumed.load_state_dict(torch.load(io.BytesIO(stored.getvalue()), weights_only=True))
    ours, theirs = resumed.run(), straight.run()
    assert torch.equal(ours.sh0, theirs.sh0) and not torch.equal(ours.sh0, BALL.sh0)
    assert torch.equal(ours.log_scales, BALL.log_scales)
    assert torch.equal(ours.means, BALL.means)


def test_heavy_noise_does_not_lean_the_reading_one_way():
    decoder = calibrate(BALL, CAMERAS, KEY, SALT, 48, views=24)
    pictures = [render(BALL, camera, 1.0).rgb for camera in orbit(8, size=decoder.size * 3 // 2, seed=9)]

    def lean(std):
        found = (rescale(noise(picture, std, seed), 2 / 3) for seed, picture in enumerate(pictures))
        return torch.stack([decoder.logits(picture)[0] for picture in found]).mean(0).norm()

    assert lean(0.1) < 1.3 * lean(0.0)


def test_the_weight_scales_the_step(decoder):
    steps = []
    for factor in (1.0, 0.1):
        loop = embedder(decoder, policy="uniform")
        loop.policy.action *= factor
        loop.step()
        steps.append(loop.adam.change.norm())
    assert (steps[1] / steps[0]).item() == pytest.approx(0.1, rel=1e-3)


def test_a_mask_keeps_the_mark_off_half_the_anchors(decoder):
    loop = embedder(decoder, policy="fisher", steps=5)
    moved, allowed = (loop.run().sh0 != BALL.sh0).any(1), loop.weights() > 0
    assert allowed.float().mean().item() == pytest.approx(0.5, abs=0.02)
    assert not moved[~allowed].any() and moved[allowed].float().mean() > 0.5


def test_the_actor_learns_which_anchors_pay():
    rng, policy = torch.Generator().manual_seed(0), ActorCritic(3, 0, torch.device("cpu"))
    for _ in range(80):
        observation = torch.randn(2000, 3, generator=rng)
        drawn, preferred = policy.act(observation, rng)
        policy.learn(drawn * observation[:, 0].sign() + observation[:, 1], observation)
    assert preferred[observation[:, 0] > 0.5].mean() > 0.65 and preferred[observation[:, 0] < -0.5].mean() < 0.35


@pytest.mark.parametrize("kind", _KINDS)
def test_a_distortion_replays_and_keeps_the_rows(kind):
    distortion, clean = Distortion(kind, 0.9, 7), render(BALL, CAMERAS[0]).rgb
    first, second = (distortion.on_picture(render(distortion.on_scene(BALL), CAMERAS[0]).rgb) for _ in range(2))
    assert torch.equal(first, second) and len(distortion.on_scene(BALL)) == len(BALL)
    assert (first.shape == clean.shape and torch.equal(first, clean)) == (kind == "none")


@pytest.mark.parametrize("kind", _KINDS)
def test_a_distortion_eased_to_nothing_leaves_numbers(kind):
    distortion = Distortion(kind, 0.9, 7).eased(0.0)
    assert distortion.on_picture(render(distortion.on_scene(BALL), CAMERAS[0]).rgb).isfinite().all()


def test_a_tint_costs_more_on_flat_and_dark_surfaces():
    texture = 0.2 * torch.randn(1, 48, 48, generator=torch.Generator().manual_seed(0))
    tint = torch.tensor([0.01, -0.01, 0.0])[:, None, None].expand(3, 48, 48).contiguous()
    busy, flat, dark = (
        Visibility(surface + torch.zeros(3, 48, 48)).measure(tint)[0].sum() for surface in (0.6 + texture, 0.6, 0.03)
    )
    assert dark > 2 * flat and flat > 5 * busy


@pytest.mark.parametrize("surface", [(0.2, 0.2, 0.2), (0.6, 0.6, 0.6), (0.7, 0.6, 0.1), (0.1, 0.2, 0.6)])
def test_tints_cost_about_the_square_of_their_ciede2000(surface):
    clean, rng = torch.tensor(surface)[:, None, None].repeat(1, 8, 8), torch.Generator().manual_seed(0)
    tints = [0.005 * torch.randn(3, 1, 1, generator=rng).expand(3, 8, 8) for _ in range(40)]
    costs = [Visibility(clean).measure(tint)[0].mean().log() for tint in tints]
    differences = [ciede2000(clean, clean + tint).mean().log() for tint in tints]
    assert np.corrcoef(costs, differences)[0, 1] > 0.75


def test_a_new_hue_costs_more_than_a_paler_one_and_most_on_a_smooth_surface():
    grain = 0.03 * torch.randn(1, 48, 48, generator=torch.Generator().manual_seed(0))

    def cost(surface, tint, relaxation=1.0):
        tint = 0.005 * torch.tensor(tint)[:, None, None].repeat(1, 48, 48)
        return Visibility(surface, relaxation).measure(tint)[0].sum()

    pink, grey = (torch.tensor(rgb)[:, None, None].repeat(1, 48, 48) for rgb in ((0.85, 0.45, 0.48), (0.57,) * 3))
    paler, yellower = (-1.4, 0.62, 0.47), (0.0, 0.33, -1.7)
    hidden_paler, hidden_yellower = (cost(grey + grain, t) / cost(pink + grain, t) for t in (paler, yellower))
    assert hidden_paler > 3 * hidden_yellower > 3
    assert cost(pink, paler) > 4 * cost(pink + grain, paler)
    # Under a limit five times looser, grain may carry five times as much, and a smooth surface no more than before.
    assert cost(pink + grain, paler, 5.0) < 1.5 * cost(pink + grain, paler)
    assert all(cost(pink, tint, 5.0) > 4.5 * cost(pink, tint) for tint in (paler, yellower))


def test_grain_hides_a_tint_less_on_a_surface_of_one_hue():
    rng, beige = torch.Generator().manual_seed(0), torch.tensor([0.7, 0.65, 0.58])[:, None, None]
    marble, tint = beige * (1 + 0.1 * torch.randn(1, 48, 48, generator=rng)), torch.tensor([1.4, -0.8, 0.7])
    mottled = marble + 0.005 * tint[:, None, None] * torch.randn(1, 48, 48, generator=rng)
    error = 0.005 * tint[:, None, None].repeat(1, 48, 48)
    on_marble, on_mottled = (Visibility(surface).measure(error)[0].sum() for surface in (marble, mottled))
    assert on_marble > 2.5 * on_mottled


def test_a_relaxed_limit_allows_little_tint_on_a_dark_pattern():
    pattern = 0.03 * torch.randn(3, 48, 48, generator=torch.Generator().manual_seed(0))
    tint = torch.tensor([0.007, -0.004, 0.004])[:, None, None].repeat(1, 48, 48)

    def allowed(level, relaxation):
        return relaxation / Visibility(level + pattern, relaxation).measure(tint)[0].sum()

    assert allowed(0.15, 5.0) < 1.6 * allowed(0.15, 1.0) and allowed(0.6, 5.0) > 3 * allowed(0.6, 1.0)


def test_the_weighted_error_is_half_the_gradient_of_a_positive_cost():
    rng = torch.Generator().manual_seed(0)
    for _ in range(10):
        clean = resize(torch.rand(3, 5, 5, generator=rng), 40, 40)
        error = torch.randn(3, 40, 40, generator=rng)
        visibility, other = Visibility(clean), torch.randn(3, 40, 40, generator=rng)
        after, before = (visibility.measure(e)[0].sum() for e in (error + other, error - other))
        assert min(after, before) > 0
        assert (after - before).item() == pytest.approx(
            4 * (other * visibility.measure(error)[1]).sum().item(), abs=0.5
        )


def test_a_costlier_error_takes_smaller_steps(decoder):
    """Plain Adam would move as far at any price, and its own jitter could then use up the whole budget."""
    moved = []
    for invisibility in (10.0, 1e4):
        loop = embedder(decoder, policy="uniform", invisibility=invisibility)
        loop.budget.usage = 1.0
        loop.step()
        moved.append(loop.adam.change.norm())
    assert moved[1] < 0.2 * moved[0]


@pytest.mark.parametrize(("snr", "seed"), [(0.1, 0), (0.1, 2), (0.1, 6), (3.0, 0)])
def test_the_step_on_a_costly_error_never_overshoots(decoder, snr, seed):
    """Dark, smooth and of one hue, with a relaxed limit or not: an overshoot would raise the weight without end."""
    plain = replace(BALL, sh0=torch.full_like(BALL.sh0, -1.5))
    config = LoopConfig(policy="uniform", robustness=0, invisibility=300, steps=300, seed=seed)
    loop = Embedder(plain, group(plain), CAMERAS, decoder, np.ones(48), config)
    loop.miner.note = lambda *_: None  # The views then follow from the seed, and not from the decoder's rounding.
    loop.steps_done, loop.adam.change[:, 1:] = 100, 1e-5
    layouts = [lay_out(plain, camera) for camera in CAMERAS[:3]]

    def tint():
        return torch.stack([layout.paint(loop.adam.change)[1:3] for layout in layouts]).norm().item()

    first, left = tint(), []
    for _ in range(80):
        loop.budget.invisibility, loop.budget.usage, loop.budget.snr = 300, 1.0, snr
        loop.step()
        left.append(tint() / first)
    assert max(left) < 1 and max(left[-10:]) < 0.15


def test_a_weight_that_ran_too_high_comes_back():
    budget = Budget(LoopConfig(invisibility=600), 64)
    for _ in range(20):
        budget.adapt([0, 0, 0], 0.5, 0.0)
    assert budget.invisibility == 600
    for _ in range(60):
        budget.adapt(0.1 * np.array(budget.limits), 0.5, 0.5)
    assert budget.invisibility < 30


@pytest.mark.parametrize("seed", range(4))
def test_a_replay_gives_the_loss_that_was_differentiated(decoder, seed):
    change = 0.01 * torch.randn(len(BALL), 3, generator=torch.Generator().manual_seed(seed))
    episode = Episode(BALL, CAMERAS[seed], False, decoder, np.random.default_rng(seed))
    at = episode.evaluate(change, Weights(torch.ones(48), 0.7, 300.0, 2.0))
    assert at.replay(change).item() == pytest.approx(at.view_loss.item(), rel=1e-4)
    step = 2e-4 * at.gradient.sign()
    assert at.replay(change - step) < at.view_loss < at.replay(change + step)


def test_the_weak_side_gets_more_views_but_not_all():
    views, rng = HardViewMiner(CAMERAS), np.random.default_rng(0)
    weak = np.array([camera.forward[0] > 0.3 for camera in CAMERAS])
    picks = []
    for _ in range(1500):
        picks.append(views.pick(rng))
        views.note(picks[-1], 0.0 if weak[picks[-1]] else 1.2)
    counts = np.bincount(picks[500:], minlength=len(CAMERAS))
    assert 2 < counts[weak].mean() / counts[~weak].mean() < 6 and counts.min() > 0


def test_untouched_surface_does_not_dilute_a_blotch():
    costs = torch.zeros(200, 200)
    costs[20:60, 20:60] = 3e-4
    typical, prominence = pooled(costs)
    assert typical.item() == pytest.approx(pooled(costs[:80, :80])[0].item(), rel=1e-3)
    assert typical.item() == pytest.approx(1e-4, rel=0.15)
    assert prominence[40, 40].item() == pytest.approx(1, rel=0.15) and prominence[150, 150] == 0


def test_the_working_size_suits_the_subject():
    near, far = orbit(6, size=160), [replace(camera, fx=camera.fx / 3, fy=camera.fy / 3) for camera in CAMERAS]
    coarse = textured_ball(150)
    assert working_size(coarse, near, 160) < 160 <= working_size(BALL, near, 160) < working_size(BALL, far, 160) <= 256


@pytest.mark.parametrize(
    ("psnr", "bits", "snr", "eased"),
    [
        (None, 64, 0.3, True),
        (None, 64, 0.6, False),
        (None, 32, 0.6, True),
        (None, 32, 1.2, False),
        (38, 64, 0.3, False),
    ],
)
def test_only_a_weak_automatic_mark_has_its_limit_relaxed(psnr, bits, snr, eased):
    budget = Budget(LoopConfig(psnr=psnr), bits)
    budget.snr = snr
    errors = [1.2 * budget.limits[0], 0, 0] if psnr else [0, 1.2 * budget.limits[1], 1.2 * budget.limits[2]]
    for _ in range(200):
        budget.adapt(errors, snr, 0.5)
    assert (budget.usage < 1) == (budget.invisibility < LoopConfig.invisibility) == eased


@pytest.mark.parametrize("psnr", [None, 38])
def test_an_automatic_mark_is_no_stronger_than_it_needs_to_be(psnr):
    budget = Budget(LoopConfig(psnr=psnr), 64)
    for _ in range(200):
        budget.adapt([0.5 * budget.limits[0], 0, 0], 4.0, 0.5)
    assert (budget.invisibility > LoopConfig.invisibility) == (psnr is None)


def test_by_default_the_colour_difference_is_held_in_views_that_were_not_trained(decoder):
    marked, differences = embedder(decoder, psnr=None).run(), []
    for camera in orbit(4, size=320, seed=9):
        clean = render(BALL, camera, 1.0)
        differences.append(colour_difference(clean.rgb, render(marked, camera, 1.0).rgb, clean.alpha)[1])
    assert 1 < max(differences) < 4


@pytest.mark.parametrize("wrong", [{"psnr": 5}, {"psnr": float("nan")}, {"steps": 0}, {"invisibility": -1}])
def test_impossible_settings_are_refused(wrong):
    with pytest.raises(W2MError):
        replace(LoopConfig(), **wrong).check()
