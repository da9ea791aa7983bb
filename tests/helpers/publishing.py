"""What the tests of embed share: the command, and a quick stand-in for designing a carrier."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
from scenes import orbit

from w2m_ns.cli import main
from w2m_ns.files.splats import read_splat
from w2m_ns.fingerprint.carrier import Carrier
from w2m_ns.mark.chips import CHIPS
from w2m_ns.mark.codeword import Message
from w2m_ns.publish.plan import copy_name

DESIGN = "w2m_ns.fingerprint.design.design"


def w2m(*args):
    return main([str(arg) for arg in args])


def copy_of(text, ending=".ply", folder="copies"):
    return Path(folder) / f"{copy_name(Message(text))}{ending}"


def files(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.suffix != ".lock"}


def complaint(capsys):
    (line,) = [line for line in capsys.readouterr().err.splitlines() if not line.endswith("...")]
    return line


def even_design(gaussians, key, salt, cameras=(), progress=None):
    """For the unit ball: the same amplitude everywhere, and four small views."""
    cells = np.frombuffer(key.stream(salt, "cells", 2 * len(gaussians)), "<u2")[None] % np.uint16(2 * CHIPS)
    carrier = Carrier(np.full(len(gaussians), 0.015, np.float16), cells, np.ones(1, np.float32), psnr=45.0)
    return SimpleNamespace(carrier=carrier, held_out=orbit(4, 192, seed=3))


def drawable(path):
    splat = read_splat(path)
    return splat.gaussians.select(splat.usable)
