"""Test pictures and scenes against one record."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor

from w2m_ns.blind.decoders import Decoder, open_decoder
from w2m_ns.blind.detector import BlindDetector
from w2m_ns.cameras import Camera
from w2m_ns.errors import W2MError
from w2m_ns.gaussians import Gaussians
from w2m_ns.mark.codeword import Message
from w2m_ns.mark.key import Key
from w2m_ns.mark.reading import Reading, pool
from w2m_ns.mark.record import Record
from w2m_ns.mark.verdict import Candidates, Verdict, judge


class Verifier:
    """Tests the record's messages, or those given. Pictures are [3, H, W] in 0..1, of any size.

    ``reader`` is the record's reader, for a caller that has it already.
    """

    def __init__(
        self,
        record: Record,
        key: Key,
        messages: Sequence[Message | str] | None = None,
        *,
        decoder_file: Path | None = None,
        reader: Decoder | None = None,
    ) -> None:
        record.check_key(key)
        self.record = record
        self.reader = open_decoder(record, key, decoder_file) if reader is None else reader
        self.detector = BlindDetector(self.reader)
        tested = record.messages
        if messages is not None:
            listed = {message.text: message for message in record.messages}
            tested = tuple(m if isinstance(m, Message) else listed.get(m, Message(m)) for m in messages)
        if not tested:
            raise W2MError("There is no message to test: the record lists none, and none was given.")
        self.candidates = Candidates(key, record.salt, record.bits, tested, record.messages)

    def read(self, image: Tensor) -> Reading:
        return self.detector.read(image)

    def judge(self, reading: Reading, tries: int = 1) -> Verdict:
        """``tries`` counts the other readings that the caller will choose the best from."""
        return judge(reading, self.candidates, tries)

    def picture(self, image: Tensor) -> Verdict:
        return self.judge(self.read(image))

    def pooled(self, images: Iterable[Tensor]) -> Verdict:
        """One verdict on several views of the same copy."""
        readings = [self.read(image) for image in images]
        if not readings:
            raise W2MError("There are no pictures to pool.")
        return self.judge(pool(readings))


def screenshots(gaussians: Gaussians, cameras: Iterable[Camera]) -> Iterator[tuple[Tensor, Tensor]]:
    """Each view as a viewer would save it, in 8 bits, on white and black in turn, with its [H, W] coverage."""
    from w2m_ns.render import render

    for index, camera in enumerate(cameras):
        with torch.no_grad():
            view = render(gaussians, camera, background=float(index % 2 == 0))
        yield (view.rgb.clamp(0, 1) * 255).round() / 255, view.alpha
