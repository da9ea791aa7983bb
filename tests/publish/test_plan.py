import pytest

from w2m_ns.mark.codeword import Message
from w2m_ns.publish.plan import copy_name, plan


def test_names_are_safe_and_distinct_on_any_disk(tmp_path):
    texts = [
        "Ann",
        "ann",
        "ANN.",
        "../../up",
        "/a/b",
        "C:\\x",
        "CON",
        "-rf",
        "..",
        "a\0b\nc",
        "李" * 500,
        "😀",
        "𐐀" * 99,
    ]
    names = [copy_name(Message(text)) for text in texts]
    assert len({name.casefold() for name in names}) == len(texts)
    for name in names:
        assert name[0].isalnum() and name.replace("-", "").isalnum()
        (tmp_path / f"{name}.compressed.ply").touch()


@pytest.mark.parametrize(
    ("ending", "output", "copy", "record"),
    [
        (".ply", "out.SPZ", "out.SPZ", "out.w2m"),
        (".compressed.ply", "copies", f"copies/{copy_name(Message('Ann'))}.compressed.ply", "copies.w2m"),
        ("", "copies", f"copies/{copy_name(Message('Ann'))}", "copies.w2m"),
        ("", "city/lod-meta.json", "city", "city.w2m"),
    ],
)
def test_where_copies_and_records_go(tmp_path, ending, output, copy, record):
    result = plan(tmp_path / output, {Message("Ann"): ending})
    assert (result.copies, result.record) == ({Message("Ann"): tmp_path / copy}, tmp_path / record)
