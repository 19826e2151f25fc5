"""One policy for every bound: λ is an input, and training covers a range of it.

This is the state augmentation of Calvo-Fullana, Paternain, Chamon and Ribeiro.
"""

from collections.abc import Mapping
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor

from saferl_dual.dual import Fixed
from saferl_dual.envs.batched import Observation
from saferl_dual.errors import InputError
from saferl_dual.rl.features import WithMultipliers, extractor_for
from saferl_dual.rl.ppo.algorithm import LagrangianPPO

DEFAULT_RANGE = (0.3, 100.0)
_PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53)


def check_range(name: str, span: Any) -> None:
    if not (isinstance(span, tuple | list) and len(span) == 2 and 0 < span[0] < span[1] < float("inf")):
        raise InputError(f"{name} must be the least and the greatest λ, both above 0, such as [0.3, 100], not {span}.")


def conditioned(
    policy_kwargs: Mapping[str, Any], space: spaces.Space, count: int, span: tuple[float, ...]
) -> dict[str, Any]:
    """The arguments of the same policy, with `count` multipliers among its features."""
    inner = (
        policy_kwargs.get("features_extractor_class", extractor_for(space)),
        policy_kwargs.get("features_extractor_kwargs") or {},
    )
    arguments = {"inner": inner, "count": count, "span": span}
    return {**policy_kwargs, "features_extractor_class": WithMultipliers, "features_extractor_kwargs": arguments}


class AugmentedPPO(LagrangianPPO):
    """`LagrangianPPO` for all λ in a range at once. Choose λ afterwards with `calibrate`, or leave it to `OnlineDual`.

    Until then it acts at the top of the range. The bounds of its requirements play no part in training, except that a
    cost limit is the unit of its λ.

    :param multiplier_range: the least and the greatest λ, in the units of `initial_multiplier`.
    """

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
            count = len(self.requirements)
            self.policy_kwargs = conditioned(self.policy_kwargs, self.observation_space, count, multiplier_range)
            self._setup_model()
            if not self.network.has_fixed_features:
                raise InputError("AugmentedPPO needs one features extractor with no weights. Leave yours out.")

    def collect_rollouts(self, env: VecEnv, callback: BaseCallback, rollout_buffer: Any, n_rollout_steps: int) -> bool:
        """Each episode has a λ of its own, evenly spread on a logarithmic scale. It changes between rollouts."""
        episodes = torch.arange(self.n_envs, device=self.device) + self.n_envs * self.controller.statistics.finished
        # Multiples of irrational numbers fill a cube evenly, and leave nothing more to save in a checkpoint.
        steps = torch.tensor(_PRIMES[: len(self.requirements)], dtype=torch.float64, device=self.device).sqrt()
        self._codes.copy_(2 * (episodes[:, None] * steps).frac() - 1)
        return super().collect_rollouts(env, callback, rollout_buffer, n_rollout_steps)

    def _reset_env(self) -> Tensor:
        self._codes = torch.zeros(self.n_envs, len(self.requirements), device=self.device)
        return super()._reset_env()

    def _prepare(
        self, observation: Observation, state: Tensor, starts: Tensor | None, envs: Tensor | slice = slice(None)
    ) -> tuple[Observation, Tensor]:
        features, state = super()._prepare(observation, state, starts)
        features[:, -len(self.requirements) :] = self._codes[envs]
        return features, state

    def _multipliers(self) -> Tensor:
        extractor = self.policy.features_extractor
        assert isinstance(extractor, WithMultipliers)
        return extractor.decode(self._codes)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_codes"]
