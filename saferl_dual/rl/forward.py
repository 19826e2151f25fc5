"""An SB3 actor-critic's forward pass in pieces, so that none runs more often than it must."""

from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import Tensor

from saferl_dual.rl.sources import Observation


def has_fixed_features(policy: ActorCriticPolicy) -> bool:
    return policy.share_features_extractor and next(policy.features_extractor.parameters(), None) is None


def prepare(policy: ActorCriticPolicy, observation: Observation) -> Observation:
    """The input of the layers that learn: the features if their extractor has no weights, else the observation."""
    return policy.extract_features(observation) if has_fixed_features(policy) else observation


def features_of(policy: ActorCriticPolicy, prepared: Observation) -> tuple[Tensor, Tensor]:
    """The actor's features and the critics'."""
    features = prepared if has_fixed_features(policy) else policy.extract_features(prepared)
    return features if isinstance(features, tuple) else (features, features)


def distribution_of(policy: ActorCriticPolicy, features: Tensor) -> Distribution:
    return policy._get_action_dist_from_latent(policy.mlp_extractor.forward_actor(features))


def value_of(policy: ActorCriticPolicy, features: Tensor) -> Tensor:
    return policy.value_net(policy.mlp_extractor.forward_critic(features)).flatten()
