import copy
import hashlib
import os
import pickle
import stat
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

from w2m_ns.errors import W2MError
from w2m_ns.mark.codeword import Message, signs
from w2m_ns.mark.key import Key, create_key, ensure_key, load_key


@pytest.fixture(autouse=True)
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    return tmp_path / "config"


def test_the_default_key_is_made_once_and_is_private(config):
    key, path, created = ensure_key(None)
    again, _, created_again = ensure_key(path)
    assert (path, created, created_again) == (config / "w2m" / "key", True, False)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert again.key_id == key.key_id
    assert os.listdir(path.parent) == ["key"]


def test_racing_first_uses_agree_on_one_key():
    with ThreadPoolExecutor(16) as threads:
        results = list(threads.map(ensure_key, [None] * 16))
    assert len({key.key_id for key, _, _ in results}) == 1
    assert sum(created for _, _, created in results) == 1


def test_a_mistyped_path_does_not_start_a_second_key(tmp_path):
    with pytest.raises(W2MError, match="no key at"):
        ensure_key(tmp_path / "kye")
    assert not (tmp_path / "kye").exists()


@pytest.mark.parametrize("hard_links", [True, False])
def test_a_file_is_never_replaced(tmp_path, monkeypatch, hard_links):
    def refuse(*paths):
        raise PermissionError

    if not hard_links:
        monkeypatch.setattr(os, "link", refuse)
    first = create_key(tmp_path / "key")
    with pytest.raises(W2MError, match="already exists"):
        create_key(tmp_path / "key")
    assert load_key(tmp_path / "key").key_id == first.key_id
    assert stat.S_IMODE((tmp_path / "key").stat().st_mode) == 0o600


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.rstrip(),
        lambda text: "\ufeff  " + text.splitlines()[1] + " \n\n",
    ],
)
def test_a_resaved_key_is_the_same_key(tmp_path, resave):
    key = create_key(tmp_path / "key")
    (tmp_path / "copy").write_bytes(resave((tmp_path / "key").read_text()).encode())
    assert load_key(tmp_path / "copy").key_id == key.key_id


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda line: line[:-9], "damaged"),
        (lambda line: line[:12] + ("1" if line[12] == "0" else "0") + line[13:], "damaged"),
        (lambda line: line.replace("key-1", "key-2"), "newer"),
        (lambda line: "hunter2", "not a W2M key"),
    ],
)
def test_a_bad_key_is_refused_without_showing_it(tmp_path, change, cause):
    create_key(tmp_path / "key")
    line = (tmp_path / "key").read_text().splitlines()[1]
    (tmp_path / "bad").write_text(change(line))
    with pytest.raises(W2MError, match=cause) as error:
        load_key(tmp_path / "bad")
    assert line[20:40] not in str(error.value)


def test_the_secret_stays_out_of_reprs_and_pickles():
    key = Key(b"sesame")
    assert "sesame" not in repr(key) and b"sesame".hex() not in repr(key)
    assert copy.deepcopy(key).key_id == key.key_id
    with pytest.raises(TypeError):
        pickle.dumps(key)


def test_streams_follow_the_stored_format():
    def shake(purpose, count):
        parts = [b"w2m stream 1", b"secret", b"salt", purpose]
        return hashlib.shake_256(b"".join(bytes(7) + bytes([len(part)]) + part for part in parts)).digest(count)

    key = Key(b"secret")
    assert key.uniform(b"salt", "x", 3)[0] == ((int.from_bytes(shake(b"x", 8), "big") >> 12) + 0.5) / 2**52
    word = int.from_bytes(shake(b"codeword text Ann", 4), "big") ^ int.from_bytes(shake(b"codeword mask", 4), "big")
    assert signs(key, b"salt", Message("Ann"), 32).tolist() == [1 if bit == "1" else -1 for bit in f"{word:032b}"]


def test_streams_are_uniform_and_unrelated():
    key = Key(b"secret")
    first, second = key.uniform(b"ab", "c", 20_000), key.uniform(b"a", "bc", 20_000)
    assert stats.kstest(first, "uniform").pvalue > 1e-3
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03
