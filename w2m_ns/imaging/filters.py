"""Differentiable blurring, resizing and SSIM, on any device."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


@lru_cache(maxsize=64)
def _taps(sigma: float, radius: int) -> np.ndarray:
    """Half of a normalised Gaussian kernel, from the centre outward."""
    taps = np.exp(-0.5 * (np.arange(radius + 1) / sigma) ** 2)
    return (taps / (2 * taps.sum() - 1)).astype(np.float32)


def blur_by_convolution(planes: Tensor, taps: np.ndarray) -> Tensor:
    """The kernel's twin in plain torch, for [planes, H, W]."""
    kernel = torch.from_numpy(np.concatenate([taps[:0:-1], taps])).to(planes, non_blocking=True)
    for _ in range(2):
        n = planes.shape[-1]
        index = torch.arange(1 - len(taps), n + len(taps) - 1, device=planes.device) % (2 * n)
        planes = planes.index_select(-1, torch.minimum(index, 2 * n - 1 - index))
        # With a group for each row, CUDA takes its depthwise kernel: no workspace, and no rounding to TF32.
        rows = planes.shape[1]
        planes = functional.conv1d(planes, kernel.expand(rows, 1, -1), groups=rows).transpose(1, 2)
    return planes


def _smooth(x: Tensor, taps: np.ndarray) -> Tensor:
    planes = x.detach().reshape(-1, *x.shape[-2:]).contiguous()
    if x.device.type != "cpu" or x.dtype != torch.float32:
        return blur_by_convolution(planes, taps).reshape(x.shape)
    from w2m_ns.kernels import blur, simd

    out = torch.empty(x.shape)
    blur.smooth(planes.numpy(), taps, out.view(planes.shape).numpy(), simd.workers())
    return out


class _Blur(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, taps: np.ndarray) -> Tensor:
        context.taps = taps
        return _smooth(x, taps)

    @staticmethod
    def backward(context: Any, d_out: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        return _smooth(d_out, context.taps), None


def blur(x: Tensor, sigma: float, radius: int | None = None) -> Tensor:
    """A Gaussian blur of [..., H, W] with mirrored borders, cut at three sigma unless `radius` says otherwise."""
    return _Blur.apply(x, _taps(sigma, math.ceil(3 * sigma) if radius is None else radius))


def resize(x: Tensor, height: int, width: int) -> Tensor:
    """[C, H, W] to another size, antialiased."""
    if x.shape[-2:] == (height, width):
        return x
    return functional.interpolate(x[None], (height, width), mode="bilinear", antialias=True)[0]


class _Ssim(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, a: Tensor, b: Tensor) -> Tensor:
        taps = _taps(1.5, 5)
        mean_a, mean_b = _smooth(a, taps), _smooth(b, taps)
        product, squares = mean_a * mean_b, torch.addcmul(mean_a * mean_a, mean_b, mean_b)
        covariance = _smooth(a * b, taps).sub_(product).add_(0.03**2 / 2)
        variances = _smooth((a * a).addcmul_(b, b), taps).sub_(squares).add_(0.03**2)
        level, energy = product.add_(0.01**2 / 2), squares.add_(0.01**2)
        factor = (energy * variances).reciprocal_().mul_(4)
        d_covariance = level * factor
        score = d_covariance * covariance
        if context.needs_input_grad[0]:
            d_variances = torch.div(score, variances).mul_(-2)
            d_mean = covariance.mul_(factor).sub_(d_covariance).mul_(mean_b)
            d_mean.sub_(torch.addcdiv(d_variances, score, energy, value=2).mul_(mean_a))
            gradient = _smooth(d_mean, taps).addcmul_(a, _smooth(d_variances, taps))
            context.save_for_backward(gradient.addcmul_(b, _smooth(d_covariance, taps)))
        return score.mean()

    @staticmethod
    def backward(context: Any, d_out: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        (gradient,) = context.saved_tensors
        return gradient * (d_out / gradient.numel()), None


def ssim(a: Tensor, b: Tensor) -> Tensor:
    """Mean SSIM with an 11 x 11 window of sigma 1.5, differentiable in `a`."""
    return _Ssim.apply(a, b.detach())
