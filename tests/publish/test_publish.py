"""What a copy is, what the record keeps of it, and how it is made again."""

import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from carriers import brightened
from PIL import Image
from publishing import complaint, copy_of, drawable, files, w2m

from w2m_ns import api
from w2m_ns.files.splat_formats import FORMATS
from w2m_ns.fingerprint.carrier import Carrier
from w2m_ns.gaussians import SH_C0
from w2m_ns.mark.chips import chips
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.key import load_key
from w2m_ns.mark.record import read_record
from w2m_ns.publish.issued_index import index_path

pytestmark = pytest.mark.usefixtures("first")


def test_a_copy_is_the_original_with_its_recipients_chips():
    record, key = read_record("copies.w2m"), load_key()
    (part,) = record.parts(key)
    for name in ("Ann", "Bob"):
        change = Carrier.joined([part.carrier]).change(chips(record.seed(key, Message(name))))
        marked = brightened(part.gaussians, change)
        torch.testing.assert_close(drawable(copy_of(name)).sh0, marked.sh0, rtol=0, atol=0.0071)  # the dither
    assert 0.01 < SH_C0 * (marked.sh0 - drawable("scene.ply").sh0).std() < 0.02


def test_what_shows_the_original_or_names_clients_is_private(first, home):
    assert sorted(Path("copies").iterdir()) == [copy_of("Ann"), copy_of("Bob")]
    assert Image.open(first.proof_sheet).height > 4 * 192
    assert {path.stat().st_mode & 0o777 for path in (first.record, first.proof_sheet, index_path())} == {0o600}
    single = api.embed("scene.ply", "site/a.spz", "Cy")
    api.embed("scene.ply", "site/copies", "Cy")
    api.Issuer("site/a.w2m").issue("Dana", "site/b.glb")
    assert {path.suffix for path in files(home / "studio")} == {".ply", ".spz", ".glb", ".w2m"}
    assert single.proof_sheet != first.proof_sheet and single.proof_sheet.parent == home / "data/w2m/proofs"


def test_work_goes_on_where_the_users_folder_cannot_be_written(monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(Path("scene.ply").absolute()))
    assert api.embed("copies.w2m", "cy.spz", "Cy").proof_sheet is None and Path("cy.spz").exists()


@pytest.mark.parametrize("format", FORMATS)
def test_a_lost_copy_comes_out_the_same_from_the_record_alone(format):
    api.embed("scene.ply", "more", ["Cy", "Dana"], record="copies.w2m", format=format, config=api.EmbedConfig(psnr=40))
    before, digest = files("more"), read_record("copies.w2m").digest
    Path("scene.ply").unlink()
    shutil.rmtree("more")
    assert w2m("embed", "copies.w2m", "--output", "more", "--message", "Dana", "--message", "Cy") == 0
    assert files("more") == before and read_record("copies.w2m").digest == digest


@pytest.mark.parametrize("backup", [False, True])
def test_a_recipient_gets_one_strength_only(capsys, backup):
    shutil.copy("copies.w2m", "backup")
    strong = api.embed("scene.ply", "cy.ply", "Cy", record="copies.w2m", config=api.EmbedConfig(psnr=30)).copies[0]
    if backup:
        shutil.copy("backup", "copies.w2m")
    assert w2m("embed", "copies.w2m", "--output", "more", "--message", "Cy", "--message", "Dana", "--psnr", 38) == 2
    assert "another strength, made with --psnr 30" in complaint(capsys) and [*files("more")] == [
        copy_of("Dana", folder="more")
    ]
    with pytest.raises(api.W2MError, match="made without --psnr"):
        api.Issuer("copies.w2m", config=api.EmbedConfig(psnr=30)).issue("Ann", "ann.spz")
    same = api.EmbedConfig(psnr=30) if backup else None
    assert (
        api.embed("scene.ply", "again.ply", "Cy", record="copies.w2m", config=same).copies[0].path.read_bytes()
        == strong.path.read_bytes()
    )


@pytest.mark.parametrize(
    "edit",
    [
        {"gain": 3.0},
        {"gain": 3.0, "seal": ""},
        {"gain": 10**0.75, "recipe": {"psnr": 30}},
        {"format": "spz"},
        {"change": {"sh0": {}}},
        None,
    ],
)
def test_an_entry_that_was_changed_gives_no_copy(capsys, edit):
    """Version 2 had its entries in plain text, and an upgrade takes them as they are."""
    if edit:
        book = read_record("copies.w2m", load_key()).book
        book.change(Message("Ann"), lambda ann: replace(ann, entries=(replace(ann.entries[0], **edit),)))
    else:
        with closing(sqlite3.connect("copies.w2m")) as connection, connection:
            connection.execute("UPDATE copies SET facts = (SELECT facts FROM copies WHERE link = 2) WHERE link = 1")
    index_path().unlink()
    assert (
        w2m("embed", "scene.ply", "--record", "copies.w2m", "--output", "more", "--message", "Ann", "--message", "Bob")
        == 2
    )
    assert "is damaged or was edited" in complaint(capsys) and [*files("more")] == [copy_of("Bob", folder="more")]


def test_every_order_is_kept_once(capsys):
    def orders(name):
        return [dict(row.columns) for row in api.list_records("copies.w2m").ledgers[0].rows if row.message.text == name]

    shutil.copy("copies.w2m", "backup")
    for order, said in (1, False), (2, True), (2, False):
        Path("clients.csv").write_text(f"Name,Order\nCy,{order}\n")
        assert w2m("embed", "copies.w2m", "--output", "copies", "--messages", "clients.csv", "--column", "Name") == 0
        assert ("gained this order" in capsys.readouterr().out) == said
    shop = api.Issuer("copies.w2m")
    assert shop.issue("Cy", "copies", details={"Order": "3"}).resumed
    assert shop.issue("Cy", "elsewhere.ply", details={"Order": "4"}).ordered_again
    api.embed("copies.w2m", "copies", [api.Recipient(Message("Cy"), {"Order": order}) for order in "456"])
    assert orders("Cy") == [{"Order": order} for order in "123456"]
    shutil.copy("backup", "copies.w2m")
    api.embed("copies.w2m", "copies", api.Recipient(Message("Cy"), {"Order": "7"}))
    assert orders("Cy") == [{"Order": "7"}]


def test_a_tables_other_columns_go_into_the_record():
    Path("clients.csv").write_text("Name,Email\nJohn Smith,a@example.com\nJohn Smith,b@example.com\n")
    assert w2m("embed", "copies.w2m", "--output", "copies", "--messages", "clients.csv", "--column", "Email") == 0
    listed = [(str(copy.message), copy.columns) for copy in read_record("copies.w2m", load_key()).copies()[2:]]
    assert listed == [("a@example.com", {"Name": "John Smith"}), ("b@example.com", {"Name": "John Smith"})]


def test_a_backup_from_before_a_copy_lists_its_recipient_again():
    shutil.copy("copies.w2m", "backup")
    digest = api.embed("scene.ply", "copies", "Cy").digest
    shutil.copy("backup", "copies.w2m")
    again = api.embed("scene.ply", "copies", "Cy")
    assert again.copies[0].resumed and again.digest == digest


def test_rerunning_without_a_message_keeps_the_copy():
    made, kept = (api.embed("scene.ply", "out.spz") for _ in range(2))
    assert (kept.copies[0].message, kept.copies[0].resumed, kept.digest) == (made.copies[0].message, True, made.digest)
