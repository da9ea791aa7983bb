"""What happens to a picture between a render and a verdict.

Every function takes a float [3, H, W] tensor in 0..1 on any device, is differentiable, and is deterministic: the
caller makes the random draw, so a distortion can be replayed.
"""

from __future__ import annotations

import io
import math

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import grid_sample

from w2m_ns.imaging.filters import blur as blur
from w2m_ns.imaging.filters import resize

LUMA = (0.299, 0.587, 0.114)


def noise(image: Tensor, std: float, seed: int) -> Tensor:
    """Add Gaussian noise, the same on every device, and clamp."""
    draw = torch.randn(image.shape, generator=torch.Generator().manual_seed(seed))
    return image.add(draw.to(image), alpha=std).clamp(0, 1)


def rotate(image: Tensor, degrees: float, fill: Tensor | float = 0.0) -> Tensor:
    """Turn anticlockwise about the centre, on the same canvas. `fill`, a grey level or a [3] colour, shows behind."""
    _, height, width = image.shape
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    x = torch.arange(width).to(image)[None, :] + (1 - width) / 2
    y = torch.arange(height).to(image)[:, None] + (1 - height) / 2
    grid = torch.stack([x * (2 * cos / width) - y * (2 * sin / width), x * (2 * sin / height) + y * (2 * cos / height)])
    behind = torch.as_tensor(fill).to(image).reshape(-1, 1, 1)
    return grid_sample((image - behind)[None], grid.permute(1, 2, 0)[None], align_corners=False)[0] + behind


def mirror(image: Tensor) -> Tensor:
    return image.flip(-1)


def rescale(image: Tensor, factor: float) -> Tensor:
    """Multiply each side by `factor`, with antialiasing."""
    _, height, width = image.shape
    return resize(image, max(1, round(height * factor)), max(1, round(width * factor)))


def crop(image: Tensor, left: int, top: int, width: int, height: int) -> Tensor:
    """A window, which has to lie inside the picture."""
    if not (0 <= left < left + width <= image.shape[2] and 0 <= top < top + height <= image.shape[1]):
        raise ValueError(f"a {width}x{height} window at ({left}, {top}) is not inside {tuple(image.shape)}")
    return image[:, top : top + height, left : left + width]


def jpeg(image: Tensor, quality: int) -> Tensor:
    """The real codec, with 4:2:0 chroma. The gradient passes straight through."""
    return _through_codec(image, "JPEG", quality)


def webp(image: Tensor, quality: int) -> Tensor:
    """The real lossy codec. The gradient passes straight through."""
    return _through_codec(image, "WEBP", quality)


def tone(image: Tensor, brightness: float = 1.0, contrast: float = 1.0, gamma: float = 1.0) -> Tensor:
    """Multiply by `brightness`, stretch about mid-grey by `contrast`, clamp, and raise to the power `gamma`."""
    toned = ((image * brightness - 0.5) * contrast + 0.5).clamp(0, 1)
    return toned if gamma == 1 else toned.clamp_min(1e-6) ** gamma  # the slope at 0 is infinite for gamma < 1


def grey(image: Tensor) -> Tensor:
    """BT.601 luma in all three channels."""
    return (LUMA[0] * image[0] + LUMA[1] * image[1] + LUMA[2] * image[2]).repeat(3, 1, 1)


def quantise(image: Tensor) -> Tensor:
    """Clamp and round to 8 bits, as saving a PNG does. The gradient passes straight through the rounding."""
    clamped = image.clamp(0, 1)
    return _straight_through(clamped, (clamped.detach() * 255).round() / 255)


def _through_codec(image: Tensor, codec: str, quality: int) -> Tensor:
    pixels = (image.detach().clamp(0, 1) * 255).round().byte().permute(1, 2, 0).contiguous().cpu()
    stream = io.BytesIO()
    Image.fromarray(pixels.numpy()).save(stream, codec, quality=int(quality))
    decoded = torch.from_numpy(np.array(Image.open(stream).convert("RGB"))).permute(2, 0, 1).contiguous()
    return _straight_through(image, decoded.to(image) / 255)


def _straight_through(image: Tensor, result: Tensor) -> Tensor:
    """Exactly the values of `result`, with the gradient of `image`."""
    return result + (image - image.detach()) if image.requires_grad else result
