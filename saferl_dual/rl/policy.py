"""SB3's actor-critic, with observations and actions brought to unit scale inside it."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.distributions import DiagGaussianDistribution, Distribution
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.preprocessing import preprocess_obs
from stable_baselines3.common.torch_layers import CombinedExtractor, NatureCNN
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor
from torch.nn.functional import softshrink

from saferl_dual.envs.batched import Observation
from saferl_dual.envs.spaces import map_observation
from saferl_dual.errors import InputError
from saferl_dual.rl.features import Standardize, extractor_for

ADAM: dict[str, Any] = {"eps": 1e-5, "fused": True}
LOG_STD_INIT = -0.5
LOG_STD_FINAL = -1.6
# Early enough that the mean has time to take up the risk that the noise gives back.
_NOISE_SETTLES_AT = 0.7
# Some overshoot is useful: it gives full throttle in spite of the noise.
_FREE_REACH = 1.5
_LOG_ROOT_TAU = math.log(math.tau) / 2


class Gaussian(DiagGaussianDistribution):
    """SB3's diagonal Gaussian in fewer operations: with small networks, torch's Normal costs as much as a layer.

    `mean` is [N, A], and `log_std` is [A].
    """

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


class ScaledPolicy(ActorCriticPolicy):
    """The "MlpPolicy" of LagrangianPPO.

    A continuous action is the middle of its range plus `action_scale` times half that range times the network's
    output.

    λ follows the risk of sampled actions, while deployment takes the mean. So that the two end up alike, a ceiling on
    the noise falls from `log_std_init` to `log_std_final` during training. None leaves the noise free.
    """

    reads_images = False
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
        if kwargs.get("features_extractor_kwargs"):
            # They are meant for SB3's extractors.
            kwargs.setdefault(
                "features_extractor_class",
                CombinedExtractor if isinstance(observation_space, spaces.Dict) else NatureCNN,
            )
        kwargs.setdefault("features_extractor_class", extractor_for(observation_space, self.reads_images))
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


class ScaledCnnPolicy(ScaledPolicy):
    """The "CnnPolicy" and "MultiInputPolicy" of LagrangianPPO, with a CNN for each image that is large enough."""

    reads_images = True


def action_sender(policy: BasePolicy) -> Callable[[Tensor], Tensor]:
    """A function that brings a batch of the policy's actions into the shape and the limits of its action space."""
    space = policy.action_space
    shape = (-1, *(space.shape or ()))
    if not isinstance(space, spaces.Box):
        return lambda actions: actions.reshape(shape)
    # Rounded inwards, since the float32 nearest to a float64 limit may lie outside it.
    low, high = np.float32(space.low), np.float32(space.high)
    ends = (
        np.where(low < space.low, np.nextafter(low, high), low),
        np.where(high > space.high, np.nextafter(high, low), high),
    )
    least, most = (torch.tensor(end, device=policy.device) for end in ends)
    if policy.squash_output:
        return lambda actions: (least + (actions.reshape(shape) + 1) / 2 * (most - least)).clamp(least, most)
    return lambda actions: actions.reshape(shape).clamp(least, most)


def channels_first(policy: BasePolicy, observation: Observation) -> Observation:
    """A batch of the environment's observations, with any image laid out as the policy takes it."""

    def laid_out(space: spaces.Space, part: Tensor) -> Tensor:
        return part.movedim(-1, 1) if part.ndim == 4 and part.shape[1:] != space.shape else part

    return map_observation(laid_out, policy.observation_space, observation)


def absorb(policy: BasePolicy, observations: Observation) -> None:
    """Let every `Standardize` in the policy take in these observations, as it will see them."""
    for extractor in policy.modules():
        if isinstance(extractor, Standardize):
            extractor.absorb(
                preprocess_obs(channels_first(policy, observations), policy.observation_space, policy.normalize_images)
            )


def release_autograd_graph(policy: ActorCriticPolicy) -> None:
    """Detach the tensors that the policy's action distribution keeps from the last forward pass.

    They hold the weights' autograd nodes alive. A node stays on the CUDA stream where it was made, and a node of
    another stream invalidates the capture of a CUDA graph.
    """
    _detached(policy.action_dist)


def _detached(value: Any) -> Any:
    """A distribution, of SB3 or of torch, is detached in place."""
    if isinstance(value, Tensor) and value.grad_fn is not None:
        return value.detach()
    if isinstance(value, list):
        return [_detached(each) for each in value]
    if isinstance(value, Distribution | torch.distributions.Distribution):
        attributes = vars(value)
        for name, each in attributes.items():
            attributes[name] = _detached(each)
    return value


# An SB3 actor-critic's forward pass in pieces, so that none runs more often than it must.


def has_fixed_features(policy: ActorCriticPolicy) -> bool:
    return policy.share_features_extractor and next(policy.features_extractor.parameters(), None) is None


def is_plain_gaussian(policy: ActorCriticPolicy) -> bool:
    """Whether it is this package's policy for continuous actions, on this package's features."""
    is_own = type(policy) is ScaledPolicy and type(policy.features_extractor).__module__.startswith("saferl_dual.")
    return is_own and isinstance(policy.action_dist, Gaussian) and has_fixed_features(policy)


def prepare(policy: ActorCriticPolicy, observation: Observation) -> Observation:
    """The input of the layers that learn: the features if their extractor has no weights, else the observation."""
    observation = channels_first(policy, observation)
    return policy.extract_features(observation) if has_fixed_features(policy) else observation


def features_of(policy: ActorCriticPolicy, prepared: Observation) -> tuple[Tensor, Tensor]:
    """The actor's features and the critics'."""
    features = prepared if has_fixed_features(policy) else policy.extract_features(prepared)
    return features if isinstance(features, tuple) else (features, features)


def distribution_of(policy: ActorCriticPolicy, features: Tensor) -> Distribution:
    return policy._get_action_dist_from_latent(policy.mlp_extractor.forward_actor(features))


def value_of(policy: ActorCriticPolicy, features: Tensor) -> Tensor:
    return policy.value_net(policy.mlp_extractor.forward_critic(features)).flatten()
