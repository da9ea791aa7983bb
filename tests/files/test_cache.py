"""A damaged cache costs time, and never a verdict."""

import numpy as np
import pytest

from w2m_ns.files.cache import cached, read_arrays

ARRAYS = {"points": np.arange(6000, dtype=np.float32).reshape(2000, 3), "starts": np.arange(5)}


def fetched(path, made):
    return cached(path, lambda: made.append(1) or ARRAYS, read_arrays, lambda file, arrays: np.savez(file, **arrays))


@pytest.mark.filterwarnings("ignore")
def test_no_flipped_bit_of_a_header_changes_what_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    path, made = tmp_path / "a.npz", []
    fetched(path, made)
    fetched(path, made)
    whole = path.read_bytes()
    assert made == [1]
    for place in [*range(whole.index(b"), }") + 4), 9000]:
        for bit in (0, 1, 1 + place % 7):
            path.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << bit]) + whole[place + 1 :])
            arrays = fetched(path, made)
            assert all(arrays[n].dtype == v.dtype and np.array_equal(arrays[n], v) for n, v in ARRAYS.items())
    assert len(made) > 200


def test_what_cannot_be_cached_is_made_once_and_kept_in_memory(tmp_path):
    (tmp_path / "file").touch()
    assert fetched(tmp_path / "file/a.npz", made := []) is ARRAYS and made == [1]
