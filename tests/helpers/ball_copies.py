"""Fingerprinted copies of a small scene, for tests of `w2m verify` with the real detector."""

from functools import cache

from carriers import brightened
from memory import read_each_suspect_once
from scenes import grainy_ball
from verifying import ANN, BOB, KEY, SALT, lay_out

from w2m_ns.cameras import Camera
from w2m_ns.fingerprint.design import design
from w2m_ns.locate import tuning
from w2m_ns.locate.features import Scales
from w2m_ns.mark.chips import chips
from w2m_ns.mark.record import Part, new_record
from w2m_ns.render import render

BALL = grainy_ball()
CAMERA = Camera.look_at((2.4, 1.1, 1.3), (0, 0, 0), (0, 0, 1), 192, 192, 45)


@cache
def carrier():
    return design(BALL, KEY, SALT).carrier


def record(*messages, key=KEY, salt=SALT):
    return new_record(key, salt, [Part(0, BALL, carrier().arrays())]).adding(messages, key)


def copy(message, key=KEY):
    """Loud, so that a small picture is enough."""
    return brightened(BALL, carrier().change(chips(record(key=key).seed(key, message)), 4))


def shot(message, key=KEY):
    return render(copy(message, key), CAMERA, 0.2).rgb.clamp(0, 1)


def lay_out_ball(folder, patch):
    for name, value in {"VIEWS": (20, 20), "CHECK_SIZES": (100, 160)}.items():  # for speed
        patch.setattr(tuning, name, value)
    patch.setattr("w2m_ns.locate.search._SCRUTINY", Scales((6e4, 1e5), tuning.SCRUTINY[1]))
    read_each_suspect_once(patch)
    lay_out(folder, patch, record(ANN, BOB), shot)
