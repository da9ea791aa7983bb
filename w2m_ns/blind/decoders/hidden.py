"""The paper's decoder: a pretrained HiDDeN decoder, from a file that the user supplies."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from w2m_ns.blind.decoders.checkpoint import MAX_CHECKPOINT_BYTES, read_tensors
from w2m_ns.errors import W2MError
from w2m_ns.mark.reading import BITS

_MEAN = (0.485, 0.456, 0.406)
_STD = (0.229, 0.224, 0.225)
_NORM_EPS = 1e-3
_MAX_SIZE = 2048

Layer = tuple[Tensor, Tensor]
"""A weight and a bias."""


@dataclass(frozen=True, eq=False)
class HiddenDecoder:
    """Convolutions with GELU, a mean over the picture, and one or two linear layers."""

    convolutions: list[Layer] = field(repr=False)
    linears: list[Layer] = field(repr=False)
    size: int
    """The working size: the root of width times height."""
    file: Path
    sha256: bytes
    kind: str = "hidden"
    ignores_margins: ClassVar[bool] = False  # It averages over the whole picture.

    @property
    def bits(self) -> int:
        return len(self.linears[-1][1])

    @staticmethod
    def load(file: Path, size: int, sha256: bytes | None = None) -> HiddenDecoder:
        """Read a training checkpoint, a whitened TorchScript file, or either one's tensors as safetensors."""
        file = Path(file).absolute()
        try:
            with file.open("rb") as stream:
                content = stream.read(MAX_CHECKPOINT_BYTES + 1)
        except OSError as error:
            raise W2MError(
                f"Cannot read the HiDDeN decoder {file}: {error.strerror}. Name it with --decoder-file."
            ) from None
        if len(content) > MAX_CHECKPOINT_BYTES:
            raise W2MError(f"{file} is not a HiDDeN decoder: the limit for one is {MAX_CHECKPOINT_BYTES >> 20} MB.")
        digest = hashlib.sha256(content).digest()
        if sha256 not in (None, digest):
            raise W2MError(f"{file} is not the decoder that the record was made with. Name it with --decoder-file.")
        try:
            decoder = HiddenDecoder(*_layers(read_tensors(content)), size, file, digest)
            if not decoder.decode(torch.zeros(3, 4, 4)).isfinite().all():
                raise ValueError("its weights are not finite")
        except Exception as error:  # three parsers, each with exceptions of its own
            raise W2MError(f"{file} is not a HiDDeN decoder in a known layout, or is damaged.") from error
        if decoder.bits not in BITS:
            raise W2MError(f"The decoder {file} holds {decoder.bits} bits; W2M takes {', '.join(map(str, BITS))}.")
        return decoder

    @staticmethod
    def from_state(state: Mapping[str, np.ndarray], file: Path | None = None) -> HiddenDecoder:
        """Load the decoder that a record names, from ``file`` if it has moved."""
        try:
            size, digest, path = int(state["size"].item()), state["sha256"].tobytes(), state["path"].tobytes()
            if not 0 < size <= _MAX_SIZE or b"\0" in path:
                raise ValueError
        except (KeyError, ValueError, OverflowError):
            raise W2MError("The record is damaged: it does not describe its HiDDeN decoder.") from None
        return HiddenDecoder.load(file or Path(os.fsdecode(path)), size, digest)

    def state(self) -> dict[str, np.ndarray]:
        """Names the file and holds none of its weights, whose licence may forbid passing them on."""
        return {
            "size": np.array(self.size),
            "sha256": np.frombuffer(self.sha256, dtype=np.uint8),
            "path": np.frombuffer(os.fsencode(self.file), dtype=np.uint8),
        }

    def to(self, device: torch.device | str) -> HiddenDecoder:
        def moved(layers: list[Layer]) -> list[Layer]:
            return [(weight.to(device), bias.to(device)) for weight, bias in layers]

        return replace(self, convolutions=moved(self.convolutions), linears=moved(self.linears))

    def decode(self, image: Tensor) -> Tensor:
        """What the published network gives for a [3, H, W] picture."""
        x = ((image - image.new_tensor(_MEAN)[:, None, None]) / image.new_tensor(_STD)[:, None, None])[None]
        x = x.contiguous(memory_format=torch.channels_last)
        for weight, bias in self.convolutions:
            x = functional.gelu(functional.conv2d(x, weight, bias, padding=1))
        x = x.mean((0, 2, 3))
        for weight, bias in self.linears:
            x = functional.linear(x, weight, bias)
        return x

    @cached_property
    def _unit(self) -> float:
        """The spread of the outputs on faint noise. Each decoder has its own, and verdicts ignore it."""
        noise = 0.5 + 0.025 * torch.randn(8, 3, 32, 32, generator=torch.Generator().manual_seed(0))
        return float(torch.stack([*map(self.decode, noise.to(self.linears[0][0]))]).std(0).mean()) + 1e-9

    def logits(self, image: Tensor) -> Tensor:
        return self.decode(image.to(self.linears[0][0].device)) / self._unit


def _layers(tensors: dict[str, Tensor]) -> tuple[list[Layer], list[Layer]]:
    """The convolutions, with batch norm folded in, and the linear layers."""
    whitened = "0.linear.weight" in tensors
    prefix = re.compile(r"0\." if whitened else r"(encoder_decoder\.)?(module\.)?decoder\.")
    own = {name[m.end() :]: value.detach().float() for name, value in tensors.items() if (m := prefix.match(name))}
    convolutions: list[Layer] = []
    while f"{(block := f'layers.{len(convolutions)}.layers')}.0.weight" in own:
        gain = own[f"{block}.1.weight"] / (own[f"{block}.1.running_var"] + _NORM_EPS).sqrt()
        bias = (own[f"{block}.0.bias"] - own[f"{block}.1.running_mean"]) * gain + own[f"{block}.1.bias"]
        convolutions.append((own[f"{block}.0.weight"] * gain[:, None, None, None], bias))
    linears = [(own["linear.weight"], own["linear.bias"])]
    if whitened:
        linears.append((tensors["1.weight"].detach().float(), tensors["1.bias"].detach().float()))
    return convolutions, linears
