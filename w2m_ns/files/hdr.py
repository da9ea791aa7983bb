"""Wide-gamut and HDR signals, as ITU-T H.273 numbers them, to the sRGB values that a viewer drew.

FFmpeg's own mapping either clips highlights or takes white down to 155 of 255, even where nothing is brighter.
"""

from __future__ import annotations

import numpy as np

SRGB, PQ, HLG = 13, 16, 18
BT2020, DISPLAY_P3 = 9, 12
_TO_BT709 = {
    BT2020: ((1.6605, -0.5876, -0.0728), (-0.1246, 1.1329, -0.0083), (-0.0182, -0.1006, 1.1187)),
    DISPLAY_P3: ((1.2249, -0.2249, 0), (-0.0421, 1.0421, 0), (-0.0196, -0.0786, 1.0982)),
}
"""Linear light between primaries; all three share the white D65."""
_WHITE_NITS = 203
"""Where SDR white lies in an HDR signal (ITU-R BT.2408)."""
_KNEE = 0.5
"""Light below this share of white is never compressed: sRGB levels up to 188."""


def needs_mapping(primaries: int, transfer: int) -> bool:
    return primaries in _TO_BT709 or transfer in (PQ, HLG)


def mapped(codes: np.ndarray, primaries: int, transfer: int, top: int = 255) -> np.ndarray:
    """[H, W, 3] R'G'B' codes from 0 to ``top``, to uint8 with BT.709 primaries and no more than SDR's range."""
    light = _light(np.linspace(0, 1, top + 1), transfer).astype(np.float32).take(codes, mode="clip")
    if transfer == HLG:  # the OOTF of a 1000 nit display: F = 1000 Y^0.2 E
        light *= 1000 / _WHITE_NITS * (light @ np.array([0.2627, 0.6780, 0.0593], np.float32))[..., None] ** 0.2
    if primaries in _TO_BT709:
        light = light @ np.array(_TO_BT709[primaries], np.float32).T
    if transfer in (PQ, HLG):
        _compress_highlights(light)
    light.clip(0, 1, out=light)
    power = light ** (1 / 2.4)
    signal = np.where(light > 0.0031308, 1.055 * power - 0.055, 12.92 * light) if transfer == SRGB else power
    return (255 * signal).round().astype(np.uint8)


def _light(signal: np.ndarray, transfer: int) -> np.ndarray:
    """By ITU-R BT.2100 for PQ (white is 1) and HLG (scene light), IEC 61966-2-1 for sRGB, else ITU-R BT.1886."""
    if transfer == PQ:
        root = signal ** (1 / 78.84375)
        ratio = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
        return 10_000 / _WHITE_NITS * ratio ** (1 / 0.1593017578125)
    if transfer == HLG:
        return np.where(signal > 0.5, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12, signal**2 / 3)
    if transfer == SRGB:
        return np.where(signal > 0.04045, ((signal + 0.055) / 1.055) ** 2.4, signal / 12.92)
    return signal**2.4


def _compress_highlights(light: np.ndarray) -> None:
    """Bring the frame's peak down to white, keeping hues. A frame with nothing above white is left as it is.

    With u a pixel's largest channel above the knee, in units of 1 - knee, and P the peak's: u / (1 + u (1 - 1 / P)).
    """
    largest = np.maximum(np.maximum(light[..., 0], light[..., 1]), light[..., 2]).clip(min=_KNEE)
    above = (largest - _KNEE) / (1 - _KNEE)
    luminance = light @ np.array([0.2126, 0.7152, 0.0722], np.float32)  # single channels and pixels overshoot at edges
    peak = max((float(np.quantile(luminance, 0.999)) - _KNEE) / (1 - _KNEE), 1)
    light *= ((_KNEE + (1 - _KNEE) * above / (1 + above * (1 - 1 / peak))) / largest)[..., None]
