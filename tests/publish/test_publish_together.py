"""Threads and processes that issue from one record at once."""

import hashlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import pytest
from publishing import copy_of

from w2m_ns import api
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.key import load_key
from w2m_ns.mark.record import read_record
from w2m_ns.publish.inspector import Inspector

pytestmark = pytest.mark.usefixtures("first")


def test_a_shop_never_takes_anothers_entry_for_a_new_recipients():
    shop = api.Issuer("copies.w2m")
    api.Issuer("copies.w2m", config=api.EmbedConfig(psnr=30)).issue("Cy", "copies", details={"Order": "Cy's"})
    shop.issue("Dana", "copies")
    (entry,) = read_record("copies.w2m", load_key()).copies(Message("Dana"))
    assert (entry.gain, entry.columns) == (1, {})


@pytest.mark.parametrize(
    ("rival", "psnr", "place", "refusal"),
    [
        ("Cy", None, copy_of("Cy"), None),
        ("Erin", None, copy_of("Cy"), "already exists"),
        ("Cy", 30, "cy.ply", "strength"),
    ],
)
def test_a_batch_that_is_overtaken_keeps_the_others_file_and_goes_on(monkeypatch, rival, psnr, place, refusal):
    other, inspect, theirs = api.Issuer("copies.w2m", config=api.EmbedConfig(psnr)), Inspector.inspect, []

    def overtaken(*given):
        monkeypatch.setattr(Inspector, "inspect", inspect)
        theirs.append(other.issue(rival, place).path.read_bytes())
        return inspect(*given)

    monkeypatch.setattr(Inspector, "inspect", overtaken)
    with pytest.raises(api.IncompleteBatch, match=refusal) if refusal else nullcontext():
        assert [copy.resumed for copy in api.embed("copies.w2m", "copies", ["Cy", "Dana"]).copies] == [True, False]
    assert [Path(place).read_bytes()] == theirs and copy_of("Dana").exists()
    assert len(read_record("copies.w2m", load_key()).copies(Message("Cy"))) == (rival == "Cy")


def test_two_who_start_one_record_for_one_file_share_it():
    with ThreadPoolExecutor(2) as threads:
        results = list(threads.map(lambda _: api.embed("scene.ply", "cy.ply", "Cy"), range(2)))
    assert (
        sorted(each.copies[0].resumed for each in results) == [False, True] and results[0].digest == results[1].digest
    )


FORKING = """
import multiprocessing, sys, torch
from w2m_ns import api

def sell(name):
    worker = multiprocessing.get_context("fork").Process(target=shop.issue, args=(name, f"{name}.spz"), daemon=True)
    worker.start()
    worker.join(200)
    assert worker.exitcode == 0, worker.exitcode

torch.set_num_threads(2)
shop = api.Issuer("copies.w2m")
torch.ones(1 << 22).sum()
sell("Cy")
shop.issue("Dana", "Dana.splat")
sell("Erin")
shop.issue("Fay", "Fay.spz")
"""


@pytest.mark.slow
def test_a_shop_may_fork_before_or_after_its_first_copy():
    subprocess.run([sys.executable, "-c", FORKING], check=True, env=os.environ | {"OMP_NUM_THREADS": "2"})
    copies = read_record("copies.w2m", load_key()).copies()
    assert [str(copy.message) for copy in copies[2:]] == ["Cy", "Dana", "Erin", "Fay"]
    assert api.Issuer("copies.w2m").issue("Erin", "again.spz").path.read_bytes() == Path("Erin.spz").read_bytes()


def test_a_shop_issues_from_threads_while_another_adds_to_the_record(monkeypatch):
    shop = api.Issuer("copies.w2m")
    api.embed("copies.w2m", "copies", "Cy")
    monkeypatch.setattr("w2m_ns.publish.inspector.photograph", None)  # a further copy gets no full check
    with ThreadPoolExecutor(3) as threads:
        copies = list(threads.map(lambda name: shop.issue(name, "sold", details={"Order": name}), "123"))
    record = read_record("copies.w2m", load_key())
    assert shop.digest == record.digest and set(map(str, record.messages)) == {"Ann", "Bob", "Cy", *"123"}
    for copy in copies:
        (entry,) = record.copies(copy.message)
        assert (entry.sha256, entry.format) == (hashlib.sha256(copy.path.read_bytes()).hexdigest(), "ply")
        assert entry.columns == {"Order": copy.message.text}
    assert shop.issue("Ann", "ann.ply").path.read_bytes() == copy_of("Ann").read_bytes()
    assert shop.issue("Ann", "ann.ply").resumed
