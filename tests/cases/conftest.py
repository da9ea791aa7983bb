"""Reports and cases are tested with the real detector, on a generated scene."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from authority import Authority
from case_files import ANN, BALL, BOB, CAMERA, CY
from examples import KEY_FILE
from memory import read_each_suspect_once
from PIL import Image
from publishing import even_design

from w2m_ns import api
from w2m_ns.files.pictures import to_bytes
from w2m_ns.files.splats import read_splat, write_splat
from w2m_ns.fingerprint import detector
from w2m_ns.locate import landmarks
from w2m_ns.mark.record.timestamps import timestamp
from w2m_ns.render import render

_learnt = {}


def shot(scene):
    return Image.fromarray(to_bytes(render(scene, CAMERA, 0.2).rgb))


@contextmanager
def quickly():
    """An even carrier, one salt, and few landmarks, which are learnt once for each scene."""
    build = landmarks.build_landmarks

    def once(levels, progress):
        name = levels[0].sh0.numpy().tobytes()
        return _learnt.get(name) or _learnt.setdefault(name, build(levels, progress))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("w2m_ns.fingerprint.design.design", even_design)
        patch.setattr("w2m_ns.publish.original.new_salt", lambda: b"sixteen bytes...")
        patch.setattr("w2m_ns.locate.tuning.VIEWS", (30, 30))
        for module in (landmarks, detector):
            patch.setattr(module, "build_landmarks", once)
        yield patch


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    """Copies, a timestamp from before Cy's, leaks, and a case."""
    with quickly() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("cases"))
        write_splat("Ball.ply", BALL)
        api.embed("Ball.ply", "bob.ply", BOB, key_file=KEY_FILE)
        issuer, authority = api.Issuer("bob.w2m", key_file=KEY_FILE), Authority(folder)
        issuer.issue(ANN, "ann.ply", details={"Fee": "secret-fee", "Order": "PO-17", "Licence": "One <film>"})
        with authority.serving() as url:
            timestamp(Path("bob.w2m"), url)
        shutil.copy(authority.root, "root.pem")
        issuer.issue(CY, "cy.ply", details={"Email": "secret-address"})
        shots = {name: shot(read_splat(f"{name}.ply").gaussians) for name in ("ann", "bob", "cy", "Ball")}
        for name, picture in shots.items():
            picture.save(f"{name}.png")
        Image.blend(shots["ann"], shots["bob"], 0.4).save("mix.png")
        api.prove("ann.png", "bob.w2m", "case.zip", key_file=KEY_FILE)
    return folder


@pytest.fixture
def work(made, tmp_path, monkeypatch):
    shutil.copytree(made, tmp_path / "work")
    monkeypatch.chdir(tmp_path / "work")
    read_each_suspect_once(monkeypatch)
    with quickly():
        yield
