"""What the keyed decoder sees at every second pixel: contrast-normalised values that ignore rotation and mirroring.

Everything here is part of the record format. Changing a constant makes every existing mark unreadable.
"""

from __future__ import annotations

import torch
from torch import Tensor

from w2m_ns.imaging.filters import blur
from w2m_ns.render.transfers import constant

LUMA, CHROMA = 9, 12
_TO_YCC = ((0.299, 0.587, 0.114), (-0.168736, -0.331264, 0.5), (0.5, -0.418688, -0.081312))
_SIGMAS = (0.6, 1.04, 2.08, 4.16)
"""Blurs applied one on another after halving, which gives about 1.4, 2.5, 4.9 and 9.6 px in the picture."""
_SPANS = (0.25, 0.4, 0.7)
"""Make gradients at the first three blurs comparable with the bands."""
_LUMA_FLOOR, _EDGE_FLOOR, _CHROMA_FLOOR, _GATE_FLOOR = 0.003, 0.004, 0.0035, 0.003


class _Gradients(torch.autograd.Function):
    """Central differences along x and y, zero on the border. Autograd's own slicing would copy each plane often."""

    @staticmethod
    def forward(context: object, x: Tensor) -> tuple[Tensor, Tensor]:
        dx, dy = torch.zeros_like(x), torch.zeros_like(x)
        torch.sub(x[..., 2:], x[..., :-2], out=dx[..., 1:-1])
        torch.sub(x[..., 2:, :], x[..., :-2, :], out=dy[..., 1:-1, :])
        return dx, dy

    @staticmethod
    def backward(context: object, dx: Tensor, dy: Tensor) -> Tensor:  # type: ignore[override]
        out = torch.zeros_like(dx)
        out[..., 2:] += dx[..., 1:-1]
        out[..., :-2] -= dx[..., 1:-1]
        out[..., 2:, :] += dy[..., 1:-1, :]
        out[..., :-2, :] -= dy[..., 1:-1, :]
        return out


def _halved(x: Tensor) -> Tensor:
    rows = x[:, : x.shape[1] // 2 * 2, : x.shape[2] // 2 * 2].unflatten(1, (-1, 2)).unbind(2)
    left, right = (rows[0] + rows[1]).unflatten(2, (-1, 2)).unbind(3)
    return left + right


def _chroma_whitening(bands: Tensor) -> tuple[Tensor, ...]:
    """How much of the local chroma the luma explains, and a symmetric 2 x 2 matrix that whitens the rest.

    A mark stands out against what is left, which is far weaker than the chroma itself. Where that is strong all the
    same, the matrix also turns it down.
    """
    luma, blue, red = bands
    pairs = (luma, luma), (luma, blue), (luma, red), (blue, blue), (blue, red), (red, red)
    yy, yb, yr, bb, br, rr = blur(torch.stack([(p * q).sum(0) for p, q in pairs]), 2.5) / 4
    by_blue, by_red = yb / (yy + _EDGE_FLOOR**2), yr / (yy + _EDGE_FLOOR**2)
    bb, rr = ((own - share).clamp(min=0) + _CHROMA_FLOOR**2 for own, share in ((bb, by_blue * yb), (rr, by_red * yr)))
    br = br - by_blue * yr
    area = (bb * rr - br * br).clamp(min=_CHROMA_FLOOR**4 / 2).sqrt()
    gain = (2 * _CHROMA_FLOOR**2 / area).sqrt().sqrt() / (area * (bb + rr + 2 * area).sqrt())
    return by_blue, by_red, (rr + area) * gain, -br * gain, (bb + area) * gain


def describe(image: Tensor) -> Tensor:
    """[3, H, W] to [LUMA + CHROMA, H / 2, W / 2], all 0 where the luma is flat.

    The backward pass treats the direction of edges and the gate as constants.
    """
    half = _halved(blur(image, 0.6))
    levels = [(constant(_TO_YCC, image) / 4 @ half.flatten(1)).view(half.shape)]
    for sigma in _SIGMAS:
        levels.append(blur(levels[-1], sigma))
    bands = torch.stack([levels[i] - levels[i + 1] for i in range(4)], 1)  # [Y Cb Cr, 4, h, w]
    spans = constant(_SPANS, image)[:, None, None]

    dx, dy = _Gradients.apply(torch.stack([level[0] for level in levels[1:4]]) * spans)
    shrink = (dx.detach().square() + dy.detach().square() + _EDGE_FLOOR**2).rsqrt()
    nx, ny = dx.detach() * shrink, dy.detach() * shrink
    (xx, xy), (_, yy) = _Gradients.apply(dx), _Gradients.apply(dy)
    # The second derivative across an edge, less that along it.
    curvature = torch.addcmul((xx - yy) * ((nx * nx - ny * ny) * spans), xy, 4 * spans * nx * ny)
    sharpening = torch.addcmul(dx.diff(dim=0) * nx[1:], dy.diff(dim=0), ny[1:])

    wide_x, wide_y = _Gradients.apply(torch.stack([levels[1] - levels[3], levels[2] - levels[4]], 1))
    across = torch.addcmul(wide_x * (nx[:2] * spans[:2]), wide_y, ny[:2] * spans[:2])  # Across the luma's edges.
    grey, blue, red = torch.cat([bands, across], 1)

    # Without the gate, noise on an empty background would be normalised up until it drowned a small subject.
    structure = blur(grey[2:4].detach().square().sum(0), 2.5)
    gate = structure / (structure + _GATE_FLOOR**2)
    luma = torch.cat([grey[:4], curvature, sharpening])
    luma = luma * (blur(luma * luma, 1.2) + _LUMA_FLOOR**2).rsqrt() * gate
    by_blue, by_red, *matrix = _chroma_whitening(bands)
    first, cross, second = (entry * gate for entry in matrix)
    blue, red = torch.addcmul(blue, grey, -by_blue), torch.addcmul(red, grey, -by_red)
    return torch.cat([luma, torch.addcmul(blue * first, red, cross), torch.addcmul(red * second, blue, cross)])
