import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from w2m_ns.errors import W2MError
from w2m_ns.files.atomic import check_writable, replacing

WRITER = """
import sys
from w2m_ns.files.atomic import replacing
with replacing(sys.argv[1]) as draft:
    draft.write_text("whole")
    print(flush=True)
    input()
"""


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    with replacing(path) as draft:
        draft.write_text("new")
    assert path.read_text() == "new"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(("private", "expected"), [(True, 0o600), (False, 0o664)])
def test_a_private_file_is_never_readable_by_others(tmp_path, private, expected):
    path = tmp_path / "a.w2m"
    path.write_text("old")
    path.chmod(0o664)
    with replacing(path, private=private) as draft:
        draft.write_text("secret")
        assert mode(tmp_path / draft.relative_to(tmp_path).parts[0]) == 0o700
    assert mode(path) == expected


def test_a_tree_is_synced_and_made_private_at_every_depth(tmp_path, monkeypatch):
    synced = set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    with replacing(tmp_path / "tree", private=True) as draft:
        (draft / "0/1").mkdir(parents=True)
        (draft / "0/1/chunk").write_text("x")
    assert synced == {path.stat().st_ino for path in [tmp_path, *tmp_path.rglob("*")]}
    assert [mode(path) for path in sorted(tmp_path.rglob("*"))] == [0o700, 0o700, 0o700, 0o600]


def test_a_killed_writers_folder_is_cleared_and_a_live_ones_is_not(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    live, killed = (subprocess.Popen([sys.executable, "-c", WRITER, tmp_path / name], **pipes) for name in "ab")
    assert live.stdout.readline() and killed.stdout.readline()
    killed.kill()
    killed.communicate()
    (tmp_path / ".w2m-partial-version1").mkdir()
    (tmp_path / ".w2m-partial-version1/old.ply").write_text("half")
    assert len(list(tmp_path.glob(".w2m-partial-*"))) == 3
    with replacing(tmp_path / "c") as outer:
        outer.write_text("whole")
        with replacing(tmp_path / "d") as inner:
            inner.write_text("whole")
    assert len(list(tmp_path.glob(".w2m-partial-*"))) == 1
    live.communicate(b"\n")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys("acd", "whole")


def test_writers_in_one_folder_leave_each_other_alone(tmp_path):
    def write(number):
        with replacing(tmp_path / str(number)) as draft:
            draft.write_text(str(number))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(200)))
    assert sorted(int(path.read_text()) for path in tmp_path.iterdir()) == list(range(200))


def test_the_early_check_names_the_cause_and_leaves_nothing(tmp_path):
    (tmp_path / "file").write_text("kept")
    for name in "file", "new/deep/a.ply", ".":
        check_writable(tmp_path / name)
    for name, cause in ("file/a.ply", "Not a directory"), ("new/" + "a" * 300, "too long"):
        with pytest.raises(W2MError, match=cause):
            check_writable(tmp_path / name)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"file": "kept"}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems' file names do not follow the locale")
def test_a_name_that_the_locale_cannot_hold_gets_one_line(tmp_path):
    script = "import sys; from w2m_ns.files.atomic import check_writable; check_writable(sys.argv[1] + '/Zo\\xeb.ply')"
    locale = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    errors = subprocess.run([sys.executable, "-c", script, tmp_path], env=locale, capture_output=True, text=True).stderr
    assert "W2MError: Cannot write" in errors.splitlines()[-1] and "UTF-8 locale" in errors.splitlines()[-1]
    assert not [*tmp_path.iterdir()]


@pytest.mark.skipif(os.name != "posix", reason="modes are POSIX")
def test_the_early_check_refuses_a_read_only_folder(tmp_path, monkeypatch):
    tmp_path.chmod(0o555)
    monkeypatch.chdir(tmp_path)
    user = os.geteuid()
    os.seteuid(user or 65534)  # root may write anywhere
    try:
        with pytest.raises(W2MError, match=r"Cannot write out/a\.ply: Permission denied"):
            check_writable("out/a.ply")
    finally:
        os.seteuid(user)
