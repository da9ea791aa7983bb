"""The example of docs/api.md with quick settings, through the real reader and marking loop."""

import re
import secrets
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from scenes import textured_ball

from w2m_ns import api
from w2m_ns.files.pictures import write_picture
from w2m_ns.files.splats import read_splat, write_splat
from w2m_ns.publish import marking
from w2m_ns.verify.verifier import screenshots
from w2m_ns.viewpoints import survey


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """The example's variables, with its folder as the working one."""
    code = re.search(r"```python\n(.*?)```", (Path(__file__).parents[1] / "docs/api.md").read_text(), re.DOTALL)[1]
    ball, quick, variables = textured_ball(), api.EmbedConfig(size=128, steps=120, psnr=30), {}
    ball.means[5] = torch.nan
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("example"))
        patch.setenv("XDG_CONFIG_HOME", str(Path.cwd()))
        patch.setattr(secrets, "token_bytes", bytes)  # the same key and salt on every run
        patch.setattr(api, "EmbedConfig", lambda psnr: quick)
        patch.setattr(api, "embed", partial(api.embed, calibration_views=16))
        patch.setattr(marking, "survey", partial(survey, size=256))
        write_splat("scene.ply", ball)
        exec(code, variables)
        yield variables


def test_the_example_traces_a_copy_to_its_recipient(example):
    assert [finding.message for finding in example["trace"].findings] == ["Bob", None]
    assert [copy.summary.pooled.message for copy in example["result"].copies] == ["Ann", "Bob"]


def test_only_base_colour_differs_between_original_and_copy(example):
    before, after = (read_splat(path).gaussians.map(torch.nan_to_num) for path in ("scene.ply", example["leak"]))
    assert [name for name, value in after.tensors().items() if not torch.equal(value, getattr(before, name))] == ["sh0"]
    assert torch.equal(after.sh0[5], before.sh0[5])


@pytest.mark.parametrize(
    ("args", "unwanted"),
    [
        ("--help", {"torch", "numpy"}),
        ("verify views --pool --record copies.w2m", {"nerfstudio", "gsplat", "lpips", "cv2", "torchvision"}),
    ],
)
def test_commands_import_only_what_they_need(example, args, unwanted):
    leak = read_splat(example["leak"]).gaussians
    for index, (image, _) in enumerate(screenshots(leak, survey(leak, 8, seed=7, size=256))):
        write_picture(f"views/{index}.png", image)
    command = [sys.executable, "-X", "importtime", "-m", "w2m_ns.cli", *args.split()]
    run = subprocess.run(command, capture_output=True, text=True)
    imported = {line.split("|")[-1].strip() for line in run.stderr.splitlines()}
    assert run.returncode == 0 and "tyro" in imported and not imported & unwanted
