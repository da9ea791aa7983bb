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

MAX_PSNR = 100.0
"""Given for equal pictures, so that means and JSON stay finite."""
COVERED = 0.5
"""A pixel shows the subject when its alpha is above this."""
VGG_REPOSITORY = "timm/vgg16.tv_in1k"


def psnr(a: Tensor, b: Tensor) -> float:
    return -10 * math.log10(max(float((a - b).square().mean()), 10 ** (-MAX_PSNR / 10)))


def covered_psnr(a: Tensor, b: Tensor, alpha: Tensor) -> float:
    """PSNR over the pixels that show the subject, of which there must be one."""
    covered = alpha > COVERED
    return psnr(a[:, covered], b[:, covered])


def ssim(a: Tensor, b: Tensor) -> float:
    """Wang et al.: the mean wherever an 11x11 Gaussian window of sigma 1.5 fits, and NaN if it fits nowhere."""
    from skimage.metrics import structural_similarity

    wang = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False, "data_range": 1}
    if min(a.shape[1:]) < 11:
        return math.nan
    return float(structural_similarity(_channels_last(a), _channels_last(b), channel_axis=-1, **wang))


def ciede2000(a: Tensor, b: Tensor) -> Tensor:
    """The colour difference of each pixel of two [3, ...] tensors, on the CPU; about 1 is just noticeable."""
    from skimage.color import deltaE_ciede2000, rgb2lab

    return torch.from_numpy(deltaE_ciede2000(rgb2lab(_channels_last(a)), rgb2lab(_channels_last(b))))


def colour_difference(a: Tensor, b: Tensor, alpha: Tensor) -> tuple[float, float]:
    """The mean and the 99th percentile of CIEDE2000 over the pixels that show the subject."""
    covered = alpha > COVERED
    differences = ciede2000(a[:, covered], b[:, covered]).numpy()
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


def _channels_last(image: Tensor) -> np.ndarray:
    return image.detach().movedim(0, -1).cpu().numpy()
