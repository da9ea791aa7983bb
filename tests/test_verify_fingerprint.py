"""Verdicts under version 2 records, with stand-ins that read a picture's pixels as evidence and as logits."""

import json
import weakref
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scenes import textured_ball

from w2m_ns.blind.decoders.keyed import KeyedDecoder
from w2m_ns.cli import main
from w2m_ns.errors import W2MError
from w2m_ns.files.pictures import to_bytes, write_picture
from w2m_ns.files.splats import write_splat
from w2m_ns.mark.chips import CHIPS, chance, chip_seed, chips
from w2m_ns.mark.codeword import Message, signs
from w2m_ns.mark.key import load_key
from w2m_ns.mark.reading import Reading
from w2m_ns.mark.record import Part, Record, write_record
from w2m_ns.verify import Observation, Verifier

KEY_FILE = Path(__file__).parent / "stored/v1-test-key.txt"
KEY, SALT = load_key(KEY_FILE), b"sixteen bytes..."
ANN, BOB = Message("Ann"), Message("Bob")
CLIENTS = [ANN, BOB, *(Message(f"client {n}") for n in range(98))]


@dataclass
class Evidence:
    sums: np.ndarray
    located: bool = True
    sightings: tuple = ()

    @staticmethod
    def pool(parts):
        return Evidence(sum(part.sums for part in parts), any(part.located for part in parts))


class Pixels:
    """A grey picture of 64 x 128 is the scene, and its pixels are the evidence. Any splat is Bob's."""

    def picture(self, image):
        located = image.shape[1:] == (64, 128)
        return Evidence(image[0].flatten().double().numpy() - 0.5 if located else np.zeros(CHIPS), located)

    def frames(self, images):
        return Evidence.pool([*map(self.picture, images)])

    def scene(self, gaussians):
        return evidence({BOB: 20})


class Decoder:
    kind, size, bits = "keyed", 64, 64

    def state(self):
        return {}


def evidence(strengths, seed=0):
    """Noise, and each message's chips at about this z."""
    marks = (z / CHIPS**0.5 * chips(chip_seed(KEY, SALT, message)) for message, z in strengths.items())
    return Evidence(np.random.default_rng(seed).normal(size=CHIPS) + sum(marks))


def shot(strengths, seed=0):
    return torch.tensor(0.5 + 0.1 * evidence(strengths, seed).sums).reshape(1, 64, 128).expand(3, -1, -1)


def reading(message):
    return Reading(np.zeros((0, 64)), signs(KEY, SALT, message, 64))


def record(messages=CLIENTS, blind=False, salt=SALT):
    made = Record.holding(KEY, salt, [Part(0, textured_ball(10), {})])
    return (made.with_decoder(Decoder()) if blind else made).adding(messages, KEY)


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch):
    monkeypatch.setattr("w2m_ns.verify.verifier.open_fingerprint", lambda *args: Pixels())
    monkeypatch.setattr(KeyedDecoder, "from_state", lambda *args: Decoder())


@pytest.fixture
def w2m(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_record("copies.w2m", record())
    for name, image in (("ann", shot({ANN: 20})), ("original", shot({})), ("other", torch.rand(3, 64, 64))):
        write_picture(f"{name}.png", image)

    def run(*args, record="copies.w2m"):
        code = main(["verify", *args, "--record", record, "--key-file", str(KEY_FILE)])
        out = capsys.readouterr().out
        return code, json.loads(out)["results"] if "--json" in args else out

    return run


def test_each_mark_has_its_own_verdict_and_together_they_share_the_error_rate():
    verifier, seen = Verifier(record(blind=True), KEY), evidence({ANN: 8})
    z = chips(chip_seed(KEY, SALT, ANN)) @ seen.sums / np.linalg.norm(seen.sums)
    alone, blind = verifier.judge(seen, tries=3), verifier.judge(reading(BOB), tries=3)
    assert alone.p_value == pytest.approx(300 * chance(z), rel=1e-3, abs=0) and alone.z == pytest.approx(z, rel=1e-5)
    assert (alone.message, alone.located, alone.bits, alone.bit_accuracy, alone.tries) == ("Ann", True, None, None, 300)
    assert (blind.message, blind.located, blind.z, blind.p_value) == ("Bob", None, None, 300 * 2.0**-64)
    both = verifier.judge(Observation(reading(BOB), seen), tries=3)
    assert {m.message: m.p_value for m in both.matches} == {ANN: 2 * alone.p_value, BOB: 2 * blind.p_value}
    assert both.tries == 600


def test_the_blind_mark_serves_where_the_scene_was_not_located():
    verdict = Verifier(record(blind=True), KEY).judge(Observation(reading(BOB), Evidence(np.zeros(CHIPS), False)))
    assert (verdict.message, verdict.located, verdict.bit_accuracy) == ("Bob", False, 1.0)


def test_colluders_are_named_best_first_and_nobody_else():
    strengths = {CLIENTS[50]: 30, BOB: 20, CLIENTS[7]: 10}
    verdict = Verifier(record(), KEY).judge(evidence(strengths | {ANN: 3}))
    assert [match.message for match in verdict.matches] == list(strengths)


def test_a_long_list_is_shortlisted_without_losing_anyone_who_passes(monkeypatch):
    messages = [Message(f"client {n}") for n in range(800)]
    seen = evidence(dict.fromkeys(messages[::40], 10))
    whole = Verifier(record(messages), KEY).judge(seen)
    monkeypatch.setattr("w2m_ns.mark.shortlist.LONG_LIST", 100)
    short = Verifier(record(messages), KEY).judge(seen)
    assert len(whole.matches) == 20 and [m.message for m in short.matches] == [m.message for m in whole.matches]
    assert short.p_value == pytest.approx(whole.p_value, rel=1e-3, abs=0)


def test_innocent_recipients_get_valid_p_values():
    verifier = Verifier(record(CLIENTS[:10]), KEY)
    p_values = np.array([verifier.judge(evidence({}, seed)).p_value for seed in range(1000)])
    assert 0.02 < (p_values <= 0.2).mean() <= 0.2 and (p_values <= 0.02).mean() <= 0.02


def test_among_several_literals_only_the_fingerprint_names_one():
    first, second = Message("0" * 64, literal=True), Message("01" * 32, literal=True)
    unmarked = Observation(reading(first), evidence({}))
    assert Verifier(record([first, ANN], blind=True), KEY).judge(unmarked).names(first)
    several = record([first, second], blind=True)
    earlier = Verifier(several.as_of(several.digests[1]), KEY, issued=several.messages)
    for verifier in (Verifier(several, KEY), Verifier(several, KEY, [first]), earlier):
        assert not verifier.judge(unmarked).found
    verdict = Verifier(several, KEY).judge(Observation(reading(first), evidence({second: 10})))
    assert [match.message for match in verdict.matches] == [second]


def test_the_scene_without_a_copy_is_told_from_something_else(w2m):
    code, results = w2m("ann.png", "original.png", "other.png", "--json", "--report", "evidence.html")
    assert code == 0 and [(r["message"], r["located"]) for r in results] == [("Ann", True), (None, True), (None, False)]
    assert all(result["bits"] is result["bit_accuracy"] is None for result in results)
    page = Path("evidence.html").read_text()
    assert page.count("scene, but no tested copy") == page.count("nothing like the scene") == 1 and "bits" not in page
    code, lines = w2m("original.png", "other.png")
    assert code == 1 and "your scene, but no copy of yours" in lines.splitlines()[0]
    assert "nothing like your scene" in lines.splitlines()[1]


def test_files_frames_and_pooled_pictures_reach_the_fingerprint(w2m):
    write_splat("stolen.ply", textured_ball(100))
    frames = [Image.fromarray(to_bytes(shot({ANN: 3}, seed))) for seed in range(12)]
    frames[0].save("clip.png", save_all=True, append_images=frames[1:])
    for index, frame in enumerate(frames):
        frame.save(f"frame{index}.png")
    assert [r["message"] for r in w2m("stolen.ply", "clip.png", "frame0.png", "--json")[1]] == ["Bob", "Ann", None]
    assert w2m(*(f"frame{index}.png" for index in range(12)), "--pool", "--json")[1][0]["message"] == "Ann"


def test_a_folder_of_records_holds_one_original_at_a_time_and_survives_a_damaged_one(w2m, monkeypatch):
    alive, most = weakref.WeakSet(), []

    def opened(record, key, progress):
        if record.salt.startswith(b"3"):
            raise W2MError("The record all/Client 3.w2m is damaged.")
        alive.add(detector := Pixels())
        most.append(len(alive))
        return detector

    (alone,) = w2m("ann.png", "--json")[1]
    monkeypatch.setattr("w2m_ns.verify.verifier.open_fingerprint", opened)
    write_record("all/ball.w2m", record())
    for index in range(4):
        write_record(f"all/Client {index}.w2m", record([ANN], salt=b"%d" % index * 16))
    _, results = w2m("ann.png", "original.png", "--json", "--report", "evidence.html", record="all")
    assert [result["record"] for result in results] == ["all/ball.w2m", None] and max(most) == 1
    assert results[0]["p_value"] == pytest.approx(5 * alone["p_value"], rel=1e-9, abs=0)
    assert "Client" not in Path("evidence.html").read_text()
    assert w2m("original.png", record="all")[0] == 2
