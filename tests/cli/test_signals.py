"""However a command ends, it leaves no draft. `w2m keygen` stands for all of them, held up in the middle of a write."""

import os
import signal
import subprocess
import sys

import pytest
from examples import ROOT

pytestmark = pytest.mark.skipif(os.name != "posix", reason="signals are POSIX")

COMMAND = """
import contextlib, sys, tempfile, time
from w2m_ns.cli import Keygen, main, signals
from w2m_ns.files.atomic import replacing

def run(self):
    with replacing(self.file) as draft, tempfile.TemporaryDirectory(dir=sys.argv[2]):
        draft.write_text("the unmarked scene")
        with contextlib.suppress(KeyboardInterrupt if "swallow" in sys.argv else ()):
            print(flush=True)
            input()
        time.sleep(60 * ("swallow" in sys.argv))
    return 0

Keygen.run, signals._GRACE_SECONDS = run, 0.2 if "swallow" in sys.argv else 10
sys.exit(main(["keygen", sys.argv[1]]))
"""


def started(folder, *options, ignoring=None):
    def signals_as_in_a_terminal():
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            signal.signal(number, signal.SIG_IGN if number == ignoring else signal.SIG_DFL)

    (folder / "temporary").mkdir()
    process = subprocess.Popen(
        [sys.executable, "-c", COMMAND, folder / "out [1]/case.zip", folder / "temporary", *options],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=ROOT,
        start_new_session=True,
        preexec_fn=signals_as_in_a_terminal,
    )
    assert process.stdout.readline() and [*folder.rglob("case.zip")]
    return process


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_that_can_be_caught_unwinds_the_command(tmp_path, name):
    with started(tmp_path) as process:
        os.killpg(process.pid, signal.Signals[name])
        assert process.wait(10) == 128 + signal.Signals[name]
        assert sorted(path.name for path in tmp_path.rglob("*")) == ["out [1]", "temporary"]


@pytest.mark.parametrize(("name", "options"), [("SIGKILL", ()), ("SIGTERM", ("swallow",))])
def test_a_command_that_cannot_unwind_ends_and_is_swept_up_after(tmp_path, name, options):
    with started(tmp_path, *options) as process:
        os.killpg(process.pid, signal.Signals[name])
        assert process.wait(10) == -signal.Signals[name]
        process.stdout.read()  # The sweeper holds it open until it is done.
    assert not [*(tmp_path / "out [1]").iterdir()]


def test_a_command_under_nohup_outlives_its_terminal(tmp_path):
    with started(tmp_path, ignoring=signal.SIGHUP) as process:
        process.send_signal(signal.SIGHUP)
        process.communicate(b"\n")
    assert process.returncode == 0 and [path.name for path in (tmp_path / "out [1]").iterdir()] == ["case.zip"]
