"""The `Policy` interface, through which evaluation reaches every kind of policy."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from torch import Tensor

from saferl_dual.envs.batched import Observation
from saferl_dual.envs.spaces import map_observation, network_space, parts_of
from saferl_dual.envs.task import OwnRequirement
from saferl_dual.envs.views import View
from saferl_dual.errors import InputError
from saferl_dual.hardware import CPU
from saferl_dual.rl.requirements import Requirement


class Policy(ABC):
    """Observations, state and episode starts in; actions and state out, for N environments at once.

    `TrainedPolicy` is the one that this package trains. `policy_adapters` wraps those that users bring.
    """

    device = CPU
    action_repeat: int | None = None  # None leaves it to the environment
    normalizer: VecNormalize | None = None  # whose statistics it expects on its observations
    needs_one_copy = False  # whether it can serve only one environment at a time
    is_capturable = False  # whether a CUDA graph may replay `act`
    view: View | None = None  # the part of the observation that it reads, if not all
    # What is known of its training.
    task: str | None = None
    requirements: Mapping[str, Requirement] = {}
    diagnoses: Mapping[str, str] = {}
    training_failures: dict[str, int] | None = None
    # The part of the action space that it was trained in, where the limits stand for "none".
    useful_actions: Any = None
    multipliers: dict[str, float] | None = None
    conditions: Mapping[str, Any] = {}
    own_requirements: Mapping[str, OwnRequirement] = {}  # its task's, if it has no run
    config: Any = None  # its run's
    run_specification: str | None = None  # as JSON, if it is a model that was taken out of a run's training
    source: Any = None  # the user's object, which an adapter wraps

    def start(self, envs: VecEnv, sample: bool) -> Any:
        """Gets ready to act in these environments, and returns the first state. It may refuse their spaces."""
        return None

    @abstractmethod
    def act(self, observation: Observation, state: Any, starts: Tensor) -> tuple[Any, Any]:
        """Returns the actions and the next state. `starts`, [N], marks the observations that begin an episode."""

    @abstractmethod
    def identity(self) -> str:
        """Returns a SHA-256 of what decides its actions."""

    def forget(self) -> None:  # noqa: B027
        """Clears what the user's object remembers of earlier episodes, if it can."""

    def _normalizer_statistics(self) -> list[Any]:
        if not (self.normalizer and self.normalizer.norm_obs):
            return []
        return [(each.mean, each.var) for each in parts_of(self.normalizer.obs_rms)]


class HasMemory(InputError):
    """A function has turned out to remember earlier calls, and was called for several environments in turn."""


def check_same_spaces(policy: Any, envs: VecEnv, view: View | None = None) -> None:
    """Refuses environments whose spaces are not those of an SB3 policy or model. Limits and precision may differ."""
    trained = {"observation": _form(policy.observation_space), "action": _form(policy.action_space)}
    given = {"observation": _form(envs.observation_space), "action": _form(envs.action_space)}
    if view:
        whole = {name: (size,) for name, size in view.inputs.items()}
        if given["observation"] == whole:
            trained["observation"] = whole
    for kind, expected in trained.items():
        if given[kind] != expected:
            raise InputError(
                f"The policy was trained for the {kind}s {expected}, but this environment has {given[kind]}."
            )


def _form(space: spaces.Space) -> Any:
    """Returns the space with each Box replaced by its shape."""
    return map_observation(lambda part: part.shape if isinstance(part, spaces.Box) else part, network_space(space))
