"""One policy for every bound: λ is an input, and training covers a range of it.

This is the state augmentation of Calvo-Fullana, Paternain, Chamon and Ribeiro.
"""

from typing import Any

import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor

from saferl_dual.dual import Fixed
from saferl_dual.envs.batched import Observation
from saferl_dual.errors import InputError
from saferl_dual.rl.actor_critic import ActorCritic
from saferl_dual.rl.features import DEFAULT_RANGE, WithMultipliers, check_range, with_multiplier_inputs
from saferl_dual.rl.ppo.algorithm import LagrangianPPO

_PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53)


class AugmentedActorCritic(ActorCritic):
    """In training, each environment has its own λ. `codes`, [N, K], holds them as `WithMultipliers` encodes them."""

    def __init__(self, policy: ActorCriticPolicy, num_envs: int, num_requirements: int) -> None:
        super().__init__(policy)
        self.codes = torch.zeros(num_envs, num_requirements, device=policy.device)

    def encode(
        self, observations: Observation, state: Tensor, starts: Tensor | None, envs: Tensor | slice = slice(None)
    ) -> tuple[Observation, Tensor]:
        features, state = super().encode(observations, state, starts)
        features[:, -self.codes.shape[1] :] = self.codes[envs]
        return features, state


class AugmentedPPO(LagrangianPPO):
    """`LagrangianPPO` for all λ in a range at once. Choose λ afterwards with `calibrate`, or leave it to `OnlineDual`.

    Until then it acts at the top of the range. The bounds of its requirements play no part in training, except that a
    cost limit is the unit of its λ.

    :param multiplier_range: the least and the greatest λ, in the units of `initial_multiplier`.
    """

    policy_network: AugmentedActorCritic

    def __init__(
        self,
        policy: Any,
        env: Any,
        *,
        multiplier_range: tuple[float, ...] = DEFAULT_RANGE,
        _init_setup_model: bool = True,
        **kwargs: Any,
    ) -> None:
        check_range("multiplier_range", multiplier_range)
        super().__init__(policy, env, dual_rule=Fixed(), _init_setup_model=False, **kwargs)
        if _init_setup_model:
            self.policy_kwargs = with_multiplier_inputs(
                self.policy_kwargs, self.observation_space, len(self.requirements), multiplier_range
            )
            self._setup_model()
            if self.policy_network.is_recurrent:
                raise InputError("An augmented policy cannot be recurrent. Train one policy for each bound.")
            if not self.policy_network.has_fixed_features:
                raise InputError("AugmentedPPO needs one features extractor with no weights. Leave yours out.")
            self._narrow_wide_actions()

    def collect_rollouts(self, env: VecEnv, callback: BaseCallback, rollout_buffer: Any, n_rollout_steps: int) -> bool:
        """Each episode has a λ of its own, evenly spread on a logarithmic scale. It changes between rollouts."""
        episodes = torch.arange(self.n_envs) + self.n_envs * self.controller.statistics.finished
        # A Kronecker sequence: multiples of irrational numbers fill a cube evenly, and need no state in a checkpoint.
        primes = torch.tensor(_PRIMES[: len(self.requirements)], dtype=torch.float64)
        uniform = (episodes[:, None] * primes.sqrt()).frac()
        self.policy_network.codes.copy_(2 * uniform - 1)
        return super().collect_rollouts(env, callback, rollout_buffer, n_rollout_steps)

    def _build_policy_network(self) -> AugmentedActorCritic:
        return AugmentedActorCritic(self.policy, self.n_envs, len(self.requirements))

    def _multipliers(self) -> Tensor:
        extractor = self.policy.features_extractor
        assert isinstance(extractor, WithMultipliers)
        return extractor.decode(self.policy_network.codes)
