"""Records with nothing in them but a ledger."""

from dataclasses import replace

import numpy as np
import torch

from w2m_ns.gaussians import Gaussians
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.key import Key
from w2m_ns.mark.record import Part, Record, new_record, scene_digest, store, v1, write_record

KEY = Key(b"a secret of some length")
ANN, BOB = Message("Ann"), Message("Bob")


class SmallDecoder:
    kind, bits = "keyed", 48

    def state(self):
        return {"size": np.array(400)}


def small_record(path, version=2, messages=(ANN,)):
    if version == 1:
        write_record(path, blind_record(KEY, b"salt", SmallDecoder(), messages))
    else:
        shapes = dict(means=[3], log_scales=[3], quats=[4], opacity_logits=[], sh0=[3], sh_rest=[0, 3])
        scene = Gaussians(**{name: torch.ones(2, *shape) for name, shape in shapes.items()})
        store(path, new_record(KEY, b"salt", [Part(0, scene, {})], name="Statue").adding(messages, KEY))
    return path


def blind_record(key, salt, reader, messages, scene=None):
    """As version 1 wrote them."""
    digest = "" if scene is None else scene_digest(scene)
    return v1.chained(Record(key.key_id, salt, reader.bits, reader.kind, reader.state(), digest, tuple(messages)))


def with_more(record, messages):
    return v1.chained(replace(record, messages=(*record.messages, *messages)))
