"""SB3's actor-critic, with observations and actions brought to unit scale inside it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.distributions import DiagGaussianDistribution, Distribution
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor
from torch.nn.functional import softshrink

from saferl_dual.errors import InputError
from saferl_dual.rl.features import Standardize
from saferl_dual.rl.gaussian import Gaussian

ADAM: dict[str, Any] = {"eps": 1e-5, "fused": True}
LOG_STD_INIT = -0.5
LOG_STD_FINAL = -1.6
# Early enough that the mean has time to take up the risk that the noise gives back.
_NOISE_SETTLES_AT = 0.7
# Some overshoot is useful: it gives full throttle in spite of the noise.
_FREE_REACH = 1.5


class ScaledPolicy(ActorCriticPolicy):
    """The "MlpPolicy" of LagrangianPPO.

    A continuous action is the middle of its range plus `action_scale` times half that range times the network's
    output.

    λ follows the risk of sampled actions, while deployment takes the mean. So that the two end up alike, a ceiling on
    the noise falls from `log_std_init` to `log_std_final` during training. None leaves the noise free.
    """

    action_centre: Tensor
    action_reach: Tensor
    action_unit: Tensor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        action_scale: Sequence[float] | None = None,
        log_std_init: float = LOG_STD_INIT,
        log_std_final: float | None = LOG_STD_FINAL,
        **kwargs: Any,
    ) -> None:
        if isinstance(observation_space, spaces.Box):
            kwargs.setdefault("features_extractor_class", Standardize)
        if "optimizer_class" not in kwargs:
            kwargs.setdefault("optimizer_kwargs", dict(ADAM))
        super().__init__(observation_space, action_space, lr_schedule, log_std_init=log_std_init, **kwargs)
        self.action_scale = action_scale
        self.log_std_final = log_std_final
        if type(self.action_dist) is DiagGaussianDistribution:
            self.action_dist = Gaussian(self.action_dist.action_dim)
        if isinstance(action_space, spaces.Box):
            low, high = (
                torch.tensor(np.ravel(end), dtype=torch.float32) for end in (action_space.low, action_space.high)
            )
            scale = torch.tensor(action_scale or [1.0] * len(low))
            if scale.shape != low.shape or (scale <= 0).any():
                raise InputError(f"action_scale needs {len(low)} numbers above 0, one for each action: {action_scale}.")
            self.register_buffer("action_centre", (low + high) / 2)
            self.register_buffer("action_reach", ((high - low) / 2).clamp(min=1e-8))
            self.register_buffer("action_unit", scale * self.action_reach)
        elif action_scale:
            raise InputError("action_scale is for continuous actions. Leave it out.")

    def limit_noise(self, progress: float) -> None:
        """Apply the ceiling for this share of the training."""
        if self._is_gaussian and self.log_std_final is not None:
            share = min(1.0, progress / _NOISE_SETTLES_AT)
            self.log_std.data.clamp_(max=self.log_std_init + share * min(0.0, self.log_std_final - self.log_std_init))

    def overshoot(self, distribution: Distribution) -> Tensor | float:
        """A loss on means far beyond the limits, where every sample is clipped alike and no gradient leads back."""
        if not self._is_gaussian:
            return 0.0
        beyond = softshrink((distribution.mode() - self.action_centre) / self.action_reach, _FREE_REACH)
        return (beyond * beyond).mean()

    @property
    def _is_gaussian(self) -> bool:
        return isinstance(self.action_dist, Gaussian)

    def _get_action_dist_from_latent(self, latent_pi: Tensor) -> Distribution:
        if not self._is_gaussian:
            return super()._get_action_dist_from_latent(latent_pi)
        # Each action's column lies together in memory: torch is slow along rows of two or three numbers.
        output = self.action_net(latent_pi).T.contiguous().T
        mean = output * self.action_unit + self.action_centre
        return self.action_dist.proba_distribution(mean, self.log_std + self.action_unit.log())

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {
            "action_scale": self.action_scale,
            "log_std_init": self.log_std_init,
            "log_std_final": self.log_std_final,
        }


def action_sender(policy: BasePolicy) -> Callable[[Tensor], Tensor]:
    """A function that brings a batch of the policy's actions into the shape and the limits of its action space."""
    space = policy.action_space
    shape = (-1, *(space.shape or ()))
    if not isinstance(space, spaces.Box):
        return lambda actions: actions.reshape(shape)
    low, high = (torch.tensor(end, dtype=torch.float32, device=policy.device) for end in (space.low, space.high))
    if policy.squash_output:
        return lambda actions: low + (actions.reshape(shape) + 1) / 2 * (high - low)
    return lambda actions: actions.reshape(shape).clamp(low, high)
