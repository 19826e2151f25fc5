"""Engines: a task on a simulator."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

from saferl_dual.envs import scenes
from saferl_dual.envs.adapters import as_batched, as_vec_env
from saferl_dual.envs.adapters.sb3 import frozen_normalizer
from saferl_dual.envs.factories import (
    GivesBatch,
    import_named,
    is_batched,
    is_instance,
    make_one,
    name_of,
    names_module,
    parameters_of,
    rendering,
)
from saferl_dual.envs.generators import reseed
from saferl_dual.envs.normalizers import raw_rewards
from saferl_dual.envs.pool import EnvPool
from saferl_dual.envs.seeds import MAX_EPISODES
from saferl_dual.envs.sharing import advising_one_instance, built_or_lent, open_batch_from, remember
from saferl_dual.envs.spaces import check_spaces
from saferl_dual.envs.wrapped_task import TASK_ATTRIBUTE, WrappedTask, find_task
from saferl_dual.envs.wrappers import seeded
from saferl_dual.errors import InputError, check_choice, unknown
from saferl_dual.hardware import CPU, busy_width, choose_device
from saferl_dual.tasks.navigation.maps import Map
from saferl_dual.tasks.navigation.settings import NAVIGATION, Beams
from saferl_dual.tasks.safety_gym.course import Course, Scenario, lay_out
from saferl_dual.tasks.safety_gym.env import MAX_ENVS, NativeEnv, NativeVecEnv, gpu_fault
from saferl_dual.tasks.safety_gym.mujoco.repairs import missing_modules, require_installed
from saferl_dual.tasks.safety_gym.sim.tasks import TASKS, Aim
from saferl_dual.tasks.safety_gym.suite import SAFETY_IDS, make_fast, refuse_unsupported
from saferl_dual.tasks.safety_gym.worst_costs import worst_cost

# An id, module:factory, a factory, or an environment of any kind.
EnvSource = Any
# Tasks whose collision probabilities differ between the engines in results/fidelity. A test keeps this in step.
DISAGREEING = frozenset({"SafetyCarCircle1-v0"})


class Survey(NamedTuple):
    """What opening an environment shows. `copies` is the size of a batch, if that is given or preferred."""

    is_batched: bool
    copies: int | None
    action_repeat: int
    wrapped_task: WrappedTask | None = None


def per_delta(count: int, delta: float) -> int:
    return min(math.ceil(round(count / delta, 6)), MAX_EPISODES)


def wrapped_task_in(envs: VecEnv) -> WrappedTask | None:
    base = envs.unwrapped
    if isinstance(base, EnvPool):
        return base.apply(find_task, 0)[0]
    if isinstance(base, DummyVecEnv):
        return find_task(base.envs[0])
    return envs.get_attr(TASK_ATTRIBUTE, 0)[0] if envs.has_attr(TASK_ATTRIBUTE) else None


def is_built_in(task: str) -> bool:
    return task == NAVIGATION or task in TASKS or task in SAFETY_IDS


def _in_this_process(made: Sequence[gym.Env], clock: bool) -> VecEnv:
    check_spaces(made[0].observation_space, made[0].action_space)
    # A factory may hand out one object again and again; that is one copy.
    envs = {id(env.unwrapped): env for env in made}.values()
    return DummyVecEnv([partial(seeded, partial(lambda env: env, env), len(envs), clock) for env in envs])


@dataclass(frozen=True)
class Engine(ABC):
    """Making one imports nothing of the user's. `instance` is an environment that the user has made, and keeps."""

    name: ClassVar[str]
    # Whether episodes cost so little that there is no need to spare them, and steps can be multiplied to suit a GPU.
    is_fast: ClassVar[bool] = False
    # Whether it is a task that this package knows: it has a recipe and a geometry, and its seeds can be trusted.
    is_built_in: ClassVar[bool] = True
    episodes_a_minute: ClassVar[int]
    _validation_count: ClassVar[int]
    _most_evaluated: ClassVar[int]

    task: str
    course: Course | None = None
    instance: Any = None

    @abstractmethod
    def make(self, count: int, seed: int, action_repeat: int = 1, clock: bool = False) -> VecEnv:
        """`count` new copies, unless the task decides that. The `seed` is for those that take theirs when built.

        With `clock`, each observation ends with the number of steps since the reset: a policy's memory in training.
        """

    @abstractmethod
    def moments(
        self, signals: Sequence[str], action_repeat: int, seed: int, actions: Sequence[Any]
    ) -> Iterator[scenes.Moment]:
        """An episode again, from its seed and its actions."""

    @contextmanager
    def open(
        self, count: int, seed: int, action_repeat: int = 1, clock: bool = False, normalizer: VecNormalize | None = None
    ) -> Iterator[VecEnv]:
        """The instance, or else copies that are closed afterwards. A VecNormalize is frozen; rewards are raw."""
        with ExitStack() as stack:
            if self.instance is None:
                envs = stack.enter_context(self._provided(partial(self.make, count, seed, action_repeat, clock)))
            elif is_batched(self.instance):
                envs = as_vec_env(self.instance)
            else:
                envs = _in_this_process([make_one(lambda: self.instance, self.task, action_repeat)], clock)
            stack.enter_context(frozen_normalizer(envs, normalizer))
            stack.enter_context(raw_rewards(as_batched(envs)))
            yield envs

    def _provided(self, build: Callable[[], VecEnv]) -> AbstractContextManager[VecEnv]:
        return closing(build())

    def on(self, name: str | None) -> "Engine":
        """The same task on the engine of this name."""
        return (
            self if name in (None, self.name) else resolve(self.task if self.is_built_in else self, name, self.course)
        )

    def with_argument(self, key: str, value: Any, others: Sequence[str]) -> "Engine":
        """With one more argument for its factory. `others` are further keys that the user may have meant."""
        raise unknown("key to vary", key, others)

    def reading(self, beams: Beams | None) -> "Engine":
        """For a policy that reads only these beams of a lidar."""
        return self

    @property
    def in_training(self) -> "Engine":
        """It may vary the episodes more than the task does."""
        return self

    def with_euler(self) -> "Engine":
        """With MuJoCo's Euler integrator, which takes a quarter of the time of the RK4 that some models name."""
        raise InputError(f"euler is for the mujoco engine, and this run is on the {self.name} engine. Leave it out.")

    @property
    def conditions(self) -> dict[str, Any]:
        """What a specification holds beside the task's name."""
        return {"course": asdict(self.course)} if self.course else {}

    @property
    def tables(self) -> Sequence[str]:
        """The names of the config's tables that shape the task."""
        return ("course",) if self.is_built_in else ()

    def worst_cost(self, signal: str) -> float | None:
        """The most that an episode can cost on this signal, where the task knows that."""
        return worst_cost(self.task, self.course, signal) if self.is_built_in else None

    @property
    def wrapped_task(self) -> WrappedTask | None:
        """The task of this package that a user's environment wraps, if there is one."""
        return self.survey.wrapped_task

    @property
    def maps(self) -> Mapping[str, Sequence[Map]]:
        """Those that it has read, by their key in [world]."""
        return {}

    @property
    def arrival(self) -> float | None:
        """The share of episodes in which any policy must arrive, where that is part of the task."""
        return None

    @property
    def measured_costs(self) -> Sequence[str]:
        """Those that `measures` reads."""
        return ()

    def measures(self, length: np.ndarray, goals: np.ndarray, costs: np.ndarray) -> Mapping[str, float]:
        """What else a certificate reports, from the totals of episodes."""
        return {}

    @property
    def difficulty(self) -> float:
        """How many times its recipe's steps this form of the task needs."""
        return 1.0

    def notes(self) -> Sequence[str]:
        """What a user should hear before the work begins."""
        return ()

    def choose_device(self, device: torch.device | str) -> torch.device:
        """`auto` is the GPU of an environment that is on one."""
        own = str(getattr(getattr(self.instance, "batched", self.instance), "device", ""))
        return choose_device(own if str(device) == "auto" and own.startswith("cuda") else device)

    @property
    def usual_copies(self) -> int:
        """For a training with the general defaults."""
        return 1024 if self.is_fast else 16

    def evaluated_copies(self, episodes: int, device: torch.device) -> int:
        """As many as serve, and such that each runs about equally many episodes."""
        return math.ceil(
            episodes / math.ceil(episodes / (busy_width(device) if self.is_fast else self._most_evaluated))
        )

    def certificate_episodes(self, delta: float, sequential: bool = False) -> int:
        """For a sequential test, the most. It needs more where the risk is near δ, and seldom comes to them."""
        return max(4_000, per_delta(100, delta)) if self.is_fast else per_delta(100 if sequential else 50, delta)

    def validation_episodes(self, delta: float, sequential: bool = False) -> int:
        """For each checkpoint: as many as take a small share of the training's time. For a sequential one, the most."""
        return per_delta(200 if sequential else self._validation_count, delta)

    @property
    def survey(self) -> Survey:
        return Survey(self.is_fast, None, 1)

    @property
    def max_copies(self) -> int:
        return MAX_ENVS if self.survey.is_batched else 1024

    @property
    def judge(self) -> str:
        """The name of the engine that certifies a policy which was trained on this one."""
        return self.name

    @property
    def warnings(self) -> tuple[str, ...]:
        """Where a verdict here does not carry over to the real simulator."""
        return ()


class CompiledEngine(Engine):
    """One of this package's own simulators."""

    name, is_fast, episodes_a_minute = "native", True, 100_000

    def choose_device(self, device: torch.device | str) -> torch.device:
        """The simulator goes to the GPU too, which takes the cuda extra."""
        if advice := gpu_fault(chosen := choose_device(device)):
            if str(device) != "auto":
                raise InputError(advice)
            warnings.warn(f"Using the CPU. {advice}", stacklevel=1)
            return CPU
        return chosen


class NativeEngine(CompiledEngine):
    _validation_count = 200

    def make(self, count: int, seed: int, action_repeat: int = 1, clock: bool = False) -> VecEnv:
        return NativeVecEnv(Scenario(self.task, self.course, clock), count, action_repeat=action_repeat)

    def moments(
        self, signals: Sequence[str], action_repeat: int, seed: int, actions: Sequence[Any]
    ) -> Iterator[scenes.Moment]:
        envs = NativeVecEnv(
            Scenario(self.task, self.course), 1, seed=seed, action_repeat=action_repeat, cost_parts=True
        )
        return scenes.native_moments(envs, signals, actions)

    @property
    def judge(self) -> str:
        is_fitted = self.task in SAFETY_IDS and self.warnings
        return MujocoEngine.name if is_fitted and not missing_modules() else self.name

    @property
    def warnings(self) -> tuple[str, ...]:
        advice, robot = "Certify with the mujoco engine before you rely on this.", TASKS[self.task].robot
        if self.task in DISAGREEING:
            return (f"On {self.task} the native collision probability is known to differ from MuJoCo's. {advice}",)
        if TASKS[self.task].aim == Aim.PUSH:
            return (f"Native pushing is a fitted approximation, and easier than MuJoCo's. {advice}",)
        return (f"The native {robot.name} is a fitted approximation. {advice}",) if robot.gains else ()


@dataclass(frozen=True)
class MujocoEngine(Engine):
    name = "mujoco"
    episodes_a_minute, _validation_count, _most_evaluated = 256, 10, 64

    is_euler: bool = False

    def with_euler(self) -> Engine:
        return replace(self, is_euler=True)

    def make(self, count: int, seed: int, action_repeat: int = 1, clock: bool = False) -> VecEnv:
        return EnvPool([partial(seeded, self._factory(action_repeat), count, clock)] * count)

    def moments(
        self, signals: Sequence[str], action_repeat: int, seed: int, actions: Sequence[Any]
    ) -> Iterator[scenes.Moment]:
        return scenes.moments(self._factory(action_repeat)(), scenes.mujoco_shapes, signals, seed, actions)

    def _factory(self, action_repeat: int) -> Callable[[], gym.Env]:
        layout = lay_out(Scenario(self.task, self.course)) if self.course else None
        return partial(make_fast, self.task, action_repeat, layout, self.is_euler)


@dataclass(frozen=True)
class GymnasiumEngine(Engine):
    """A user's own environment. Single ones run in worker `processes` or in this one, and batched ones always here.

    A batched factory is asked for `copies` in an evaluation. `arguments` go to the factory.
    """

    name, is_built_in = "gymnasium", False
    episodes_a_minute, _validation_count, _most_evaluated = 1024, 50, 32

    factory: Callable[..., Any] | None = None
    processes: bool = True
    copies: int | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)

    def make(self, count: int, seed: int, action_repeat: int = 1, clock: bool = False) -> VecEnv:
        factory, takes = self._factory, parameters_of(self._factory)
        # Some simulators hold a seed in 31 bits.
        seeding = {"seed": seed % 2**31} if "seed" in takes else {}
        batch = None
        if "num_envs" in takes:
            with advising_one_instance(self.task):
                batch = factory(num_envs=count, **seeding)
        if not is_batched(batch):
            if open_batch_from(self._origin) is None:
                with suppress(GivesBatch):
                    return self._make_singles(count, action_repeat, clock)
            with advising_one_instance(self.task):
                batch = factory(**seeding)
        reseed(batch, seed)
        return remember(as_vec_env(batch), self._origin)

    def _make_singles(self, count: int, action_repeat: int, clock: bool) -> VecEnv:
        make = partial(make_one, self._factory, self.task, action_repeat)
        if self.processes:
            return EnvPool([partial(seeded, make, count, clock)] * count)
        with advising_one_instance(self.task):
            made = [make() for _ in range(count)]
        return _in_this_process(made, clock)

    def _provided(self, build: Callable[[], VecEnv]) -> AbstractContextManager[VecEnv]:
        return built_or_lent(build, self._origin, self.task)

    @property
    def _origin(self) -> Any:
        """Equal for engines that build the same environment."""
        return self.factory or self.task, self.arguments

    def with_argument(self, key: str, value: Any, others: Sequence[str]) -> "Engine":
        takes = {} if self.instance is not None else parameters_of(self._factory)
        if key not in takes and not any(each.kind == each.VAR_KEYWORD for each in takes.values()):
            raise unknown("key to vary", key, [*others, *takes])
        return replace(self, arguments={**self.arguments, key: value})

    @property
    def named_arguments(self) -> list[str]:
        """Those that the factory's signature spells out."""
        return [name for name, each in parameters_of(self._factory).items() if each.kind != each.VAR_KEYWORD]

    def moments(
        self, signals: Sequence[str], action_repeat: int, seed: int, actions: Sequence[Any]
    ) -> Iterator[scenes.Moment]:
        if self.survey.is_batched:
            raise InputError(f"{self.task} is batched, and only a single environment can be replayed.")
        env = make_one(partial(rendering, self._factory), self.task, action_repeat)
        return scenes.moments(env, scenes.picture_of, signals, seed, actions)

    def evaluated_copies(self, episodes: int, device: torch.device) -> int:
        preferred = (
            self.instance is None
            and "num_envs" in parameters_of(self._factory)
            and (self.copies or self.preferred_copies)
        )
        return preferred or super().evaluated_copies(episodes, device)

    @property
    def usual_copies(self) -> int:
        return self.preferred_copies or super().usual_copies

    @property
    def preferred_copies(self) -> int | None:
        """The default of the factory's `num_envs`."""
        default = getattr(parameters_of(self._factory).get("num_envs"), "default", None)
        return default if isinstance(default, int) and default > 1 else None

    @cached_property
    def survey(self) -> Survey:
        """It takes opening the environment."""
        takes_count = self.instance is None and "num_envs" in parameters_of(self._factory)
        with self.open(2 if takes_count else 1, seed=0) as envs:
            is_single = (
                not takes_count and isinstance(envs, EnvPool | DummyVecEnv) and as_batched(envs).seeds_each_episode
            )
            copies = (
                self.usual_copies if takes_count else None if is_single and self.instance is None else envs.num_envs
            )
            return Survey(not is_single, copies, as_batched(envs).action_repeat, wrapped_task_in(envs))

    @property
    def _factory(self) -> Callable[..., Any]:
        if not callable(factory := self.factory or import_named(self.task)):
            raise InputError(
                f"{self.task} must be a function that makes a new environment, not a {type(factory).__name__}."
            )
        return partial(factory, **self.arguments) if self.arguments else factory


ENGINES = {kind.name: kind for kind in (NativeEngine, MujocoEngine, GymnasiumEngine)}


def resolve(source: EnvSource, name: str | None = None, course: Course | None = None, **options: Any) -> Engine:
    """The engine of this name if it can run the task, and by default the fastest that can.

    `options` that are not None are those of `GymnasiumEngine`.
    """
    options = {key: value for key, value in options.items() if value is not None}
    able: list[Engine]
    if isinstance(source, Engine):
        able = [source]
    elif is_instance(source):
        inner = vars(getattr(source, "unwrapped", source)).get("batched")
        able = (
            [NativeEngine(inner.scenario.name, inner.scenario.course, source)] if isinstance(inner, NativeEnv) else []
        )
        able.append(GymnasiumEngine(name_of(source), instance=source))
    elif callable(source):
        able = [GymnasiumEngine(name_of(source), factory=source, processes=options.pop("processes", False), **options)]
    elif not isinstance(source, str):
        raise InputError(f"Expected an environment, its id, or a function that makes a new one, not {source!r}.")
    elif source == NAVIGATION:
        raise InputError("Give the navigation task to `train`, or make its environment with `make_navigation`.")
    elif source in TASKS or source in SAFETY_IDS:
        able = [
            kind(source, course) for kind, ids in ((NativeEngine, TASKS), (MujocoEngine, SAFETY_IDS)) if source in ids
        ]
    elif names_module(source) or source in gym.registry:
        able = [GymnasiumEngine(source, **options)]
    else:
        refuse_unsupported(source)
        advice = "Give a Safety-Gymnasium id such as SafetyPointGoal1-v0, a Gymnasium id, or module:factory."
        raise unknown("task", source, [NAVIGATION, *SAFETY_IDS, *gym.registry], advice)

    check_choice("engine", name := name or able[0].name, ENGINES)
    if not (engine := next((each for each in able if each.name == name), None)):
        raise InputError(f"The {name} engine cannot run {able[0].task}. Leave the engine out, to use {able[0].name}.")
    if isinstance(engine, MujocoEngine):
        require_installed()
    return engine
