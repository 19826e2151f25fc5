"""PPO's network: an SB3 actor-critic whose stages can run apart, so that none runs more often than it must."""

from typing import Any

import torch
from stable_baselines3.common.distributions import CategoricalDistribution, Distribution
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import Tensor

from saferl_dual.envs.batched import Observation
from saferl_dual.rl.networks import Network
from saferl_dual.rl.policy import ScaledPolicy


class ActorCritic(Network):
    """The stages of `forward`, and the critic: observations → `encode` → `features` → `distribution` or `value`.

    `encode` has no weights. It runs once for each observation, and the rollout keeps its result for every epoch.
    A recurrent policy is the exception: its `encode` runs the recurrence, and its update runs `sequence` instead.
    """

    policy: ActorCriticPolicy

    def __init__(self, policy: ActorCriticPolicy) -> None:
        super().__init__(policy)
        has_weights = next(policy.features_extractor.parameters(), None) is not None
        self.has_fixed_features = policy.share_features_extractor and not has_weights

    @property
    def is_capturable(self) -> bool:
        """Whether a CUDA graph may record it. Only this package's own Gaussian policy is known never to wait."""
        policy = self.policy
        has_own_features = type(policy.features_extractor).__module__.startswith("saferl_dual.")
        return type(policy) is ScaledPolicy and policy.is_gaussian and has_own_features and self.has_fixed_features

    def encode(
        self, observations: Observation, state: Tensor, starts: Tensor | None, envs: Tensor | slice = slice(None)
    ) -> tuple[Observation, Tensor]:
        """Returns the input of the layers that learn, and the next state.

        That input is the features if their extractor has no weights, and otherwise the observations.

        :param envs: the environment of each row, for a subclass whose input differs between environments.
        """
        inputs, state = self._policy_inputs(observations, state, starts)
        if self.has_fixed_features:
            inputs = self.policy.extract_features(inputs)
        return inputs, state

    def features(self, inputs: Observation) -> tuple[Tensor, Tensor]:
        """Returns the actor's features and the critics'."""
        if self.has_fixed_features:
            return inputs, inputs
        features = self.policy.extract_features(inputs)
        if isinstance(features, tuple):
            return features
        return features, features

    def sequence(self, observations: Observation, state: Tensor, starts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Runs T steps of N environments, with gradients through time.

        Returns the actor's features and the critics', each [T·N, F], and the state after the last step.

        :param observations: [T, N, ...], raw.
        :param state: [N, S], before the first step.
        :param starts: [T, N], marks the observations that begin an episode.
        """
        inputs, state = self.memory.sequence(self.channels_first(observations), state, starts)
        if self.has_fixed_features:
            inputs = self.policy.extract_features(inputs)
        actor_features, critic_features = self.features(inputs)
        return actor_features, critic_features, state

    def distribution(self, actor_features: Tensor) -> Distribution:
        policy = self.policy
        latent = policy.mlp_extractor.forward_actor(actor_features)
        if isinstance(policy, ScaledPolicy) and type(policy.action_dist) is CategoricalDistribution:
            # torch's checks of the logits and the actions take as long as a small network. Training has its own.
            logits = policy.action_net(latent)
            policy.action_dist.distribution = torch.distributions.Categorical(logits=logits, validate_args=False)
            return policy.action_dist
        return policy._get_action_dist_from_latent(latent)

    def value(self, critic_features: Tensor) -> Tensor:
        policy = self.policy
        return policy.value_net(policy.mlp_extractor.forward_critic(critic_features)).flatten()

    def release_autograd_graph(self) -> None:
        """Detaches the tensors that the policy's action distribution keeps from the last forward pass.

        They hold the weights' autograd nodes alive. A node stays on the CUDA stream where it was made, and a node of
        another stream invalidates the capture of a CUDA graph.
        """
        _detached(self.policy.action_dist)


def _detached(value: Any) -> Any:
    """Returns the value without its autograd graph. A distribution, of SB3 or of torch, is detached in place."""
    if isinstance(value, Tensor) and value.grad_fn is not None:
        return value.detach()
    if isinstance(value, list):
        return [_detached(each) for each in value]
    if isinstance(value, Distribution | torch.distributions.Distribution):
        attributes = vars(value)
        for name, each in attributes.items():
            attributes[name] = _detached(each)
    return value
