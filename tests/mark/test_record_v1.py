import json
import os
from dataclasses import replace

import numpy as np
import pytest
from ledgers import small_record, with_more

from w2m_ns.blind.decoders import open_decoder
from w2m_ns.errors import W2MError
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.key import Key
from w2m_ns.mark.record import Record, check_messages, read_record, store, v1, write_record

KEY = Key(b"a secret of some length")
ARRAYS = {"matrix": np.arange(6, dtype=np.float32).reshape(2, 3).T, "size": np.array(400)}
RECORD = with_more(
    Record(KEY.key_id, b"salt", 48, "keyed", ARRAYS, "scene"),
    [Message('Zoë "<b>"\nsecond line'), Message("01" * 24, literal=True)],
)


@pytest.fixture
def path(tmp_path):
    write_record(tmp_path / "mark.w2m", RECORD)
    return tmp_path / "mark.w2m"


def test_a_record_survives_writing_and_resaving(path):
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    stored = read_record(path)
    assert (stored.messages, stored.salt, stored.digest) == (RECORD.messages, b"salt", RECORD.digest)
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(stored.reader_state[name], array, strict=True)


def test_the_digest_is_part_of_the_format():
    assert RECORD.digest == "8f66e466453205a22ff8240691d47db45a1f68765dcccb2b822a4729f2c3d2d3"


def test_damage_is_refused_or_harmless(path):
    content, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    places = range(0, len(content) - 2, 3)
    for at in places:
        changed = content[:at] + bytes([content[at] ^ 1 << rng.integers(8)]) + content[at + 1 :]
        for damaged in (changed, content[:at]):
            path.write_bytes(damaged)
            try:
                assert read_record(path).digest == RECORD.digest
            except W2MError:
                refused += 1
    assert refused > 1.9 * len(places)


@pytest.mark.parametrize("value", [None, -1, 1.5, "x", [], [[]], {}, {"a": {}}])
def test_a_field_of_any_type_gets_one_line(path, value):
    document = json.loads(path.read_text())
    for name in document:
        path.write_text(json.dumps({**document, name: value}))
        with pytest.raises(W2MError):
            read_record(path)


def test_newer_huge_and_foreign_files_name_their_cause(path):
    path.write_text('{"format": "w2m-record", "version": 2}')
    with pytest.raises(W2MError, match="newer"):
        read_record(path)
    path.write_text("[" * 100_000)
    with pytest.raises(W2MError, match="not a W2M record"):
        read_record(path)
    os.truncate(path, v1.MAX_BYTES + 1)
    with pytest.raises(W2MError, match="at most 64 MB"):
        read_record(path)


def test_another_key_is_an_error_that_says_so():
    with pytest.raises(W2MError, match="key is not the record's"):
        open_decoder(RECORD, Key(b"another"))


def test_a_published_digest_outlives_new_recipients():
    longer = with_more(RECORD, [Message("Bob")])
    assert len(longer.messages) == 3 and longer.digest != RECORD.digest
    assert longer.as_of(RECORD.digest.upper()).messages == RECORD.messages
    assert v1.chained(replace(longer, messages=longer.messages[::-1])).as_of(RECORD.digest) is None
    assert v1.chained(replace(longer, salt=b"other")).as_of(RECORD.digest) is None


def test_recipients_that_could_not_be_told_apart_are_refused():
    with pytest.raises(W2MError, match="mistaken for each other"):
        check_messages([*RECORD.messages, Message("11" + "01" * 23, literal=True)], 48)
    with pytest.raises(W2MError, match="32 bits holds 16"):
        check_messages([Message(str(n)) for n in range(17)], 32)


def test_the_record_of_another_mark_is_never_replaced(path):
    with pytest.raises(W2MError, match="another mark"):
        store(path, read_record(small_record(path.with_name("other.w2m"))))
    assert read_record(path).digest == RECORD.digest
