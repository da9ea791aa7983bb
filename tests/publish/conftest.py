"""`w2m embed` as it is by default, with a stand-in for the carrier's design only; test_api.py has the real one."""

import random
import shutil
from dataclasses import replace

import pytest
import torch
from publishing import DESIGN, even_design
from scenes import textured_ball

from w2m_ns import api
from w2m_ns.files.splats import write_splat


def enter(home, monkeypatch):
    monkeypatch.setattr(DESIGN, even_design)
    monkeypatch.setenv("XDG_DATA_HOME", str(home / "data"))
    monkeypatch.chdir(home / "studio/work")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A scene with an unusable row, and copies for Ann and Bob."""
    ((home := tmp_path_factory.mktemp("made") / "home") / "studio/work").mkdir(parents=True)
    with pytest.MonkeyPatch.context() as patch:
        enter(home, patch)
        patch.setattr("secrets.token_bytes", random.Random(0).randbytes)
        ball = textured_ball(3000)
        ball.means[5] = torch.nan
        write_splat("scene.ply", replace(ball, sh_rest=0.02 * ball.means.nan_to_num()[:, :, None].repeat(1, 1, 3)))
        result = api.embed("scene.ply", "copies", ["Ann", "Bob"])
    return home, shutil.copytree(home, home.with_name("kept")), result


@pytest.fixture
def home(made):
    """Put back in the same place for each test, since the index of issued copies has whole paths."""
    shutil.rmtree(made[0])
    return shutil.copytree(made[1], made[0])


@pytest.fixture
def first(made, home, monkeypatch):
    enter(home, monkeypatch)
    return made[2]
