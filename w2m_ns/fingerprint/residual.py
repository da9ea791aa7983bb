"""What a picture has that the original's render does not explain, weighted for a matched filter.

In each band b of a Laplacian pyramid the picture is regressed, locally, on the render and on terms that stand for small
shifts, softness, coverage and a change of colour. With r the residual, g the gain of the render and P the local mean of
r^2, the band's weight is

    g r / (falloff^b (P + floor))

which is the likelihood's gradient under noise of power P. So captions, backgrounds and misdrawn edges mute themselves.
The bands overlap, and noise is strongest at the coarse end of each, so each weight loses its own local mean.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
import torch

from w2m_ns.fingerprint import tuning
from w2m_ns.imaging.planes import blur, luma, resized
from w2m_ns.locate.drawing import Drawing
from w2m_ns.locate.refinement import behind, slopes

_KNOTS = 16
"""Straight pieces in the tone curve."""


def weighted_residual(drawing: Drawing, grey: np.ndarray) -> tuple[np.ndarray, float]:
    """[H, W]; and the share of the render's faint, fine detail that the picture has kept."""
    shown = np.minimum(drawing.rgb, 1)
    toned, slope = _toned(drawing, grey)
    halo = np.sqrt(blur(toned * toned, 1.2)) - blur(toned, 1.2)  # A lens blurs light, so bright edges spread further.
    weighted, kept = _weighted([grey, toned, drawing.alpha, shown[0] - shown[2], halo], brightness=True)
    return weighted * slope, kept


def weighted_tint(drawing: Drawing, tint: np.ndarray) -> tuple[np.ndarray, float]:
    """The same for a picture's blue minus its luma. A grey picture gets a gain of 0."""
    shown = np.minimum(drawing.rgb, 1)
    ours = shown[2] - luma(shown) + (1 - drawing.alpha) * behind(drawing, tint)
    return _weighted([tint, ours, drawing.alpha], brightness=False)


class _Band(NamedTuple):
    theirs: np.ndarray
    ours: np.ndarray
    alpha: np.ndarray
    residual: np.ndarray
    gain: float


def _bands(planes: list[np.ndarray], count: int, shifts: bool) -> Iterator[_Band]:
    """The finest first. `planes` are the picture, the render, its coverage, and any further terms."""
    for _ in range(count):
        if min(planes[0].shape) < 8:
            return
        lows = [cv2.pyrDown(plane) for plane in planes]
        theirs, ours, *others = (a - cv2.pyrUp(b, dstsize=a.shape[::-1]) for a, b in zip(planes, lows, strict=True))
        terms = [ours, *(slopes(ours) if shifts else ()), blur(ours, 1.0) - ours, *others]
        yield _Band(theirs, ours, planes[2], *_regressed(theirs, terms, planes[2] * planes[2] + 1e-4))
        planes = lows


def _weighted(planes: list[np.ndarray], brightness: bool) -> tuple[np.ndarray, float]:
    weights, gains = list[np.ndarray](), list[float]()
    for number, (theirs, ours, alpha, residual, gain) in enumerate(_bands(planes, tuning.BANDS, brightness)):
        present = alpha * alpha + 1e-4
        power = blur(residual * residual * present, tuning.POWER_WINDOW) / blur(present, tuning.POWER_WINDOW)
        floor = tuning.FLOOR * math.exp(_mean_log(power, present)) + tuning.ROUNDING**2 / 4**number
        faint = ours * (alpha > 0.9) / (blur(ours * ours, tuning.POWER_WINDOW) + tuning.ROUNDING**2)
        gains.append(max((float(np.vdot(faint, theirs)) + 1) / (float(np.vdot(faint, ours)) + 1), 0.01))
        weight = gain / tuning.FALLOFF**number * residual / (power + floor)
        weights.append(weight - blur(weight, tuning.OVERLAP))
    total = weights.pop() if weights else np.zeros_like(planes[0])
    for weight in reversed(weights):
        total = weight + cv2.pyrUp(total, dstsize=weight.shape[::-1])
    return total, float(np.mean(gains[:2]) / gains[-1]) if gains else 1.0


def misfit_near(first: Drawing, grey: np.ndarray) -> Callable[[Drawing], float]:
    """For drawings much like the first, whose tones they get: the residual's mean log power in the finest bands."""
    (toned, slope), background = _toned(first, grey), behind(first, grey)
    offset = toned - slope * first.grey(background)

    @cache
    def misfit(drawing: Drawing) -> float:
        bands = _bands([grey, offset + slope * drawing.grey(background), first.alpha], 2, shifts=True)
        return sum(_mean_log(blur(band.residual**2, 2.0) + 1e-7, band.alpha**2 + 1e-4) for band in bands) / 2

    return misfit


def _mean_log(power: np.ndarray, weights: np.ndarray) -> float:
    return float(np.average(np.log(power[::2, ::2] + 1e-9), weights=weights[::2, ::2]))


def _toned(drawing: Drawing, grey: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The render over the picture's background, through the tone curve and mix of colours that fit the picture best;
    and that curve's slope, which is zero where a filter has crushed the picture."""
    background = behind(drawing, grey)
    rgb = np.minimum(drawing.rgb + (1 - drawing.alpha) * background, 1)
    level = luma(rgb)
    others = [rgb[0] - level, rgb[2] - level, (1 - drawing.alpha) * background, 1 - drawing.alpha]
    step = 1 + round((grey.size / 15_000) ** 0.5)
    some, target, alpha = (plane[::step, ::step].ravel() for plane in (level, grey, drawing.alpha))
    hats = np.maximum(1 - np.abs(some * _KNOTS - np.arange(_KNOTS + 1)[:, None]), 0)
    terms = np.vstack([hats, *(plane[::step, ::step].ravel() for plane in others)])
    bending = np.diff(np.eye(len(terms))[: _KNOTS + 1], 2, axis=0)
    factors = plain = np.r_[np.linspace(0, 1, _KNOTS + 1), np.zeros(len(others))]
    for scale in tuning.TONE_SCALES:  # Reweighted, so that what covers the scene does not bend the curve.
        weighted = terms * (alpha**4 + 0.03) / (1 + ((factors @ terms - target) / scale) ** 2)
        normal = weighted @ terms.T + 3 * bending.T @ bending + 0.01 * np.eye(len(terms))
        factors = np.linalg.solve(normal, weighted @ target + 0.01 * plain)
    curve, mix = np.split(factors.astype(np.float32), [_KNOTS + 1])
    place = np.clip(level * _KNOTS, 0, _KNOTS - 1e-3)
    below = place.astype(np.uint8)
    rises = np.diff(curve).take(below)
    toned = curve.take(below) + rises * (place - below) + sum(a * plane for a, plane in zip(mix, others, strict=True))
    slope = cv2.GaussianBlur(
        (rises * _KNOTS).clip(0, tuning.STEEPEST) * ((toned > 0.004) & (toned < 0.996)), (0, 0), 1.5
    )
    return toned.clip(0, 1), slope


def _regressed(target: np.ndarray, terms: list[np.ndarray], present: np.ndarray) -> tuple[np.ndarray, float]:
    """The residual of least squares in a window, pulled towards the whole band's fit; and the first term's gain."""
    count, (height, width), side = len(terms), target.shape, tuning.CELL
    down, across = -(-height // side), -(-width // side)
    padded = np.zeros((count + 1, down * side, across * side), np.float32)
    for plane, term in zip(padded, [*terms, target], strict=True):
        plane[:height, :width] = term
    cells = padded.reshape(-1, down, side, across, side).transpose(1, 3, 0, 2, 4).reshape(down * across, count + 1, -1)
    products = (torch.from_numpy(cells) @ torch.from_numpy(cells).mT).numpy().reshape(down, across, -1) / side**2
    moments = cv2.GaussianBlur(products, (0, 0), tuning.WINDOW).reshape(down, across, count + 1, count + 1)
    energy = 2 * moments[..., 0, 0] - 2 * moments[..., 0, count] + moments[..., count, count] + 1e-7
    pooled = np.tensordot(resized(present, across, down) / energy, moments, 2).astype(np.float64)
    overall = np.linalg.solve(pooled[:count, :count] + 1e-4 * np.eye(count), pooled[:count, count])
    ridge = (tuning.RIDGE * energy + 3e-7)[..., None]
    normal = moments[..., :count, :count] + ridge[..., None] * np.eye(count)
    local = np.linalg.solve(normal, (moments[..., :count, count] + ridge * overall)[..., None]).astype(np.float32)
    residual = padded[count]
    for i in range(count):
        residual -= padded[i] * resized(np.ascontiguousarray(local[..., i, 0]), across * side, down * side)
    return residual[:height, :width], float(np.clip(overall[0], 0, tuning.MOST_GAIN))
