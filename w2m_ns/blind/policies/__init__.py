"""What scales each anchor's update: the A2C policy, the uniform control and the baselines."""

from torch import Tensor

from w2m_ns.blind.config import EmbedConfig
from w2m_ns.blind.optimizer import DampedAdam
from w2m_ns.blind.policies.a2c import LearnedPolicy
from w2m_ns.blind.policies.fixed import MASKS, Policy
from w2m_ns.blind.views import ViewSampler
from w2m_ns.gaussians import Gaussians


def make_policy(config: EmbedConfig, scene: Gaussians, anchors: Tensor, views: ViewSampler, adam: DampedAdam) -> Policy:
    if config.policy == "a2c":
        return LearnedPolicy(scene, anchors, adam, config.seed)
    return Policy(anchors, adam, MASKS[config.policy](scene, anchors, views) if config.policy in MASKS else None)
