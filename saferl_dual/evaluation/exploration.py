"""State-dependent exploration (gSDE) during an evaluation with sampled actions."""

from types import ModuleType
from typing import Any

import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.distributions import StateDependentNoiseDistribution
from stable_baselines3.common.policies import BasePolicy
from torch import Tensor, nn

from saferl_dual.envs.spaces import choose_rows
from saferl_dual.evaluation.policies import Policy

_NEVER = 2**62


class ExplorationNoise:
    """gSDE's noise as in training: each environment's is redrawn every `period` decisions, and for each episode."""

    def __init__(self, actor: Any, period: int) -> None:
        self.actor = actor
        self.period = period
        self._age = torch.tensor(0)

    def renew(self, starts: Tensor) -> None:
        """Call it before each decision."""
        self._age = (self._age + 1) * ~starts.cpu()
        distribution = self.actor.action_dist
        old = distribution.exploration_matrices
        self.actor.reset_noise(len(starts))
        if len(old) == len(starts):
            is_due = (self._age % self.period == 0).to(old.device)
            distribution.exploration_matrices = choose_rows(is_due, distribution.exploration_matrices, old)
        # SB3 uses this one for a batch of a single row.
        distribution.exploration_mat = distribution.exploration_matrices[0]


def noise_period(model: Any) -> int:
    """Returns how many decisions an SB3 model kept its noise for in training: `sde_sample_freq`, or else a rollout."""
    if getattr(model, "sde_sample_freq", 0) > 0:
        return model.sde_sample_freq
    if not hasattr(model, "train_freq"):
        return getattr(model, "n_steps", 0) or _NEVER
    if model.train_freq.unit.value == "step":
        return model.train_freq.frequency
    return _NEVER


def exploration_noises(model: Any, depth: int = 2) -> list[ExplorationNoise]:
    """Finds the gSDE actors in a model, and in the models that it holds, as a shield does.

    An actor that is found twice gets the shorter period.
    """
    if isinstance(model, ModuleType | type):
        return []
    policy = getattr(model, "policy", model)
    actor = getattr(policy, "actor", policy)
    found = []
    if isinstance(getattr(actor, "action_dist", None), StateDependentNoiseDistribution):
        found.append(ExplorationNoise(actor, noise_period(model)))
    if not isinstance(model, BaseAlgorithm | BasePolicy | Policy):
        for part in _held_objects(model, depth):
            found += exploration_noises(part, max(depth - 1, 0))
    longest_first = sorted(found, key=lambda noise: -noise.period)
    by_actor = {id(noise.actor): noise for noise in longest_first}
    return list(by_actor.values())


def _held_objects(owner: Any, depth: int) -> list[Any]:
    """Submodules are followed to any depth, and other attributes only while `depth` is above 0."""
    held: list[Any] = []
    if depth:
        held += getattr(owner, "__dict__", {}).values()
    if isinstance(owner, nn.Module):
        held += owner.children()
    return held
