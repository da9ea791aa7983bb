"""Picture files to and from float tensors [3, H, W] in 0..1."""

from __future__ import annotations

import warnings
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from w2m_ns.errors import W2MError
from w2m_ns.files.atomic import replacing

MAX_PIXELS = 64_000_000
FORMATS = {
    ".png": "PNG",
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".jfif": "JPEG",
    ".webp": "WEBP",
    ".avif": "AVIF",
    ".bmp": "BMP",
    ".gif": "GIF",
    ".tif": "TIFF",
    ".tiff": "TIFF",
}


def is_picture(path: Path | str) -> bool:
    return Path(path).suffix.lower() in FORMATS


def check_pixels(path: Path | str, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise W2MError(f"{path} is {width}x{height}, past the limit of {MAX_PIXELS // 10**6} megapixels.")


def webp_size(start: bytes) -> tuple[int, int] | None:
    """Width and height from a file's first 30 bytes; Pillow allocates the whole canvas just to open a WebP."""
    if start[:4] != b"RIFF" or len(start) < 30:
        return None
    layouts = {b"WEBPVP8X": (24, 24, 24, 1), b"WEBPVP8L": (21, 14, 14, 1), b"WEBPVP8 ": (26, 14, 16, 0)}
    if start[8:16] not in layouts:
        return None
    offset, bits, stride, bias = layouts[start[8:16]]
    word = int.from_bytes(start[offset : offset + 6], "little")
    return word % 2**bits + bias, (word >> stride) % 2**bits + bias


def from_bytes(pixels: np.ndarray) -> Tensor:
    """[H, W, 3] uint8 to a picture."""
    return torch.from_numpy(pixels.transpose(2, 0, 1).astype(np.float32, order="C")).div_(255)


def to_bytes(image: Tensor) -> np.ndarray:
    """A picture to [H, W, 3] uint8."""
    return (image.detach().clamp(0, 1) * 255).round().byte().permute(1, 2, 0).contiguous().cpu().numpy()


def read_picture(path: Path | str) -> Tensor:
    """The picture as a viewer shows it: turned upright, with transparent parts over black."""
    try:
        with open(path, "rb") as stream:
            check_pixels(path, *webp_size(stream.read(30)) or (0, 0))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow warns of odd metadata, and of sizes that are refused below
            with Image.open(path, formats=sorted(set(FORMATS.values()))) as image:
                check_pixels(path, *image.size)
                ImageOps.exif_transpose(image, in_place=True)
                return from_bytes(np.asarray(_flattened(image)))
    except Image.DecompressionBombError as error:
        raise W2MError(f"{path} is past the limit of {MAX_PIXELS // 10**6} megapixels.") from error
    except UnidentifiedImageError as error:
        raise W2MError(f"{path} is not a PNG, JPEG, WebP, AVIF, BMP, GIF or TIFF picture.") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise W2MError(f"Cannot read the picture {path}: {getattr(error, 'strerror', None) or error}.") from error
    except MemoryError as error:
        raise W2MError(f"There is not enough memory to read {path}.") from error


def _flattened(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # deep greys, which Pillow would clip to 0..255
        white = 1 if image.mode == "F" else 65535
        levels = np.nan_to_num(np.asarray(image, np.float32)) * (255 / white)
        image = Image.fromarray(levels.clip(0, 255).round().astype(np.uint8))
    if not image.has_transparency_data:
        return image.convert("RGB")
    image, ground = image.convert("RGBA"), Image.new("RGB", image.size)
    ground.paste(image, mask=image)
    return ground


def write_picture(path: Path | str, image: Tensor) -> None:
    """Write 8-bit RGB in the format of the ending; lossy formats get quality 95."""
    if not is_picture(path):
        raise W2MError(f"Cannot write {path}: a picture's name ends in one of {', '.join(FORMATS)}.")
    kind = FORMATS[Path(path).suffix.lower()]
    with replacing(path) as draft:
        Image.fromarray(to_bytes(image)).save(draft, kind, **({} if kind == "TIFF" else {"quality": 95}))
