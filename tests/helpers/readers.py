import torch

from w2m_ns.blind.decoders.features import FEATURES, Features
from w2m_ns.blind.decoders.keyed import NULL_CHANNELS, KeyedDecoder
from w2m_ns.mark.key import Key

FEATURE_SET = Features.from_key(Key(b"reader"), b"salt")


def decoder(size=64):
    return KeyedDecoder(
        FEATURE_SET, torch.randn(FEATURES, 32 + NULL_CHANNELS, generator=torch.Generator().manual_seed(0)), size
    )
