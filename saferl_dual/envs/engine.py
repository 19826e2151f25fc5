"""The `Engine` interface: a task on one simulator."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import gymnasium as gym
import torch
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

from saferl_dual.envs.adapters import as_batched, as_vec_env
from saferl_dual.envs.adapters.sb3 import frozen_normalizer
from saferl_dual.envs.factories import is_batched, make_one
from saferl_dual.envs.normalizers import raw_rewards
from saferl_dual.envs.scenes import Moment
from saferl_dual.envs.spaces import check_spaces, has_large_image
from saferl_dual.envs.step_count import current_budget
from saferl_dual.envs.task import Task
from saferl_dual.envs.views import View
from saferl_dual.envs.wrapped_task import WrappedTask
from saferl_dual.envs.wrappers import seeded
from saferl_dual.hardware import CPU, busy_width, choose_device

# Under a budget, an environment runs at least this many episodes of an evaluation, so that few steps go to waiting.
_EPISODES_EACH = 32
# From this many episodes on there are still two environments, which can be checked for repeating each other.
_EPISODES_FOR_TWO = 20


def envs_under_budget(episodes: int) -> int:
    """The most environments in which an evaluation runs, if its steps are taken from a budget."""
    if episodes < _EPISODES_FOR_TWO:
        return 1
    return max(episodes // _EPISODES_EACH, 2)


class Traits(NamedTuple):
    """What the rest of the package needs to know of a simulator, in place of asking which one it is."""

    # Episodes cost so little that there is no need to spare them, and steps can be multiplied to suit a GPU.
    is_fast: bool
    # It is this package's own: a seed decides an episode, so episodes need no check for repeats.
    is_built_in: bool
    episodes_a_minute: int
    # A validation takes this many episodes, divided by δ.
    validation_factor: int
    # Environments in a training with the general defaults, and the most in an evaluation (None: all that serve).
    training_envs: int
    evaluation_envs: int | None


class Survey(NamedTuple):
    """What opening an environment shows. `num_envs` is the size of a batch, if that is given or preferred.

    `time_limit` is the most simulator steps that an episode can have, if that is known. `spaces` are those of the
    observations and of the actions, for a user's own environment. `device` is the one that its batch names.
    """

    is_batched: bool
    num_envs: int | None
    action_repeat: int
    wrapped_task: WrappedTask | None = None
    time_limit: int | None = None
    spaces: tuple[gym.Space, gym.Space] | None = None
    device: str = "cpu"


@dataclass(frozen=True)
class Engine(ABC):
    """A subclass sets `name` and `traits`, and writes `make` and `moments`.

    `instance` is an environment that the user has made, and keeps.
    """

    name: ClassVar[str]
    traits: ClassVar[Traits]

    task: Task
    instance: Any = None

    @abstractmethod
    def make(self, count: int, seed: int, action_repeat: int = 1) -> VecEnv:
        """`count` new environments, unless the task decides that. The `seed` is for those that take it when built."""

    @abstractmethod
    def moments(
        self, signals: Sequence[str], action_repeat: int, seed: int, actions: Sequence[Any]
    ) -> Iterator[Moment]:
        """An episode again, from its seed and its actions."""

    @contextmanager
    def open(
        self, count: int, seed: int, action_repeat: int = 1, normalizer: VecNormalize | None = None
    ) -> Iterator[VecEnv]:
        """The instance, or else new environments, closed afterwards. A VecNormalize is frozen, and rewards are raw."""
        with ExitStack() as stack:
            if self.instance is None:
                envs = stack.enter_context(self._provided(partial(self.make, count, seed, action_repeat)))
            elif is_batched(self.instance):
                envs = as_vec_env(self.instance)
            else:
                envs = in_this_process([make_one(lambda: self.instance, self.task.name, action_repeat)])
            stack.enter_context(frozen_normalizer(envs, normalizer))
            stack.enter_context(raw_rewards(as_batched(envs)))
            yield envs

    def _provided(self, build: Callable[[], VecEnv]) -> AbstractContextManager[VecEnv]:
        return closing(build())

    def for_view(self, view: View | None) -> "Engine":
        """For a policy that reads only this part of the observation, so that the rest need not be simulated."""
        return self

    def for_training(self) -> "Engine":
        """It may vary the episodes more than the task does, or use faster physics."""
        return self

    def choose_device(self, device: torch.device | str, steps: float = math.inf) -> torch.device:
        """`auto` is the GPU of an environment that is on one, or any GPU for a CNN, and otherwise the CPU.

        Small networks are quicker on a CPU than the copies to a GPU and back would be.

        :param steps: the size of the job, in steps of training.
        """
        if str(device) != "auto" or not torch.cuda.is_available():
            return choose_device(device)
        survey = self.survey
        if survey.device.startswith("cuda"):
            return choose_device(survey.device)
        if survey.spaces and has_large_image(survey.spaces[0]):
            return choose_device("cuda")
        return CPU

    def training_envs(self) -> int:
        """With the general defaults."""
        return self.traits.training_envs

    def evaluation_envs(self, episodes: int, device: torch.device) -> int:
        """As many as serve, and such that each runs about equally many episodes."""
        most = self.traits.evaluation_envs or busy_width(device)
        if current_budget():
            most = min(most, envs_under_budget(episodes))
        rounds = math.ceil(episodes / most)
        return math.ceil(episodes / rounds)

    @property
    def survey(self) -> Survey:
        return Survey(self.traits.is_fast, None, 1, time_limit=self.task.time_limit())

    @property
    def warnings(self) -> tuple[str, ...]:
        """Where a verdict here does not carry over to the real simulator."""
        return ()


def in_this_process(made: Sequence[gym.Env]) -> VecEnv:
    check_spaces(made[0].observation_space, made[0].action_space)
    # A factory may hand out one object again and again. That is one environment.
    envs = {id(env.unwrapped): env for env in made}.values()
    return DummyVecEnv([partial(seeded, partial(lambda env: env, env), len(envs)) for env in envs])
