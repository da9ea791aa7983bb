"""The reference's example as it stands, and the blind mark, each at its default strength and with nothing faked."""

import re
import secrets
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from scenes import orbit, screenshots, textured_ball, write_picture

from w2m_ns import api
from w2m_ns.files.splats import read_splat, write_splat
from w2m_ns.mark.key import load_key
from w2m_ns.mark.reading import pool
from w2m_ns.mark.record import read_record
from w2m_ns.publish import training
from w2m_ns.verify import Verifier
from w2m_ns.viewpoints import survey

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """The example's variables, with its folder as the working one."""
    code = re.search(r"```python\n(.*?)```", (Path(__file__).parents[1] / "docs/reference.md").read_text(), re.DOTALL)[
        1
    ]
    ball, variables = textured_ball(), {}
    ball.means[5] = torch.nan
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("example"))
        patch.setenv("XDG_CONFIG_HOME", str(Path.cwd()))
        patch.setattr(secrets, "token_bytes", bytes)  # the same key and salt on every run
        write_splat("scene.ply", ball)
        exec(code, variables)
        yield variables


def test_the_example_traces_a_copy_to_its_recipient(example):
    assert [finding.message for finding in example["trace"].findings] == ["Order 1041", None]
    assert [copy.summary.pooled.message for copy in example["result"].copies] == ["Ann", "Bob"]
    assert example["result"].copies[0].summary.worst_psnr > 44


def test_a_copy_keeps_positions_rotations_and_higher_harmonics(example):
    paths = "scene.ply", example["result"].copies[1].path
    before, after = (read_splat(path).gaussians.map(torch.nan_to_num) for path in paths)
    changed = {name for name, value in after.tensors().items() if not torch.equal(value, getattr(before, name))}
    assert changed == {"sh0", "log_scales", "opacity_logits"}
    assert torch.equal(after.sh0[5], before.sh0[5])


def test_the_psnr_asked_for_is_the_mean_over_views(example):
    (copy,) = api.embed("copies.w2m", "strong.ply", "Cy", config=api.EmbedConfig(psnr=38)).copies
    assert copy.summary.covered_psnr == pytest.approx(38, abs=1) and copy.summary.bit_accuracy is None


def test_a_blind_mark_of_default_strength_is_found(example, monkeypatch):
    monkeypatch.setattr(training, "survey", partial(survey, size=256))
    quick = api.EmbedConfig(size=128, steps=240)
    (copy,) = api.embed("copies.w2m", "blind.ply", "Dana", config=quick, calibration_views=16).copies
    verifier, scene = Verifier(read_record("copies.w2m"), load_key()), read_splat(copy.path).gaussians
    readings = [verifier.read(image) for image in screenshots(scene, orbit(8, 256, seed=7))]
    assert verifier.judge(pool(readings)).message == "Dana" and copy.summary.covered_psnr > 33
    assert api.Issuer("copies.w2m").issue("Dana", "again.ply").path.read_bytes() == copy.path.read_bytes()


@pytest.mark.parametrize(
    ("args", "unwanted"),
    [
        ("--help", {"torch", "numpy"}),
        ("verify view.png --record copies.w2m --message Bob", {"nerfstudio", "gsplat", "lpips", "torchvision"}),
        ("embed copies.w2m --output copies --message Erin", {"nerfstudio", "gsplat", "lpips", "torchvision", "cv2"}),
    ],
)
def test_commands_import_only_what_they_need(example, args, unwanted):
    (image,) = screenshots(read_splat(example["result"].copies[1].path).gaussians, orbit(1, 720, seed=7))
    write_picture("view.png", image)
    command = [sys.executable, "-X", "importtime", "-m", "w2m_ns.cli", *args.split()]
    run = subprocess.run(command, capture_output=True, text=True)
    imported = {line.split("|")[-1].strip() for line in run.stderr.splitlines()}
    assert run.returncode == 0 and "tyro" in imported and not imported & unwanted


def test_a_foggy_scenes_further_copies_are_shown_traceable(data, tmp_path):
    copies = api.embed(data / "splats/airplane.splat", tmp_path / "copies", ["Ann", "Bob", "Cy"]).copies
    assert [(copy.summary.views, copy.summary.found_rate >= 0.5) for copy in copies] == [
        (16, True),
        (2, True),
        (2, True),
    ]
