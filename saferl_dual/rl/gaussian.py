"""SB3's diagonal Gaussian in fewer operations. With small networks, torch's Normal costs as much as a layer."""

import math
from typing import Self

import torch
from stable_baselines3.common.distributions import DiagGaussianDistribution
from torch import Tensor

_LOG_ROOT_TAU = math.log(math.tau) / 2


class Gaussian(DiagGaussianDistribution):
    """`mean` is [N, A], and `log_std` is [A]."""

    def __init__(self, action_dim: int) -> None:
        self.action_dim = action_dim

    def proba_distribution(self, mean_actions: Tensor, log_std: Tensor) -> Self:
        self.mean, self.log_std = mean_actions, log_std
        return self

    @property
    def distribution(self) -> torch.distributions.Normal:  # type: ignore[override]
        return torch.distributions.Normal(self.mean, self.log_std.exp())

    def log_prob(self, actions: Tensor) -> Tensor:
        distance = (self.mean - actions) / self.log_std.exp()
        return (distance * distance).sum(1) * -0.5 - (self.log_std.sum() + self.action_dim * _LOG_ROOT_TAU)

    def entropy(self) -> Tensor:
        return (self.log_std.sum() + self.action_dim * (0.5 + _LOG_ROOT_TAU)).expand(len(self.mean))

    def sample(self) -> Tensor:
        noise = torch.randn(self.mean.shape[::-1], device=self.mean.device).T
        return torch.addcmul(self.mean, noise, self.log_std.exp())

    def mode(self) -> Tensor:
        return self.mean
