"""How the flags of `ns-train w2m` become a run's settings."""

import random
from dataclasses import asdict
from pathlib import Path

import pytest

from w2m_ns.errors import W2MError
from w2m_ns.scene.config import FitConfig
from w2m_ns.studio.settings import Flags, Settings, defaults, resolve

BASE = defaults(Path("/keys/default"), FitConfig(), downscale_factor=2.0, seed=0)


def test_flags_left_out_keep_the_checkpoints_values():
    first = resolve(Flags(message_bits="01" * 32, psnr=35, policy="uniform", key_file=Path("/keys/mine")), BASE)
    assert (first.bits, first.message.literal) == (64, True)
    assert resolve(Flags(), Settings.restored(first.stored())) == first
    assert not resolve(Flags(message="01" * 32), first).same_mark(first)
    assert resolve(Flags(key_file=Path("/keys/moved")), first).same_mark(first)


def test_every_setting_of_the_fit_has_a_flag_and_survives_a_checkpoint():
    usual = asdict(FitConfig())
    changed = {name: not value if isinstance(value, bool) else type(value)(value / 2) for name, value in usual.items()}
    flags = {name.replace("steps", "fit_steps"): value for name, value in changed.items() if name != "children"}
    settings = resolve(Flags(), Settings.restored(resolve(Flags(**flags), BASE).stored()))
    assert asdict(settings.fit) == changed | {"children": 2}
    assert set(settings.changed_fit_flags(BASE)) == set(flags) and settings.same_mark(BASE)


def test_max_num_iterations_is_the_total():
    rng = random.Random(0)
    for total in [2, 3, 30_000, *(rng.randrange(2, 5000) for _ in range(100))]:
        part = rng.randrange(1, total)
        shared, by_fit, by_mark = (
            resolve(flags, BASE, total) for flags in (Flags(), Flags(fit_steps=part), Flags(mark_steps=part))
        )
        assert (by_fit.fit.steps, by_mark.mark_steps) == (part, part)
        assert shared.mark_steps == min(BASE.mark_steps, total // 2)
        assert {s.fit.steps + s.mark_steps for s in (shared, by_fit, by_mark)} == {total}
        assert resolve(Flags(), shared, total, fitted=True) == resolve(Flags(), shared, total) == shared


@pytest.mark.parametrize(
    "flags, total, cause",
    [
        (Flags(message="a", message_bits="01" * 16), None, "not both"),
        (Flags(message=" "), None, "empty"),
        (Flags(message_bits="01" * 16, bits=48), None, "32 literal bits"),
        (Flags(decoder="hidden"), None, "needs --decoder-file"),
        (Flags(decoder_file=Path("decoder.pt")), None, "only with --decoder hidden"),
        (Flags(psnr=float("nan")), None, "PSNR"),
        (Flags(mark_steps=0), None, "at least one step"),
        (Flags(fit_steps=0), None, "--fit-steps must be"),
        (Flags(max_anchors=3), None, "--max-anchors must be"),
        (Flags(offset_lr=float("nan")), None, "--offset-lr must be"),
        (Flags(), 1, "both stages"),
        (Flags(fit_steps=10, mark_steps=10), 30, "both stages"),
    ],
)
def test_contradictions_are_refused(flags, total, cause):
    with pytest.raises(W2MError, match=cause):
        resolve(flags, BASE, total)


def test_a_hidden_decoder_sets_the_length(data):
    file = next((data / "hidden").glob("*.safetensors"))
    settings = resolve(Flags(decoder="hidden", decoder_file=file), BASE)
    assert settings.bits == 16 and not settings.same_mark(BASE)
    assert resolve(Flags(decoder="keyed"), settings).decoder_file is None
    with pytest.raises(W2MError, match="holds 16 bits"):
        resolve(Flags(decoder="hidden", decoder_file=file, bits=48), BASE)
