"""What the stock commands and the loggers hand out, when no flag asks for the unmarked scene."""

import sys
from unittest.mock import MagicMock

import pytest
from studio_runs import moved, ns

from w2m_ns.errors import W2MError
from w2m_ns.studio.exposure import is_loopback, typed

pytestmark = pytest.mark.slow


def test_plain_renders_hold_nothing_from_which_the_unmarked_scene_follows(tmp_path, monkeypatch):
    config = "--load-config", moved(tmp_path, "finished") / "config.yml"
    assert ns("render", "dataset", *config, "--output-path", tmp_path / "original") == 0
    written = {path.stem for path in (tmp_path / "original/test").iterdir()}
    assert written == {"rgb", "depth", "accumulation", "background", "policy", "gt-rgb"}

    assert ns("render", "dataset", *config, "--output-path", tmp_path, "--rendered-output-names=difference") == 0
    assert [path.stem for path in (tmp_path / "test").iterdir()] == ["difference"]

    monkeypatch.setattr("w2m_ns.imaging.metrics.load_lpips", MagicMock(side_effect=W2MError("Offline.")))
    assert ns("eval", *config, "--output-path", tmp_path / "e.json", "--render-output-path", tmp_path / "eval") == 0
    assert sorted(path.name for path in (tmp_path / "eval").iterdir()) == ["eval_img_0000.png", "eval_policy_0000.png"]


@pytest.mark.parametrize(("vis", "library"), [("wandb", "wandb"), ("comet", "comet_ml")])
def test_remote_loggers_get_neither_the_message_nor_unmarked_pictures(tmp_path, monkeypatch, capsys, vis, library):
    """The real ones also upload the command line and the console."""
    logger, command_lines = MagicMock(), []
    logger.init.side_effect = logger.Experiment.side_effect = lambda **_: command_lines.extend(sys.argv) or logger
    monkeypatch.setitem(sys.modules, library, logger)
    where = "--load-dir", moved(tmp_path, "marking"), "--data", tmp_path / "capture", "--output-dir", tmp_path / "out"
    flags = "--key-file", tmp_path / "key.txt", "--message", "Stored", "--vis", vis, "--machine.device-type", "cpu"
    assert ns("train", "w2m", *where, *flags) == 0

    sent = str(logger.mock_calls)
    assert "mark_steps" in sent and "Mark/psnr" in sent and command_lines
    assert "Stored" not in sent + str(command_lines) + "".join(capsys.readouterr())
    assert sent.count("Eval Images/") == sent.count("Eval Images/policy") > 0


def test_flags_and_hosts_are_recognised_in_each_spelling(monkeypatch):
    for words in (["--a-b", "x", "y", "--c", "z"], ["--c", "z", "--a_b=x", "y"]):
        monkeypatch.setattr(sys, "argv", ["program", *words])
        assert (typed("--a-b"), typed("--a")) == (["x", "y"], [])
    assert all(map(is_loopback, ["127.0.0.1", "127.1.2.3", "::1", "localhost"]))
    assert not any(map(is_loopback, ["0.0.0.0", "", "::", "192.0.2.7", "localhost.example"]))
