"""`w2m embed --blind` with stand-ins for the decoder and the training; tests/test_api.py has the real ones."""

import json
import shutil
from contextlib import nullcontext
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from ledgers import blind_record
from publishing import DESIGN, complaint, copy_of, even_design, files, w2m
from scenes import orbit, screenshots, textured_ball

from w2m_ns import api
from w2m_ns.blind.config import LoopConfig
from w2m_ns.blind.decoders.keyed import KeyedDecoder
from w2m_ns.errors import W2MError
from w2m_ns.files.splats import read_splat, write_splat
from w2m_ns.gaussians import SH_C0
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.key import create_key, load_key
from w2m_ns.mark.reading import Reading
from w2m_ns.mark.record import dump_record, load_record, locked, read_record, write_record
from w2m_ns.publish import batch, training
from w2m_ns.publish.options import EmbedConfig
from w2m_ns.publish.original import Original
from w2m_ns.publish.publisher import Publisher
from w2m_ns.publish.summary import UnreadableMark
from w2m_ns.verify import Verifier

SIZE = 64
CODEWORDS, CONFIGS = [], []
NASTY = "[red]<script>\x1b[2J../Zoë"


def pictures(splat, count):
    return screenshots(read_splat(splat).gaussians, orbit(count, SIZE, seed=7))


class PaintReader:
    """Reads a scene that `Painter` made blue, with a shade of red that stands for a codeword."""

    kind, size, ignores_margins = "keyed", SIZE, True

    def __init__(self, bits):
        self.bits = bits

    def state(self):
        return {"bits": np.array(self.bits)}

    def to(self, device):
        return self

    def read(self, picture):
        logits = np.random.default_rng(0).normal(scale=0.1, size=self.bits)
        painted = (picture[2] > 0.93) & (picture[1] < 0.06)
        if painted.float().mean() > 0.02:
            logits += CODEWORDS[round(10 * float(picture[0][painted].median()))]
        return Reading(logits[None][:0], logits)


class Painter:
    def __init__(self, gaussians, anchor_of, cameras, reader, signs, config):
        self.gaussians, self.signs = gaussians, signs
        CONFIGS.append(config)

    def run(self, progress):
        colour = torch.tensor([len(CODEWORDS) / 10, 0, 1])
        CODEWORDS.append(self.signs)
        return replace(self.gaussians, sh0=((colour - 0.5) / SH_C0).repeat(len(self.gaussians), 1))


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """A folder with a scene, and copies for Ann and Bob."""
    folder = tmp_path_factory.mktemp("example")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(DESIGN, even_design)
        patch.setattr(training, "Embedder", Painter)
        patch.setattr("w2m_ns.verify.verifier.BlindDetector", lambda reader: reader)
        patch.setattr(training, "BlindDetector", lambda reader: reader)
        patch.setattr(training, "calibrate", lambda scene, cameras, key, salt, bits, **_: PaintReader(bits))
        patch.setattr(training, "survey", lambda scene, count, seed: orbit(4, SIZE, seed))
        patch.setattr(KeyedDecoder, "from_state", lambda key, salt, state: PaintReader(int(state["bits"])))
        with pytest.MonkeyPatch.context() as inside:
            inside.chdir(folder)
            write_splat("scene.ply", textured_ball(2000))
            assert (
                w2m(*["embed", "scene.ply", "--output", "copies", "--message", "Ann", "--message", "Bob", "--blind"])
                == 0
            )
        yield folder


@pytest.fixture
def work(example, tmp_path, monkeypatch, capsys):
    shutil.copytree(example, tmp_path / "work")
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    del CODEWORDS[2:]
    capsys.readouterr()


def blind_verdict(splat, record):
    verifier = Verifier(read_record(record), load_key())
    return verifier.judge(verifier.read(pictures(splat, 1)[0]))


def test_a_batch_resumes_and_hostile_text_stays_text(work, capsys, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    Path("list.txt").write_text(f"Ann\n{NASTY}\n", encoding="utf-8")
    command = ["embed", "scene.ply", "--output", "copies", "--messages", "list.txt", "--blind"]
    before = files("copies")
    monkeypatch.setattr(training, "calibrate", None)
    with monkeypatch.context() as patch:
        patch.setattr(Painter, "run", interrupt)
        assert w2m(*command) == 130
    assert files("copies") == before
    assert read_record("copies.w2m", load_key()).messages == (Message("Ann"), Message("Bob"), Message(NASTY))

    assert w2m(*command) == 0
    assert files("copies") == {**before, copy_of(NASTY): copy_of(NASTY).read_bytes()}
    assert blind_verdict(copy_of(NASTY), "copies.w2m").message == NASTY
    printed = capsys.readouterr().out
    assert f"Kept {copy_of('Ann')}" in printed and r"[red]<script>\x1b[2J../Zoë" in printed and "\x1b" not in printed


def test_literal_bits_come_back_through_a_lossy_format(work):
    bits = "0" * 32 + "10" * 8
    assert w2m("embed", "scene.ply", "--output", "one.spz", "--message-bits", bits, "--psnr", 30) == 0
    verdict = blind_verdict("one.spz", "one.w2m")
    assert (verdict.message, verdict.bits) == (bits, bits)


def test_a_lost_copy_comes_out_the_same_without_training(work, monkeypatch):
    monkeypatch.setattr(training, "Embedder", None)
    Path("scene.ply").unlink()
    assert w2m("embed", "copies.w2m", "--output", "again.ply", "--message", "Bob") == 0
    assert Path("again.ply").read_bytes() == copy_of("Bob").read_bytes()


@pytest.mark.parametrize("ending", [".ply", ".sog"])
def test_a_reshaped_copy_keeps_its_shapes_when_made_again(work, monkeypatch, ending):
    paint, made, again = Painter.run, Path(f"cy{ending}"), Path(f"again{ending}")
    monkeypatch.setattr(
        Painter, "run", lambda self, _: replace(paint(self, _), log_scales=self.gaussians.log_scales + 0.25)
    )
    api.embed("copies.w2m", made, "Cy", config=api.EmbedConfig(seed=3))
    before, after = (read_splat(path).gaussians.log_scales.mean() for path in ("scene.ply", made))
    assert float(after - before) == pytest.approx(0.25, abs=0.01)
    assert api.Issuer("copies.w2m").issue("Cy", again).path.read_bytes() == made.read_bytes()


def test_other_options_train_anew(work):
    copy_of("Bob").unlink()
    assert w2m("embed", "copies.w2m", "--output", "copies", "--message", "Bob", "--steps", 5) == 0
    assert len(CODEWORDS) == 3 and CONFIGS[-1].steps == 5


@pytest.mark.parametrize(
    ("options", "blind"),
    [("", False), ("--psnr 38 --device cpu", False)]
    + [(option, True) for option in ("--steps 720", "--seed 0", "--decoder keyed", "--bits 64", "--robustness 1")],
)
def test_any_of_its_options_asks_for_the_blind_mark(work, options, blind):
    assert w2m("embed", "copies.w2m", "--output", "copies", "--message", "Cy", *options.split()) == 0
    (copy,) = read_record("copies.w2m", load_key()).copies(Message("Cy"))
    assert copy.blind == blind and len(CODEWORDS) == 2 + blind


def test_equal_options_mean_the_same():
    for each in fields(LoopConfig):
        assert EmbedConfig(**{each.name: each.default or 30}).wants_blind == (each.name != "psnr")
    changed = replace(EmbedConfig(psnr=38), psnr=40)
    assert changed == EmbedConfig(psnr=40) and not changed.wants_blind and changed.recipe() == {"psnr": 40}
    assert EmbedConfig(steps=400, seed=3, size=99).recipe() == {"blind": True, "seed": 3}


@pytest.mark.parametrize(("psnr", "fingerprint"), [(30, 42), (36, 45), (42, 48)])
def test_the_two_marks_share_the_psnr(work, psnr, fingerprint):
    assert w2m("embed", "copies.w2m", "--output", "cy.ply", "--message", "Cy", "--blind", "--psnr", psnr) == 0
    assert 45 - 20 * np.log10(read_record("copies.w2m", load_key()).copies()[-1].gain) == pytest.approx(fingerprint)
    assert 10 ** (-CONFIGS[-1].psnr / 10) + 10 ** (-fingerprint / 10) == pytest.approx(10 ** (-psnr / 10))


def test_a_record_gains_a_decoder_and_its_earlier_digest_holds(work, capsys):
    early = api.embed("scene.ply", "plain", "Ann")
    assert early.copies[0].summary.bit_accuracy is None and early.copies[0].summary.pooled.bits is None
    assert w2m("embed", "plain.w2m", "--output", "plain", "--message", "Ann", "--blind") == 2
    assert "without a blind mark" in complaint(capsys)
    late = api.embed("plain.w2m", "plain", "Bob", bits=48)
    record = read_record("plain.w2m")
    assert (record.bits, record.as_of(early.digest).bits, late.copies[0].summary.bit_accuracy) == (48, None, 1.0)
    assert blind_verdict(late.copies[0].path, "plain.w2m").message == "Bob"


def test_a_version_1_record_takes_no_copies_and_knows_its_own(work, capsys, monkeypatch, tmp_path):
    salt, scene = read_record("copies.w2m").salt, read_splat("scene.ply").gaussians
    write_record("old.w2m", blind_record(load_key(), salt, PaintReader(64), [Message("Bob")], scene))
    before = files()
    for source in "scene.ply", "old.w2m":
        assert w2m("embed", source, "--output", "old.ply", "--message", "Cy") == 2
        assert "takes no new copies" in complaint(capsys) and files() == before
    with pytest.raises(W2MError, match="takes no new copies"):
        api.Issuer("old.w2m")

    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "none"))  # as if an earlier release had made the copy
    Path("copies.w2m").unlink()
    copy_of("Bob").rename("renamed.ply")
    assert w2m("embed", "renamed.ply", "--output", "erin.ply", "--message", "Erin") == 2
    assert 'issued to "Bob"' in complaint(capsys)


def publisher_of(scene, path, config, record=None):
    original = Original.of_scene(scene, orbit(6, SIZE), orbit(2, SIZE, seed=1), torch.arange(len(scene)))
    return Publisher(original, record or original.new_record(load_key(), None, None), path, load_key(), config, None)


def test_a_caller_may_train_and_resume_by_itself(work):
    scene, cy, place = textured_ball(1500), Message("Cy"), (Path("run/mark.w2m"), EmbedConfig(blind=True))
    first = publisher_of(scene, *place)
    first.admit([cy])
    second = publisher_of(scene, *place, load_record(dump_record(first.record)))
    trained = second.blind.embedder(second.record, cy).run(None)
    assert not Path("run").exists()
    second.issue(cy, Path("run/splat.ply"), trained)
    assert read_record("run/mark.w2m").digest == first.record.digest
    assert torch.equal(read_splat("run/splat.ply").gaussians.sh0, second.marked(cy, trained).sh0)


@pytest.mark.parametrize(("share", "psnr", "written"), [(0.65, None, True), (0.65, 30, False), (0.2, None, False)])
def test_a_blind_mark_too_faint_to_read_is_made_stronger_unless_a_quality_was_set(work, share, psnr, written):
    scene, cy = textured_ball(1500), Message("Cy")
    publisher = publisher_of(scene, Path("cy.w2m"), EmbedConfig(psnr, blind=True))
    publisher.admit([cy])
    faint = replace(scene, sh0=scene.sh0.lerp(publisher.blind.embedder(publisher.record, cy).run(None).sh0, share))
    with nullcontext() if written else pytest.raises(UnreadableMark):
        publisher.issue(cy, Path("cy.ply"), faint)
    assert Path("cy.ply").exists() == written
    if written:  # and the record has what it takes to make that very copy again
        assert publisher.issue(cy, Path("again.ply")).path.read_bytes() == Path("cy.ply").read_bytes()


def test_a_process_that_waited_for_the_lock_shares_the_winners_record(work, monkeypatch):
    def won_by_another(path):
        shutil.copy("copies.w2m", path)
        return locked(path)

    monkeypatch.setattr(batch, "locked", won_by_another)
    monkeypatch.setattr(training, "calibrate", None)
    assert w2m("embed", "scene.ply", "--output", "more", "--message", "Cy", "--blind") == 0
    assert read_record("more.w2m").digests[:-1] == read_record("copies.w2m").digests


def test_a_first_run_shows_the_new_key_and_the_generated_id(work, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "fresh"))
    assert w2m("embed", "scene.ply", "--output", "out.splat") == 0
    printed, record = capsys.readouterr().out, read_record("out.w2m", load_key())
    assert "Back it up" in printed and f'"{record.messages[0]}"' in printed and record.digest in printed
    secret, stored = (tmp_path / "fresh/w2m/key").read_text().split(":")[-1][:64], Path("out.w2m").read_bytes()
    assert secret not in printed and secret.encode() not in stored and bytes.fromhex(secret) not in stored


def test_given_cameras_are_split_into_trained_on_and_held_out(work):
    poses = [np.linalg.inv(camera.world_to_camera) @ np.diag([1, -1, -1, 1]) for camera in orbit(10, seed=5)]
    frames = [{"file_path": f"{index}.png", "transform_matrix": pose.tolist()} for index, pose in enumerate(poses)]
    Path("transforms.json").write_text(json.dumps({"w": 64, "h": 64, "fl_x": 64, "fl_y": 64, "frames": frames}))
    original = Original.of_file(Path("scene.ply"), Path("transforms.json"))
    marker = training.BlindMarker(original, load_key(), EmbedConfig(device="cpu"))
    train, held_out = ({tuple(view.position.round(4)) for view in views} for views in (marker.train, marker.held_out))
    assert held_out and not train & held_out
    assert train | held_out > {tuple(pose[:3, 3].round(4)) for pose in poses}


@pytest.mark.parametrize("options", ["--decoder hidden --decoder-file d.pth", "--bits 16"])
def test_sixteen_bits_are_checked_but_never_called_found(work, capsys, monkeypatch, options):
    monkeypatch.setattr(training.HiddenDecoder, "load", lambda file, size: PaintReader(16))
    assert w2m("embed", "scene.ply", "--output", "out.ply", *options.split()) == 0
    assert "can never be reported as found" in capsys.readouterr().out
    verdict = blind_verdict("out.ply", "out.w2m")
    assert (verdict.found, verdict.bit_accuracy, verdict.p_value) == (False, 1.0, 2.0**-16)


def test_a_blind_mark_that_cannot_be_read_leaves_nothing(work, capsys, monkeypatch):
    monkeypatch.setattr(Painter, "run", lambda self, progress: self.gaussians)
    before = files()
    assert w2m("embed", "scene.ply", "--output", "out.ply", "--blind") == 2
    assert "cannot be read back" in complaint(capsys)
    assert files() == before


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("embed scene.ply --output scene.ply", "never overwritten"),
        ("embed scene.ply --output link.ply", "never overwritten"),
        ("embed scene.ply --output small.ply", "already exists"),
        ("embed scene.ply --output bobs.ply --message Cy --record copies.w2m", "already exists"),
        ("embed scene.ply --output out.obj", "name ends in"),
        ("embed scene.ply --output out.ply --message A --message B", "must be a folder"),
        ("embed scene.ply --output out.ply --record index.html", "not a W2M record"),
        ("embed scene.ply --output out.ply --record out.ply", "cannot be the record"),
        ("embed scene.ply --output out.ply --psnr nan", "PSNR must"),
        ("embed scene.ply --output out.ply --bits 17", "not 17"),
        ("embed scene.ply --output out.ply --bits 48 --message-bits 0101", "4 literal bits"),
        ("embed scene.ply --output out.ply --decoder hidden", "go together"),
        ("embed scene.ply --output out.ply --key-file typo.key", "no key at"),
        ("embed scene.ply --output out.ply --cameras away.json", "do not see the splat"),
        ("embed small.ply --output out.ply", "too small"),
        ("embed bobs.ply --output copies --message Cy", 'issued to "Bob"'),
        ("embed other.ply --output copies --message Cy", "another scene"),
        ("embed copies.w2m --output out.ply --record other.w2m", "Leave out --record"),
        ("embed copies.w2m --output out.ply --key-file other.key", "key is not the record's"),
        ("embed missing.w2m --output out.ply", "Cannot read the record"),
        ("embed scene.ply --output out.ply --column Name", "--messages"),
        ("embed scene.ply --output index.html/out.ply", "Cannot write"),
        ("embed scene.ply --output copies --message Cy --key-file other.key", "key is not the record's"),
        ("embed scene.ply --output copies --message Cy --bits 32", "not 32"),
        ("keygen other.key", "already exists"),
    ],
)
def test_bad_requests_get_one_line_and_change_nothing(work, capsys, monkeypatch, command, cause):
    write_splat("other.ply", textured_ball(1200, seed=1))
    write_splat("small.ply", textured_ball(100))
    shutil.copy(copy_of("Bob"), "bobs.ply")
    Path("link.ply").symlink_to("scene.ply")
    Path("index.html").write_text("mine")
    away = {"file_path": "a.png", "transform_matrix": [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, -5], [0, 0, 0, 1]]}
    Path("away.json").write_text(json.dumps({"w": 64, "h": 64, "fl_x": 64, "fl_y": 64, "frames": [away] * 3}))
    create_key(Path("other.key"))
    monkeypatch.setattr(training, "calibrate", None)
    monkeypatch.setattr(training, "Embedder", None)
    monkeypatch.setattr(DESIGN, None)
    before = files()
    assert w2m(*command.split()) == 2
    assert cause in complaint(capsys)
    assert files() == before
