"""Records with nothing in them but a ledger."""

import numpy as np
import torch

from w2m_ns.gaussians import Gaussians
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.key import Key
from w2m_ns.mark.record import Part, Record, enlist

KEY = Key(b"a secret of some length")
ANN, BOB = Message("Ann"), Message("Bob")


class SmallDecoder:
    kind, bits = "keyed", 48

    def state(self):
        return {"size": np.array(400)}


def small_record(path, version=2, messages=(ANN,)):
    if version == 1:
        record = Record.create(KEY, b"salt", SmallDecoder(), ())
    else:
        shapes = dict(means=[3], log_scales=[3], quats=[4], opacity_logits=[], sh0=[3], sh_rest=[0, 3])
        scene = Gaussians(**{name: torch.ones(2, *shape) for name, shape in shapes.items()})
        record = Record.holding(KEY, b"salt", [Part(0, scene, {})], name="Statue")
    enlist(path, record.adding(messages, KEY))
    return path
