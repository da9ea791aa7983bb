"""Differentiable blurring, resizing and SSIM, on any device."""

from __future__ import annotations

import math
from functools import cache, lru_cache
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


@cache  # Never dropped, since a CUDA graph may hold its address.
def _mirrored(length: int, radius: int, device: torch.device) -> Tensor:
    return torch.from_numpy(np.pad(np.arange(length), radius, "symmetric")).to(device)


@cache
def _kernel(taps: tuple[float, ...], count: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    return torch.tensor([taps[:0:-1] + taps] * count, dtype=dtype, device=device)


def blur_by_convolution(planes: Tensor, taps: np.ndarray) -> Tensor:
    """The kernel's twin in plain torch, for [planes, H, W]."""
    count, height, width = planes.shape
    rows, columns = (_mirrored(length, len(taps) - 1, planes.device) for length in (height, width))
    # With several groups, CUDA takes its depthwise kernel: no workspace, and no rounding to TF32.
    groups = max(count, 2)
    padded = planes.expand(groups, -1, -1)[None, :, rows[:, None], columns]
    kernel = _kernel(tuple(taps.tolist()), groups, planes.device, planes.dtype)
    across = functional.conv2d(padded, kernel[:, None, None], groups=groups)
    return functional.conv2d(across, kernel[:, None, :, None], groups=groups)[0, :count]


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


def ssim_by_planes(a: Tensor, b: Tensor, taps: np.ndarray) -> tuple[Tensor, Tensor]:
    """The kernel's twin: the pixels' sum of SSIM, and its gradient by a. With local means μ and (co)variances v:

    SSIM = (2 μa μb + C1) (2 v_ab + C2) / ((μa² + μb² + C1) (v_a + v_b + C2))
    """
    mean_a, mean_b, mean_product, mean_squares = _smooth(torch.stack([a, b, a * b, (a * a).addcmul_(b, b)]), taps)
    product, squares = mean_a * mean_b, torch.addcmul(mean_a * mean_a, mean_b, mean_b)
    covariance, variances = mean_product - product + 0.03**2 / 2, mean_squares - squares + 0.03**2
    level, energy = product.add_(0.01**2 / 2), squares.add_(0.01**2)
    factor = (energy * variances).reciprocal_().mul_(4)
    d_covariance = level * factor
    score = d_covariance * covariance
    d_variances = torch.div(score, variances).mul_(-2)
    d_mean = covariance.mul_(factor).sub_(d_covariance).mul_(mean_b)
    d_mean.sub_(torch.addcdiv(d_variances, score, energy, value=2).mul_(mean_a))
    d_mean, d_variances, d_covariance = _smooth(torch.stack([d_mean, d_variances, d_covariance]), taps)
    return score.sum(), d_mean.addcmul(a, d_variances).addcmul_(b, d_covariance)


class _Ssim(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, a: Tensor, b: Tensor) -> Tensor:
        if a.device.type != "cpu" or a.dtype != torch.float32:
            total, gradient = ssim_by_planes(a, b, _taps(1.5, 5))
        else:
            from w2m_ns.kernels import simd, ssim

            planes = (x.detach().contiguous().numpy() for x in torch.broadcast_tensors(a, b))
            total, gradient = map(torch.as_tensor, ssim.ssim(next(planes), next(planes), _taps(1.5, 5), simd.workers()))
        context.save_for_backward(gradient)
        return total / a.numel()

    @staticmethod
    def backward(context: Any, d_out: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        (gradient,) = context.saved_tensors
        return gradient * (d_out / gradient.numel()), None


def ssim(a: Tensor, b: Tensor) -> Tensor:
    """Mean SSIM of two [C, H, W] pictures, with an 11 x 11 window of sigma 1.5, differentiable in `a`."""
    return _Ssim.apply(a, b.detach())
