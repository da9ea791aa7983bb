"""The blind mark's side of publishing: its size, its decoder and its viewpoints."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from torch import Tensor

from w2m_ns.blind.calibrate import calibrate
from w2m_ns.blind.decoders import Decoder, open_decoder
from w2m_ns.blind.decoders.hidden import HiddenDecoder
from w2m_ns.blind.detector import BlindDetector
from w2m_ns.blind.loop import Embedder
from w2m_ns.blind.paper import Field, PaperConfig, PaperEmbedder
from w2m_ns.cameras import Camera
from w2m_ns.errors import W2MError
from w2m_ns.mark.codeword import Message, signs
from w2m_ns.mark.key import Key
from w2m_ns.mark.reading import BITS, DEFAULT_BITS
from w2m_ns.mark.record import Record
from w2m_ns.progress import Progress
from w2m_ns.publish.fingerprints import Fingerprints
from w2m_ns.publish.inspector import BlindCheck
from w2m_ns.publish.options import EmbedConfig
from w2m_ns.publish.original import MAX_VIEWS, Original
from w2m_ns.render.device import choose_device
from w2m_ns.sampling import spread
from w2m_ns.scene.grouping import group
from w2m_ns.viewpoints import survey

TRAINING_VIEWS = 192
_FEWEST_VIEWS = 4
"""Held out. A small dataset leaves one or two, on which a sound mark could fail by chance."""


class BlindMarker:
    def __init__(self, original: Original, key: Key, config: EmbedConfig) -> None:
        if not original.ending:
            raise W2MError("A streamed scene takes the fingerprint only. Leave out --blind and its options.")
        self.original, self.key, self.config, self.device = original, key, config, choose_device(config.device)
        self._decoder: Decoder | None = None

    def bits(self, messages: Sequence[Message], record: Record | None, path: Path) -> int:
        """The size of the mark: the record's, the decoder file's, the one asked for, a literal's, or the default."""
        asked, file = self.config.bits, self.config.decoder_file
        if record is not None and record.bits is not None:
            if asked not in (None, record.bits):
                raise W2MError(f"The record {path} holds {record.bits} bits, not {asked}. Name another --record.")
            if file is not None and record.reader_kind != "hidden":
                raise W2MError(f"The record {path} was not made with a HiDDeN decoder. Name another --record.")
            return self.decoder(record).bits
        if file is not None:
            self._decoder = HiddenDecoder.load(file, self.config.loop().size).to(self.device)
            if asked not in (None, self._decoder.bits):
                raise W2MError(f"The decoder {file} holds {self._decoder.bits} bits, not {asked}.")
            return self._decoder.bits
        literal = next((len(message.text) for message in messages if message.literal), DEFAULT_BITS)
        if (bits := literal if asked is None else asked) not in BITS:
            raise W2MError(f"A mark holds {', '.join(map(str, BITS[:-1]))} or {BITS[-1]} bits, not {bits}.")
        return bits

    def calibrated(self, record: Record, bits: int, progress: Progress) -> Record:
        """The record, with a new decoder."""
        if self._decoder is None:
            count, scene = self.config.calibration_views, self.original.gaussians.to(self.device)
            settings = {"size": self.config.loop().calibration_size} | ({} if count is None else {"views": count})
            self._decoder = calibrate(scene, self.train, self.key, record.salt, bits, progress=progress, **settings)
        return record.with_decoder(self._decoder)

    def decoder(self, record: Record) -> Decoder:
        if self._decoder is None:
            self._decoder = open_decoder(record, self.key, self.config.decoder_file).to(self.device)
        return self._decoder

    def embedder(self, record: Record, message: Message) -> Embedder:
        """It gets what the fingerprint leaves of the PSNR."""
        decoder, scene = self.decoder(record), self.original.gaussians.to(self.device)
        psnr = self.config.psnr and Fingerprints(record, self.key).remainder(self.config.psnr)
        config = replace(self.config.loop(), size=decoder.size, psnr=psnr)
        codeword = signs(self.key, record.salt, message, decoder.bits)
        return Embedder(scene, self._anchor_of, self.train, decoder, codeword, config)

    def paper_embedder(self, record: Record, message: Message, field: Field, config: PaperConfig) -> PaperEmbedder:
        decoder = self.decoder(record)
        return PaperEmbedder(field, self.train, decoder, signs(self.key, record.salt, message, decoder.bits), config)

    def check(self, record: Record) -> BlindCheck:
        return BlindCheck(BlindDetector(self.decoder(record)).read, self.held_out)

    @cached_property
    def train(self) -> list[Camera]:
        """Verify renders a suspect file from viewpoints like the survey's, so a dataset's cameras get some too."""
        given = self.original.train
        return [*given, *survey(self.original.gaussians, 1 + len(given) // 3 if given else TRAINING_VIEWS, seed=0)]

    @cached_property
    def held_out(self) -> list[Camera]:
        given = spread(self.original.held_out, MAX_VIEWS)
        lacking = _FEWEST_VIEWS - len(given) if given else MAX_VIEWS
        return given + (survey(self.original.gaussians, lacking, seed=1) if lacking > 0 else [])

    @cached_property
    def _anchor_of(self) -> Tensor:
        return group(self.original.gaussians) if self.original.anchor_of is None else self.original.anchor_of
