"""What `w2m prove` puts into a case, and what `w2m check` makes of it."""

import hashlib
import json
import re
import shutil
import zipfile
from pathlib import Path

import pytest
from authority import Authority
from case_files import (
    ANN,
    BALL,
    BOB,
    CY,
    KEY,
    OWN,
    edited,
    members,
    repacked,
    undated,
)
from examples import KEY_FILE, STORED
from publishing import complaint, even_design, w2m

from w2m_ns import api
from w2m_ns.fingerprint import detector
from w2m_ns.mark.chips import chance, chip_seed, chips
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.record import Part, new_record, read_record, write_record
from w2m_ns.mark.record.timestamps import timestamp


@pytest.mark.slow
def test_a_case_holds_without_key_record_or_cache_and_pays_for_everyone(work, monkeypatch, capsys):
    (finding,), record = api.verify("ann.png", "bob.w2m", key_file=KEY_FILE).findings, read_record("bob.w2m", KEY)
    Path("bob.w2m").unlink()
    monkeypatch.setattr("memory._evidence", {})
    monkeypatch.setattr(detector, "cached_landmarks", None)
    result = api.check("case.zip", trust=["root.pem"], digest=record.digests[2])
    ((message, z),) = result.leaks[0].scores.items()
    assert (result.holds, result.dated, result.digest, message.text) == (True, True, record.digest, ANN)
    assert z == pytest.approx(finding.verdict.z, rel=0.02) and result.p_values[message] == 3 * chance(z)
    assert Path("case.zip").stat().st_mode & 0o777 == 0o600
    assert members()["leaks/1/ann.png"] == Path("ann.png").read_bytes()

    lies = edited(members(), notes={"cameras": "any", "p_value": 0}) | {"report.html": b"Bob did it"}
    assert w2m("check", repacked(lies)) == 0
    printed = capsys.readouterr().out
    assert "UNDATED" in printed.splitlines()[0] and "No trusted date" in printed and "Trusted date" not in printed
    assert f"z = {z:.1f}" in printed and "Bob" not in printed
    assert w2m("check", repacked(undated(members())), "--json", "--digest", record.digests[1]) == 1
    facts = json.loads(capsys.readouterr().out)
    assert (facts["holds"], facts["dated"], facts["published"], facts["timestamp"]) == (False, False, False, None)


@pytest.mark.slow
@pytest.mark.parametrize(("leaks", "dated"), [(["ann.png"], True), (["ann.png", "cy.png"], False)])
def test_a_cases_page_claims_the_date_that_its_own_command_prints(work, capsys, leaks, dated):
    api.prove(leaks, "bob.w2m", "new.zip", [ANN, CY][: len(leaks)], key_file=KEY_FILE, trust=["root.pem"])
    page = members("new.zip")["report.html"].decode()
    assert ("by a timestamp from" in page) == dated and "finding holds" not in page and "says UNDATED" in page
    command = re.search(r'class="command">w2m (.*?)<', page)[1]
    assert w2m(*command.replace("CASE.zip", "new.zip").replace("AUTHORITY.pem", "root.pem").split()) == 0
    assert ("UNDATED" in capsys.readouterr().out) != dated


@pytest.mark.slow
def test_another_picture_in_the_case_is_paid_for_and_does_not_hold(work):
    for name in ("bob.png", "Ball.png"):
        assert w2m("check", repacked(members() | {"leaks/1/ann.png": Path(name).read_bytes()})) == 1
    result = api.check(repacked(members() | {"leaks/2/bob.png": Path("bob.png").read_bytes()}))
    assert [leak.found for leak in result.leaks] == [True, False] and not result.holds
    assert result.p_values[Message(ANN)] == 2 * 3 * chance(result.leaks[0].scores[Message(ANN)])


@pytest.mark.slow
def test_a_case_holds_nothing_of_other_recipients_or_of_the_key(work, capsys):
    with zipfile.ZipFile("found.zip", "w") as archive:
        for name in ("ann.ply", "cy.ply"):
            archive.write(name)
    with zipfile.ZipFile("bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros", bytes(65 << 20))
    leaks = "bomb.zip", "found.zip", "ann.png", "mix.png", "Ball.png"
    where = [word for name in leaks for word in ("--found-at", f"place:{name}")]
    assert w2m("prove", *leaks, "--record", "bob.w2m", "--output", "new.zip", "--message", ANN, *where, *OWN) == 0
    printed, files, record = capsys.readouterr().out, members("new.zip"), read_record("bob.w2m", KEY)
    assert printed.count("Left out") == 4 and "unmarked scene" in printed and "takedown" in printed
    assert sorted(Path(name).name for name in files if name.startswith("leaks/")) == ["ann.ply", "ann.png"]
    assert re.findall(rb"place:(\S+)", files["report.html"]) == [b"found.zip", b"ann.png"]
    secrets = [bytes.fromhex(KEY_FILE.read_text().split(":")[-1][:64]), KEY.stream(record.salt, "record cipher", 32)]
    for message in map(Message, (BOB, CY)):
        seed = chip_seed(KEY, record.salt, message)
        secrets += [seed, hashlib.sha256(b"w2m seed 2" + seed).digest(), chips(record.seed(KEY, message))[:8].tobytes()]
        secrets += [bytes.fromhex(record.copies(message)[0].sha256)]
    words = ["Bystander", "Thirdparty", "bob.", "cy.ply", "mix.png", "secret-", str(Path.cwd()), ".w2m-partial"]
    needles = [*secrets, *(secret.hex().encode() for secret in secrets), *(word.encode() for word in words)]
    everything = Path("new.zip").read_bytes() + b"".join(files.values())
    assert chip_seed(KEY, record.salt, Message(ANN)).hex().encode() in everything
    assert not [needle for needle in needles if needle in everything]
    assert api.check("new.zip").holds


@pytest.mark.slow
def test_a_mix_names_both_or_nobody_and_a_later_recipient_is_undated(work):
    with pytest.raises(api.W2MError, match=f'fingerprint of "{BOB}"'):
        api.prove("mix.png", "bob.w2m", "new.zip", ANN, key_file=KEY_FILE)
    api.prove("mix.png", "bob.w2m", "new.zip", key_file=KEY_FILE)
    result = api.check("new.zip")
    assert result.holds and {message.text for message in result.p_values} == {ANN, BOB}
    assert api.prove("cy.ply", "bob.w2m", "late.zip", key_file=KEY_FILE).timestamp is None
    borrowed = edited(members("late.zip"), timestamped_link=2) | {"timestamp.tsr": members()["timestamp.tsr"]}
    with pytest.raises(api.W2MError, match="before a named recipient was listed"):
        api.check(repacked(borrowed), trust=["root.pem"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["Ball.png", "--record", "bob.w2m", "--output", "new.zip"], "the scene was located, but no tested"),
        (["ann.png", "--record", "bob.w2m", "--output", "case.zip"], "never replaces"),
        (["ann.png", "--record", "bob.w2m", "--output", "new.zip", "--message", "Di"], "does not list"),
        ([STORED / "v1-marked.png", "--record", STORED / "v1.w2m", "--output", "new.zip"], "without the key"),
    ],
)
def test_what_cannot_be_proved_is_refused_with_the_reason(work, capsys, arguments, cause):
    assert w2m("prove", *arguments, *OWN) == 2 and cause in complaint(capsys) and not Path("new.zip").exists()


@pytest.mark.slow
def test_forks_are_one_asset_and_a_merged_case_keeps_its_forks_date(work):
    Path("all").mkdir()
    for name in ("ours", "theirs"):
        shutil.copy("bob.w2m", f"all/{name}.w2m")
    for name, fork in ("Di", "ours"), ("Ed", "theirs"):
        api.Issuer(f"all/{fork}.w2m", key_file=KEY_FILE).issue(name, f"{name}.ply")
    with Authority(Path.cwd()).serving() as url:
        stamp = timestamp(Path("all/theirs.w2m"), url)
    with pytest.raises(api.W2MError, match="w2m merge"):
        api.prove(["Di.ply", "Ed.ply"], "all", "both.zip", ["Di", "Ed"], key_file=KEY_FILE)
    another = new_record(KEY, b"other", [Part(0, BALL, even_design(BALL, KEY, b"other").carrier.arrays())])
    write_record("all/another.w2m", another.adding([Message("Ed")], KEY))
    assert api.prove("Ed.ply", "all", "folder.zip", key_file=KEY_FILE).timestamp.digest == stamp.digest
    api.merge("all/ours.w2m", "all/theirs.w2m", key_file=KEY_FILE)
    api.prove("Ed.ply", "all/ours.w2m", "merged.zip", key_file=KEY_FILE)
    for result in map(api.check, ("folder.zip", "merged.zip")):
        assert result.holds and (*result.p_values,) == (Message("Ed"),) and result.timestamp.digest == stamp.digest
