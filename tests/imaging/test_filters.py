import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from skimage.metrics import structural_similarity

from w2m_ns.imaging.filters import _taps, blur, blur_by_convolution, ssim


@pytest.mark.parametrize("shape", [(2, 37, 53), (1, 3, 5), (3, 16, 16), (1, 1, 40)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_blur_and_its_gradient_match_scipy(shape, dtype):
    torch.manual_seed(0)
    x, weights = torch.rand(shape, dtype=dtype).requires_grad_(), torch.rand(shape, dtype=dtype)
    smooth = blur(x, 2.0)
    assert np.allclose(smooth.detach(), gaussian_filter(x.detach(), 2.0, radius=6, axes=(1, 2)), atol=1e-6)
    (smooth * weights).sum().backward()
    other = torch.rand(shape, dtype=dtype)
    assert (x.grad * other).sum().item() == pytest.approx((blur(other, 2.0) * weights).sum().item(), rel=1e-5)


def test_ssim_matches_scikit_image_and_finite_differences():
    torch.manual_seed(0)
    b = torch.rand(3, 24, 31)
    a = b + 0.1 * torch.randn_like(b)
    options = dict(channel_axis=0, gaussian_weights=True, use_sample_covariance=False, data_range=1, full=True)
    assert ssim(a, b).item() == pytest.approx(
        structural_similarity(a.numpy(), b.numpy(), **options)[1].mean(), abs=1e-5
    )
    a, b = a[:1, :8, :9].double().requires_grad_(), b[:1, :8, :9].double()
    assert torch.autograd.gradcheck(lambda x: ssim(x, b), a)


@pytest.mark.parametrize("shape", [(3, 96, 40), (2, 97, 33), (1, 203, 7), (1, 3, 50), (3, 300, 64)])
def test_the_ssim_kernel_matches_its_twin_across_bands(shape):
    torch.manual_seed(0)
    b = torch.rand(shape)
    a = (b + 0.1 * torch.randn_like(b)).requires_grad_()
    ours, twin = ssim(a, b), ssim(a.double(), b.double())
    assert ours.item() == pytest.approx(twin.item(), abs=1e-6)
    got, expected = (torch.autograd.grad(score, a)[0] * a.numel() for score in (ours, twin))
    torch.testing.assert_close(got, expected, rtol=0, atol=1e-4)


def test_the_blur_that_a_gpu_runs_matches_scipy_and_allocates_no_picture_per_tap():
    planes = torch.rand(3, 200, 300, generator=torch.Generator().manual_seed(0))
    with torch.profiler.profile(profile_memory=True) as profile:
        smooth = blur_by_convolution(planes, _taps(4.0, 12))
    assert planes.nbytes <= max(event.self_cpu_memory_usage for event in profile.events()) < 2 * planes.nbytes
    assert np.allclose(smooth, gaussian_filter(planes, 4.0, radius=12, axes=(1, 2)), atol=1e-6)
