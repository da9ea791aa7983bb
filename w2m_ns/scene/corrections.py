"""What is wrong with each photo and not with the scene: its pose and its exposure. Neither reaches the export.

Both are held to a mean of zero over the photos, so the scene keeps the dataset's coordinates and its average exposure.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from w2m_ns.cameras import Camera
from w2m_ns.scene import tuning


class Poses:
    """A turn ω about each camera's own centre c and a shift t, both in the scene's axes, learned by Adam.

    Moving the camera is moving the scene the other way. With g the gradient by each Gaussian's centre x,

        dL/dω = -Σ (x - c) x g        dL/dt = -Σ g
    """

    def __init__(self, photos: int) -> None:
        self.state = torch.zeros(4, photos, 6, dtype=torch.float64)
        """(ω, t) with t in units of the scene's size; Adam's two moments; and the count of updates."""

    def corrected(self, index: int, camera: Camera) -> Camera:
        turn, shift = np.split((self.state[0, index] - self.state[0].mean(0)).numpy(), 2)
        pose = np.eye(4)
        pose[:3, :3] = camera.world_to_camera[:3, :3] @ Rotation.from_rotvec(-turn).as_matrix()
        pose[:3, 3] = -pose[:3, :3] @ (camera.position + shift * _scene_size(camera))
        return replace(camera, world_to_camera=pose)

    def update(self, index: int, camera: Camera, means: Tensor, d_means: Tensor, cooling: float) -> None:
        arms = (means - means.new_tensor(camera.position)).nan_to_num_(0.0, 0.0, 0.0)
        gradient = -torch.cat([torch.linalg.cross(arms, d_means).sum(0), d_means.sum(0) * _scene_size(camera)])
        pose, first, second, count = self.state[:, index]
        count += 1
        first.lerp_(gradient.to(first), (1 / count).clamp(min=1 - tuning.POSE_BETAS[0]))
        second.lerp_(gradient.to(first).square(), (1 / count).clamp(min=1 - tuning.POSE_BETAS[1]))
        pose -= tuning.POSE_RATE / camera.fx * cooling * first / (second.sqrt() + 1e-20)


def _scene_size(camera: Camera) -> float:
    return 100 * camera.near


class Exposures:
    """A gain for each photo's red, green and blue: a running mean of log(Σ photo / Σ render).

    A change of exposure or white balance is a gain in linear light, and so nearly one in sRGB. The ratio takes up the
    change in a visit or two, before floaters and harmonics learn to imitate it. The gradient goes through the ratio,
    or a loss that prefers another brightness than the sum's would push each view's for ever, and the gain would follow.
    """

    def __init__(self, photos: int, device: torch.device) -> None:
        self.state = torch.zeros(photos, 3, device=device)

    def exposed(
        self, index: Tensor, scene: Tensor, behind: Tensor, photo: Tensor, mask: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The render with the gain of the photo at `index` [1] on the scene, and none on what shows from behind it;
        and a term of the loss that brings the scene to the photos' mean exposure."""
        counted = (photo.amax(0) < tuning.CLIPPED) * (1.0 if mask is None else mask)  # Highlights say nothing of it.
        level, wanted = (((part * counted).sum((1, 2)).clamp(min=0) + 1).log() for part in (scene, photo - behind))
        ratio = (wanted - level).detach().nan_to_num(0.0).clamp(-1.5, 1.5)
        own = self.state.index_select(0, index).lerp(ratio, tuning.EXPOSURE_RATE)
        mean, change = self.state.index_copy_(0, index, own).mean(0), level - level.detach()
        exposed = torch.addcmul(behind, scene, (own - change).exp().view(3, 1, 1))
        levelling = -tuning.LEVELLING * (mean * change).sum() * scene.detach().mean()
        return torch.where(photo < tuning.CLIPPED, exposed, exposed.clamp(max=1)), levelling
