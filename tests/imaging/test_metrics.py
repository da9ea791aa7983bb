import functools

import numpy as np
import pytest
import torch
from skimage import color, data
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from w2m_ns.errors import W2MError
from w2m_ns.imaging import metrics


def pair(seed, std):
    photo = torch.from_numpy(data.astronaut()[40:140, 160:290]).permute(2, 0, 1) / 255
    noise = torch.randn(photo.shape, generator=torch.Generator().manual_seed(seed))
    return photo, (photo + std * noise).clamp(0, 1)


def array(image):
    return image.double().movedim(0, -1).numpy()


@pytest.mark.parametrize("std", [0.003, 0.03, 0.3])
def test_psnr_and_ssim_match_scikit_image(std):
    a, b = pair(0, std)
    assert metrics.psnr(a, b) == pytest.approx(peak_signal_noise_ratio(array(a), array(b), data_range=1), abs=1e-3)
    wang = dict(gaussian_weights=True, sigma=1.5, use_sample_covariance=False, data_range=1, channel_axis=-1)
    assert metrics.ssim(a, b) == pytest.approx(structural_similarity(array(a), array(b), **wang), abs=1e-4)


def test_equal_pictures_give_finite_best_values():
    a, _ = pair(0, 0)
    assert (metrics.psnr(a, a), metrics.ciede2000(a, a).max()) == (metrics.MAX_PSNR, 0)
    assert metrics.ssim(a, a) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("std", [0.01, 1.0])
def test_ciede2000_matches_scikit_image_over_the_colour_cube(std):
    generator = torch.Generator().manual_seed(1)
    a = torch.rand(3, 100, 100, generator=generator)
    a[:, 0] = torch.linspace(0, 1, 100)  # greys, which have no hue
    b = (a + std * torch.randn(a.shape, generator=generator)).clamp(0, 1)
    expected = color.deltaE_ciede2000(color.rgb2lab(array(a)), color.rgb2lab(array(b)))
    np.testing.assert_allclose(metrics.ciede2000(a, b), expected, atol=0.01)
    summary = metrics.colour_difference(a, b, torch.ones(100, 100))
    assert summary == pytest.approx((expected.mean(), np.percentile(expected, 99)), abs=0.01)


def test_black_and_white_are_100_apart_and_a_tiny_picture_has_no_ssim():
    black, white = torch.zeros(3, 11, 11), torch.ones(3, 11, 11)
    assert metrics.colour_difference(black, white, white[0]) == pytest.approx((100, 100), abs=0.01)
    assert metrics.ssim(black, white) == pytest.approx(0.01**2 / (1 + 0.01**2), rel=0.01)
    assert np.isnan(metrics.ssim(black[:, 1:], white[:, 1:]))


def test_empty_background_buys_nothing_on_covered_pixels():
    a, b = pair(2, 0.02)
    alpha = torch.ones(a.shape[1:])
    wide_a, wide_b, wide_alpha = (torch.nn.functional.pad(x, (0, 9 * a.shape[2])) for x in (a, b, alpha))
    assert metrics.psnr(wide_a, wide_b) == pytest.approx(metrics.psnr(a, b) + 10, abs=1e-3)
    assert metrics.covered_psnr(wide_a, wide_b, wide_alpha) == pytest.approx(metrics.psnr(a, b), abs=1e-3)
    assert metrics.colour_difference(wide_a, wide_b, wide_alpha) == metrics.colour_difference(a, b, alpha)


def test_lpips_matches_the_package_given_torchvision_weights(monkeypatch):
    import lpips
    import torchvision
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    a, b = pair(3, 0.05)
    try:
        ours = metrics.lpips(a, b)
    except W2MError as error:
        pytest.skip(str(error))
    trunk = torch.nn.Module()
    trunk.features = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"])
    with safe_open(hf_hub_download(metrics.VGG_REPOSITORY, "model.safetensors"), "pt") as vgg:
        trunk.load_state_dict({name: vgg.get_tensor(name) for name in trunk.state_dict()})
    monkeypatch.setattr(torchvision.models, "vgg16", lambda pretrained: trunk)
    monkeypatch.setattr(torch, "load", functools.partial(torch.load, weights_only=False))
    expected = lpips.LPIPS(net="vgg", verbose=False)(a[None], b[None], normalize=True).item()
    assert ours == pytest.approx(expected, rel=1e-4)
    assert metrics.lpips(a, a) == 0 < metrics.lpips(*pair(3, 0.01)) < ours


def test_unreachable_weights_get_one_line(monkeypatch):
    def refuse(*_):
        raise ConnectionError("a long\nstory")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    with pytest.raises(W2MError, match=r"^LPIPS needs .*ConnectionError\.$"):
        metrics.load_lpips.__wrapped__(torch.device("cpu"))
