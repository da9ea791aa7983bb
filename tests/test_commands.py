"""`w2m embed` and `w2m verify` with a stand-in for the reader and the marking loop; test_api.py has the real ones."""

import hashlib
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scenes import orbit, textured_ball

from w2m_ns import api
from w2m_ns.blind.decoders.keyed import KeyedDecoder
from w2m_ns.cli import main
from w2m_ns.files.pictures import write_picture
from w2m_ns.files.splats import read_splat, write_splat
from w2m_ns.files.video import write_video
from w2m_ns.gaussians import SH_C0
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.key import create_key
from w2m_ns.mark.reading import Reading
from w2m_ns.mark.record import read_record, write_record
from w2m_ns.publish import marking
from w2m_ns.publish.batch import copy_name, locked
from w2m_ns.verify.verifier import screenshots

SIZE = 64
CODEWORDS = []
NASTY = "[red]<script>\x1b[2J../Zoë"


def w2m(*args):
    return main([str(arg) for arg in args])


def copy_of(text):
    return Path("copies") / f"{copy_name(Message(text))}.ply"


def files(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.suffix != ".lock"}


def pictures(splat, count):
    return [image for image, _ in screenshots(read_splat(splat).gaussians, orbit(count, SIZE, seed=7))]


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

    def run(self, progress):
        colour = torch.tensor([len(CODEWORDS) / 10, 0, 1])
        CODEWORDS.append(self.signs)
        return replace(self.gaussians, sh0=((colour - 0.5) / SH_C0).repeat(len(self.gaussians), 1))


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """A folder with a scene, copies for Ann and Bob, and a picture of each."""
    folder = tmp_path_factory.mktemp("example")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(marking, "Embedder", Painter)
        patch.setattr("w2m_ns.verify.verifier.BlindDetector", lambda reader: reader)
        patch.setattr(marking, "calibrate", lambda scene, cameras, key, salt, bits, **_: PaintReader(bits))
        patch.setattr(marking, "survey", lambda scene, count, seed: orbit(4, SIZE, seed))
        patch.setattr(KeyedDecoder, "from_state", lambda key, salt, state: PaintReader(int(state["bits"])))
        with pytest.MonkeyPatch.context() as inside:
            inside.chdir(folder)
            write_splat("scene.ply", textured_ball(2000))
            assert w2m("embed", "scene.ply", "--output", "copies", "--message", "Ann", "--message", "Bob") == 0
            for name, splat in (("ann", copy_of("Ann")), ("bob", copy_of("Bob")), ("clean", "scene.ply")):
                write_picture(f"{name}.png", pictures(splat, 1)[0])
        yield folder


@pytest.fixture
def work(example, tmp_path, monkeypatch, capsys):
    shutil.copytree(example, tmp_path / "work")
    monkeypatch.chdir(tmp_path / "work")
    capsys.readouterr()


@pytest.fixture
def verify(work, capsys):
    def run(*args, record="copies.w2m"):
        capsys.readouterr()
        code = w2m("verify", *args, "--record", record, "--json")
        printed = json.loads(capsys.readouterr().out)
        assert printed["found"] == (code == 0)
        return code, printed["results"]

    return run


def test_each_copy_is_traced_among_a_thousand_recipients(verify):
    write_record("copies.w2m", read_record("copies.w2m").adding(Message(f"client {n}") for n in range(998)))
    code, results = verify("ann.png", "bob.png", "clean.png")
    assert (code, [result["message"] for result in results]) == (0, ["Ann", "Bob", None])
    assert list(results[0]) == ["input", "found", "message", "p_value", "bits", "bit_accuracy"]
    assert results[0]["input"] == "ann.png" and results[0]["bit_accuracy"] > 0.9
    assert results[0]["p_value"] <= 1e-6 < results[2]["p_value"]


def test_a_given_message_is_the_only_one_tested(verify):
    assert verify("ann.png", "--message", "Ann")[0] == 0
    code, (result,) = verify("ann.png", "--message", "Bob")
    assert (code, result["message"]) == (1, None) and result["bit_accuracy"] < 0.8


def test_a_published_digest_covers_only_earlier_recipients(verify, capsys):
    early = read_record("copies.w2m").digests[1]
    assert [result["message"] for result in verify("ann.png", "bob.png", "--digest", early)[1]] == ["Ann", None]
    assert w2m("verify", "ann.png", "--record", "copies.w2m", "--digest", "0" * 64) == 2
    assert "ever had the digest" in capsys.readouterr().err


def test_folders_and_pooling(verify):
    for index, image in enumerate(pictures(copy_of("Bob"), 3)):
        write_picture(f"leak/deep/{index}.PNG", image)
    Path("leak/notes.txt").touch()
    Path("leak/._0.png").touch()
    assert [result["input"] for result in verify("leak")[1]] == [f"leak/deep/{index}.PNG" for index in range(3)]
    assert [result["message"] for result in verify("leak", "--pool")[1]] == ["Bob"]


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg program")
def test_a_video(verify):
    write_video("clip.mp4", pictures(copy_of("Ann"), 6), crf=18)
    (film,), (still,) = verify("clip.mp4")[1], verify("ann.png")[1]
    assert film["message"] == "Ann"
    assert film["p_value"] == pytest.approx(2 * still["p_value"], rel=1e-6, abs=0)  # Both readings are paid for.


def test_an_unreadable_input_does_not_stop_the_others(verify):
    Path("broken.png").write_bytes(Path("ann.png").read_bytes()[:200])
    Path("broken.ply").write_bytes(b"ply\n")
    Path("empty").mkdir()
    code, results = verify("broken.png", "broken.ply", "missing.mp4", "empty", "ann.png")
    assert code == 0 and [result["found"] for result in results] == [False] * 4 + [True]
    assert all(result["input"] in result["error"] for result in results[:4])
    assert verify("broken.png", "clean.png")[0] == 2
    assert verify("clean.png")[0] == 1


def test_a_folder_of_records_names_the_asset_and_pays_for_each(verify):
    record = read_record("copies.w2m")
    write_record("all/ball.w2m", record)
    write_record("all/other/mark.w2m", replace(record, salt=b"another asset"))
    write_record("all/foreign.w2m", replace(record, key_fingerprint="0" * 64))
    (alone,), (among,) = verify("ann.png")[1], verify("ann.png", record="all")[1]
    assert (among["record"], among["message"]) == ("all/ball.w2m", "Ann")
    assert among["p_value"] == pytest.approx(2 * alone["p_value"], rel=1e-9, abs=0)
    assert verify("clean.png", record="all")[0] == 2


def test_the_report_holds_the_evidence_and_no_other_recipient(verify):
    for _ in range(2):
        assert verify("ann.png", "missing.png", "--report", "evidence.html")[0] == 0
    page = Path("evidence.html").read_text()
    assert hashlib.sha256(Path("ann.png").read_bytes()).hexdigest() in page
    assert read_record("copies.w2m").digest in page
    assert "Ann" in page and "missing.png does not exist" in page and "Bob" not in page


def test_a_batch_resumes_and_hostile_text_stays_text(work, capsys, monkeypatch):
    Path("list.txt").write_text(f"Ann\n{NASTY}\n", encoding="utf-8")
    command = ["embed", "scene.ply", "--output", "copies", "--messages", "list.txt"]
    before = files("copies")
    monkeypatch.setattr(marking, "calibrate", None)
    with monkeypatch.context() as patch:
        patch.setattr(marking, "write_verified", lambda *args, **options: (_ for _ in ()).throw(KeyboardInterrupt))
        assert w2m(*command) == 130
    assert files("copies") == before
    assert read_record("copies.w2m").messages == (Message("Ann"), Message("Bob"), Message(NASTY))

    assert w2m(*command) == 0
    assert files("copies") == {**before, copy_of(NASTY): copy_of(NASTY).read_bytes()}
    write_picture("leak.png", pictures(copy_of(NASTY), 1)[0])
    assert w2m("verify", "leak.png", "--record", "copies.w2m", "--report", "evidence.html") == 0
    printed = capsys.readouterr().out
    assert f"Kept {copy_of('Ann')}" in printed and printed.count(r"[red]<script>\x1b[2J../Zoë") == 2
    assert "\x1b" not in printed and "<script>" not in Path("evidence.html").read_text()


def test_literal_bits_come_back_through_a_lossy_format(verify):
    bits = "0" * 32 + "10" * 8
    assert w2m("embed", "scene.ply", "--output", "one.spz", "--message-bits", bits) == 0
    code, (result,) = verify("one.spz", record="one.w2m")
    assert (code, result["message"], result["bits"]) == (0, bits, bits)


def test_a_process_that_waited_for_the_lock_shares_the_winners_record(work, monkeypatch):
    def won_by_another(path):
        shutil.copy("copies.w2m", path)
        return locked(path)

    monkeypatch.setattr(marking, "locked", won_by_another)
    monkeypatch.setattr(marking, "calibrate", None)
    assert w2m("embed", "scene.ply", "--output", "more", "--message", "Cy") == 0
    assert read_record("more.w2m").digests[:-1] == read_record("copies.w2m").digests


def test_a_first_run_shows_the_new_key_and_the_generated_id(work, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "fresh"))
    assert w2m("embed", "scene.ply", "--output", "out.splat") == 0
    printed, record = capsys.readouterr().out, read_record("out.w2m")
    assert "Back it up" in printed and f'"{record.messages[0]}"' in printed and record.digest in printed
    secret = (tmp_path / "fresh/w2m/key").read_text().split(":")[-1][:64]
    assert secret not in printed + Path("out.w2m").read_text()


def test_given_cameras_are_split_into_trained_on_and_held_out(work):
    poses = [np.linalg.inv(camera.world_to_camera) @ np.diag([1, -1, -1, 1]) for camera in orbit(10, seed=5)]
    frames = [{"file_path": f"{index}.png", "transform_matrix": pose.tolist()} for index, pose in enumerate(poses)]
    Path("transforms.json").write_text(json.dumps({"w": 64, "h": 64, "fl_x": 64, "fl_y": 64, "frames": frames}))
    views = marking.Original(Path("scene.ply"), Path("transforms.json")).views
    train, held_out = ({tuple(camera.position.round(4)) for camera in cameras} for cameras in views)
    assert held_out and not train & held_out
    assert train | held_out >= {tuple(pose[:3, 3].round(4)) for pose in poses}


def test_sixteen_bits_are_checked_but_never_called_found(verify, capsys, monkeypatch):
    monkeypatch.setattr(marking.HiddenDecoder, "load", lambda file, size: PaintReader(16))
    assert w2m("embed", "scene.ply", "--output", "out.ply", "--decoder", "hidden", "--decoder-file", "d.pth") == 0
    assert "can never be reported as found" in capsys.readouterr().out
    write_picture("out.png", pictures("out.ply", 1)[0])
    code, (result,) = verify("out.png", record="out.w2m")
    assert (code, result["bit_accuracy"], result["p_value"]) == (1, 1.0, 2.0**-16)


def test_a_mark_that_the_format_loses_leaves_nothing(work, capsys, monkeypatch):
    monkeypatch.setattr("w2m_ns.publish.export.write_splat", lambda path, *_: shutil.copy("scene.ply", path))
    before = files()
    assert w2m("embed", "scene.ply", "--output", "out.ply") == 2
    assert "cannot be read back" in capsys.readouterr().err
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
        ("embed scene.ply --output out.ply --record ann.png", "not a W2M record"),
        ("embed scene.ply --output out.ply --record out.ply", "cannot be the record"),
        ("embed scene.ply --output out.ply --psnr nan", "PSNR must"),
        ("embed scene.ply --output out.ply --bits 16", "not 16"),
        ("embed scene.ply --output out.ply --bits 48 --message-bits 0101", "4 literal bits"),
        ("embed scene.ply --output out.ply --decoder hidden", "go together"),
        ("embed scene.ply --output out.ply --key-file typo.key", "no key at"),
        ("embed scene.ply --output out.ply --cameras away.json", "do not see the splat"),
        ("embed small.ply --output out.ply", "too small"),
        ("embed bobs.ply --output copies --message Cy", "another scene"),
        ("embed scene.ply --output copies --message Cy --key-file other.key", "key is not the record's"),
        ("embed scene.ply --output copies --message Cy --bits 32", "not 32"),
        ("verify ann.png --record copies.w2m --key-file other.key", "key is not the record's"),
        ("verify ann.png --record ann.png", "not a W2M record"),
        ("verify ann.png --record copies", "no .w2m record"),
        ("verify --record copies.w2m", "at least one"),
        ("verify ann.png --record copies.w2m --report copies.w2m", "must end in .html"),
        ("verify ann.png --record copies.w2m --report index.html", "not a verification report"),
        ("keygen other.key", "already exists"),
    ],
)
def test_bad_requests_get_one_line_and_change_nothing(work, capsys, monkeypatch, command, cause):
    write_splat("small.ply", textured_ball(100))
    shutil.copy(copy_of("Bob"), "bobs.ply")
    Path("link.ply").symlink_to("scene.ply")
    Path("index.html").write_text("mine")
    away = {"file_path": "a.png", "transform_matrix": [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, -5], [0, 0, 0, 1]]}
    Path("away.json").write_text(json.dumps({"w": 64, "h": 64, "fl_x": 64, "fl_y": 64, "frames": [away] * 3}))
    create_key(Path("other.key"))
    monkeypatch.setattr(marking, "calibrate", None)
    monkeypatch.setattr(marking, "Embedder", None)
    before = files()
    assert w2m(*command.split()) == 2
    errors = [line for line in capsys.readouterr().err.splitlines() if not line.endswith("...")]
    assert len(errors) == 1 and cause in errors[0]
    assert files() == before


def test_a_crash_is_not_mistaken_for_not_found(monkeypatch):
    monkeypatch.setattr(api, "verify", None)
    assert w2m("verify", "a.png", "--record", "a.w2m") == 2
