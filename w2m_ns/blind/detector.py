"""The blind detector: from a picture of which nothing is known to logits. It never sees a message."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from w2m_ns.blind import search
from w2m_ns.blind.decoders import Decoder
from w2m_ns.blind.decoders.keyed import KeyedDecoder
from w2m_ns.imaging.distortions import rescale
from w2m_ns.mark.reading import Reading


@dataclass(frozen=True)
class BlindDetector:
    decoder: Decoder

    @torch.no_grad()
    def read(self, picture: Tensor) -> Reading:
        """[3, H, W] in 0..1. The keyed decoder searches scales and windows; HiDDeN reads the whole picture once."""
        decoder = self.decoder
        if isinstance(decoder, KeyedDecoder):
            heads = np.zeros((len(search.SCALES), len(search.WINDOWS), 2, decoder.projection.shape[1]))
            for level, image in search.pyramid(picture.to(decoder.projection), decoder.size):  # The others stay zero.
                heads[level] = decoder.heads(image, search.windows(*image.shape[1:]).to(image)).cpu().numpy()
            logits, nulls = np.split(heads, [decoder.bits], -1)
            return Reading(logits.reshape(-1, decoder.bits), search.best_guess(logits[:, :, 0], nulls[:, :, 0]))
        image = rescale(picture, decoder.size / math.sqrt(picture[0].numel()))
        logits = decoder.logits(image).cpu().numpy()
        return Reading(trials=np.empty((0, len(logits))), logits=logits)
