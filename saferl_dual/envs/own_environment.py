"""A user's own environment as a task, and its engine."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import torch
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from saferl_dual.envs.adapters import as_batched, as_vec_env
from saferl_dual.envs.adapters.base import base_of
from saferl_dual.envs.arguments import SET_FOR_BATCHES, WithArguments, stored_form
from saferl_dual.envs.engine import Engine, Survey, Traits, in_this_process
from saferl_dual.envs.factories import GivesBatch, import_named, is_batched, make_one, parameters_of, rendering
from saferl_dual.envs.generators import reseed
from saferl_dual.envs.pool import EnvPool
from saferl_dual.envs.scenes import Moment, picture_of, replayed
from saferl_dual.envs.sharing import advising_one_instance, built_or_lent, open_batch_from, remember
from saferl_dual.envs.task import Task
from saferl_dual.envs.wrapped_task import TASK_ATTRIBUTE, WrappedTask, find_task
from saferl_dual.envs.wrappers import seeded
from saferl_dual.errors import InputError, unknown


class OwnTask(Task):
    """Its name is a Gymnasium id or module:factory. Its conditions are in the user's code."""

    @classmethod
    def names(cls) -> Collection[str]:
        return ()

    def engine_types(self) -> Sequence[type[Engine]]:
        return [GymnasiumEngine]


@dataclass(frozen=True)
class GymnasiumEngine(Engine):
    """Single environments run in worker `processes` or in this one, and batched ones always here.

    :param factory: by default what the task's name stands for.
    :param batch_size: what a batched factory is asked for in an evaluation.
    :param arguments: for the factory.
    """

    name = "gymnasium"
    traits = Traits(
        is_fast=False,
        is_built_in=False,
        episodes_a_minute=1024,
        validation_factor=50,
        training_envs=16,
        evaluation_envs=32,
    )

    factory: Callable[..., Any] | None = None
    processes: bool = True
    batch_size: int | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)

    def make(self, count: int, seed: int, action_repeat: int = 1) -> VecEnv:
        factory = self._factory
        takes = parameters_of(factory)
        # Some simulators hold a seed in 31 bits.
        seeding = {"seed": seed % 2**31} if "seed" in takes else {}
        batch = None
        if "num_envs" in takes:
            self._refuse_overridden(takes)
            with advising_one_instance(self.task.name):
                batch = factory(num_envs=count, **seeding)
        if not is_batched(batch):
            if open_batch_from(self._origin) is None:
                with suppress(GivesBatch):
                    return self._make_singles(count, action_repeat)
            self._refuse_overridden(takes)
            with advising_one_instance(self.task.name):
                batch = factory(**seeding)
        reseed(batch, seed)
        return remember(as_vec_env(batch), self._origin)

    def _refuse_overridden(self, takes: Collection[str]) -> None:
        for key in SET_FOR_BATCHES:
            if key in self.arguments and key in takes:
                raise InputError(
                    f"{self.task.name} is batched, so each training and evaluation sets its {key}. Leave {key} out of "
                    "the factory's arguments. A run has the config keys seed and ppo.n_envs."
                )

    def _make_singles(self, count: int, action_repeat: int) -> VecEnv:
        make = partial(make_one, self._factory, self.task.name, action_repeat)
        if self.processes:
            return EnvPool([partial(seeded, make, count)] * count)
        with advising_one_instance(self.task.name):
            made = [make() for _ in range(count)]
        return in_this_process(made)

    def _provided(self, build: Callable[[], VecEnv]) -> AbstractContextManager[VecEnv]:
        return built_or_lent(build, self._origin, self.task.name)

    @property
    def _origin(self) -> Any:
        """Equal for engines that build the same environment."""
        return self.factory or self.task.name, self.arguments

    def moments(
        self, signals: Sequence[str], action_repeat: int, seed: int, actions: Sequence[Any]
    ) -> Iterator[Moment]:
        if self.survey.is_batched:
            raise InputError(f"{self.task.name} is batched, and only a single environment can be replayed.")
        env = make_one(partial(rendering, self._factory), self.task.name, action_repeat)
        return replayed(env, picture_of, signals, seed, actions)

    def with_argument(
        self, key: str, value: Any, others: Sequence[str], what: str = "key to vary"
    ) -> "GymnasiumEngine":
        """With one more argument for its factory. An error calls it `what`, and offers the keys in `others` too."""
        takes = parameters_of(self._factory) if self.instance is None else {}
        takes_any = any(each.kind == each.VAR_KEYWORD for each in takes.values())
        if key not in takes and not takes_any:
            raise unknown(what, key, [*others, *takes])
        return replace(self, arguments={**self.arguments, key: value})

    def has_argument(self, key: str) -> bool:
        """Whether its factory is given an argument of this name, or spells one out."""
        return self.instance is None and (key in self.arguments or key in self.named_arguments())

    def named_arguments(self) -> list[str]:
        """Those that the factory's signature spells out."""
        return [name for name, each in parameters_of(self._factory).items() if each.kind != each.VAR_KEYWORD]

    def training_envs(self) -> int:
        return self._default_batch_size() or super().training_envs()

    def evaluation_envs(self, episodes: int, device: torch.device) -> int:
        if self._takes_num_envs():
            return self.batch_size or self._default_batch_size() or super().evaluation_envs(episodes, device)
        return super().evaluation_envs(episodes, device)

    def _takes_num_envs(self) -> bool:
        return self.instance is None and "num_envs" in parameters_of(self._factory)

    def _default_batch_size(self) -> int | None:
        """The default of the factory's `num_envs`."""
        default = getattr(parameters_of(self._factory).get("num_envs"), "default", None)
        if isinstance(default, int) and default > 1:
            return default
        return None

    @cached_property
    def survey(self) -> Survey:
        """It takes opening the environment."""
        takes_num_envs = self._takes_num_envs()
        with self.open(2 if takes_num_envs else 1, seed=0) as envs:
            batched = as_batched(envs)
            is_single = not takes_num_envs and isinstance(envs, EnvPool | DummyVecEnv) and batched.seeds_each_episode
            num_envs: int | None = envs.num_envs
            if takes_num_envs:
                num_envs = self.training_envs()
            elif is_single and self.instance is None:
                num_envs = None
            return Survey(
                is_batched=not is_single,
                num_envs=num_envs,
                action_repeat=batched.action_repeat,
                wrapped_task=wrapped_task_in(envs),
                time_limit=batched.time_limit(),
                spaces=(envs.observation_space, envs.action_space),
                device=str(getattr(base_of(batched), "device", batched.device)),
            )

    @property
    def _factory(self) -> Callable[..., Any]:
        factory = self.factory or import_named(self.task.name)
        if not callable(factory):
            raise InputError(
                f"{self.task.name} must be a function that makes a new environment, not a {type(factory).__name__}."
            )
        if self.arguments:
            return WithArguments(factory, self.arguments)
        return factory


def with_env_kwargs(engine: Engine, env_kwargs: Mapping[str, Any]) -> Engine:
    """With these arguments for its factory, or for `gymnasium.make`."""
    if not env_kwargs:
        return engine
    if not isinstance(engine, GymnasiumEngine) or engine.instance is not None:
        raise InputError("env_kwargs takes your own factory or a Gymnasium id. Give one of those, or leave it out.")
    with_arguments = engine
    # A partial's own value stays as it was given, such as a tuple.
    present = stored_form(engine.arguments)
    for key, value in env_kwargs.items():
        if present.get(key) != value:
            with_arguments = with_arguments.with_argument(key, value, (), "key of env_kwargs")
    return with_arguments


def wrapped_task_in(envs: VecEnv) -> WrappedTask | None:
    """The task of this package that a user's environments wrap, if there is one."""
    base = envs.unwrapped
    if isinstance(base, EnvPool):
        return base.apply(find_task, 0)[0]
    if isinstance(base, DummyVecEnv):
        return find_task(base.envs[0])
    if envs.has_attr(TASK_ATTRIBUTE):
        return envs.get_attr(TASK_ATTRIBUTE, 0)[0]
    return None
