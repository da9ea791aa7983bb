"""How far apart two pictures look. Pictures are float [3, H, W] tensors in 0..1, in sRGB."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable
from importlib import resources

import numpy as np
import torch
from torch import Tensor

from w2m_ns.errors import W2MError
from w2m_ns.imaging import filters

MAX_PSNR = 100.0
"""Given for equal pictures, so that means and JSON stay finite."""
COVERED = 0.5
"""A pixel shows the subject when its alpha is above this."""
VGG_REPOSITORY = "timm/vgg16.tv_in1k"

_RGB_TO_XYZ = ((0.412453, 0.357580, 0.180423), (0.212671, 0.715160, 0.072169), (0.019334, 0.119193, 0.950227))
_D65 = (0.95047, 1.0, 1.08883)


def psnr(a: Tensor, b: Tensor) -> float:
    return -10 * math.log10(max(float((a - b).square().mean()), 10 ** (-MAX_PSNR / 10)))


def covered_psnr(a: Tensor, b: Tensor, alpha: Tensor) -> float:
    """PSNR over the pixels that show the subject, of which there must be one."""
    covered = alpha > COVERED
    return psnr(a[:, covered], b[:, covered])


def ssim(a: Tensor, b: Tensor) -> float:
    """Wang et al.: an 11x11 Gaussian window of sigma 1.5, averaged over the channels wherever the window fits."""
    moments = filters.blur(torch.stack([a, b, a * a + b * b, a * b]), 1.5, 5)
    mean_a, mean_b, squares, product = moments[..., 5:-5, 5:-5]
    cross, power = mean_a * mean_b, mean_a * mean_a + mean_b * mean_b
    c1, c2 = 0.01**2, 0.03**2
    return float(((2 * cross + c1) * (2 * (product - cross) + c2) / ((power + c1) * (squares - power + c2))).mean())


def ciede2000(a: Tensor, b: Tensor) -> Tensor:
    """The colour difference of each pixel of two [3, ...] tensors; about 1 is just noticeable (Sharma et al. 2005)."""
    (l1, a1, b1), (l2, a2, b2) = _lab(a), _lab(b)
    stretch = 1.5 - 0.5 * _saturation((torch.hypot(a1, b1) + torch.hypot(a2, b2)) / 2)
    c1, c2 = torch.hypot(a1 * stretch, b1), torch.hypot(a2 * stretch, b2)
    h1, h2 = torch.atan2(b1, a1 * stretch), torch.atan2(b2, a2 * stretch)
    turn = (h2 - h1 + math.pi) % math.tau - math.pi
    hue, chroma, off_mid = (h1 + turn / 2) % math.tau, (c1 + c2) / 2, ((l1 + l2) / 2 - 50).square()
    waves = ((-0.17, 1, -30), (0.24, 2, 0), (0.32, 3, 6), (-0.20, 4, -63))
    ripple = 1 + sum(gain * torch.cos(order * hue + math.radians(phase)) for gain, order, phase in waves)
    by_lightness = (l2 - l1) / (1 + 0.015 * off_mid / (20 + off_mid).sqrt())
    by_chroma = (c2 - c1) / (1 + 0.045 * chroma)
    by_hue = 2 * (c1 * c2).sqrt() * torch.sin(turn / 2) / (1 + 0.015 * chroma * ripple)
    blue = -2 * _saturation(chroma) * torch.sin(math.radians(60) * torch.exp(-(((hue.rad2deg() - 275) / 25) ** 2)))
    return (by_lightness**2 + by_chroma**2 + by_hue**2 + blue * by_chroma * by_hue).clamp_min(0).sqrt()


def colour_difference(a: Tensor, b: Tensor, alpha: Tensor) -> tuple[float, float]:
    """The mean and the 99th percentile of CIEDE2000 over the pixels that show the subject."""
    covered = alpha > COVERED
    differences = ciede2000(a[:, covered], b[:, covered]).cpu().numpy()
    return float(differences.mean()), float(np.percentile(differences, 99))


def lpips(a: Tensor, b: Tensor) -> float:
    """LPIPS with VGG16. The first call fetches the weights from the Hugging Face hub, unless they are cached."""
    with torch.no_grad():
        return float(load_lpips(a.device)(a[None] * 2 - 1, b[None] * 2 - 1))


@functools.cache
def load_lpips(device: torch.device) -> Callable[[Tensor, Tensor], Tensor]:
    from huggingface_hub import hf_hub_download
    from lpips import LPIPS
    from safetensors import safe_open

    try:
        vgg_file = hf_hub_download(VGG_REPOSITORY, "model.safetensors")
    except Exception as error:  # the hub client raises its HTTP library's errors as well as its own
        cause = type(error).__name__
        raise W2MError(f"LPIPS needs {VGG_REPOSITORY} from huggingface.co, and fetching it failed: {cause}.") from error
    # Without storage, so that VGG's unused 124-million-weight classifier is never filled with random numbers.
    with torch.device("meta"), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # lpips calls torchvision with a deprecated argument
        network = LPIPS(net="vgg", pretrained=False, pnet_rand=True, verbose=False)
    del network.lins  # second names for lin0 to lin4, put back below
    with (resources.files("lpips") / "weights/v0.1/vgg.pth").open("rb") as stream:
        # Part of the installed package, and so as trusted as its code; its format predates weights-only loading.
        weights = torch.load(stream, map_location="cpu", weights_only=False)
    with safe_open(vgg_file, "pt") as vgg:
        for name in network.net.state_dict():  # slice3.10.weight is features.10.weight
            weights[f"net.{name}"] = vgg.get_tensor("features." + name.split(".", 1)[1])
    network.load_state_dict(weights | network.scaling_layer.state_dict(prefix="scaling_layer."), assign=True)
    network.lins = [getattr(network, f"lin{layer}") for layer in range(network.L)]
    return network.to(device, memory_format=torch.channels_last).requires_grad_(False)


def _lab(rgb: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    linear = torch.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    xyz = torch.tensordot(rgb.new_tensor(_RGB_TO_XYZ) / rgb.new_tensor(_D65)[:, None], linear, 1)
    x, y, z = torch.where(xyz > 0.008856, xyz ** (1 / 3), 7.787 * xyz + 16 / 116)
    return 116 * y - 16, 500 * (x - y), 200 * (y - z)


def _saturation(chroma: Tensor) -> Tensor:
    return (chroma**7 / (chroma**7 + 25.0**7)).sqrt()
