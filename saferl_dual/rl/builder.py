"""The `Builder` interface: how a learner's folder makes its learner, or just its policy, from a run's config."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

from gymnasium import Space
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor

from saferl_dual.dual import Fixed
from saferl_dual.envs.batched import Observation
from saferl_dual.errors import check_choice
from saferl_dual.rl import LEARNERS
from saferl_dual.rl.learner import Learner

if TYPE_CHECKING:
    from saferl_dual.runs.config import Config

# From observations, the network's state and the critic's context to the cost that is still to come, [N, K].
CostForecast = Callable[[Observation, Tensor, Tensor], Tensor]


class Builder(ABC):
    """`learner_class` is the class whose `load` opens this learner's .zip files."""

    learner_class: type[Learner]

    @abstractmethod
    def num_envs(self, config: "Config") -> int:
        """Returns the number of environments to train in."""

    @abstractmethod
    def rollout_length(self, config: "Config") -> int:
        """Returns the learner's `dual_interval`."""

    @abstractmethod
    def learner(self, config: "Config", envs: VecEnv) -> Learner:
        """Returns an untrained learner in these environments."""

    @abstractmethod
    def policy(self, config: "Config", observation_space: Space, action_space: Space) -> BasePolicy:
        """Returns the same learner's policy, untrained and without an environment, to load stored weights into."""

    def cost_forecast(self, config: "Config", policy: BasePolicy, weights: Mapping[str, Tensor]) -> CostForecast | None:
        """Returns the cost critic in a run's stored `weights`, for its report. None leaves that section out."""
        return None


def dual_arguments(config: "Config") -> dict[str, Any]:
    """Returns a learner's arguments for a λ that is a fixed penalty, or that the dual update moves."""
    if config.penalty is not None:
        return {"dual_rule": Fixed(), "initial_multiplier": config.penalty}
    dual = config.dual
    return {"dual_rule": dual.build(), "initial_multiplier": dual.initial, "max_multiplier": dual.cap}


def builder_for(algorithm: str) -> Builder:
    check_choice("algorithm", algorithm, LEARNERS)
    return import_module(f"saferl_dual.rl.{algorithm}.builder").BUILDER
