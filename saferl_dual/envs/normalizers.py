"""Finding, checking and bypassing wrappers with running statistics, in any batch and any process.

Statistics that still learn change what a policy sees from one episode to the next, and they are not stored with it.
So those of observations must be frozen, and an evaluation reads rewards from inside Gymnasium's NormalizeReward.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers.utils import RunningMeanStd
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv
from torch import Tensor

from saferl_dual.envs.adapters.base import Adapter
from saferl_dual.envs.adapters.sb3 import BatchedVecEnv
from saferl_dual.envs.batched import BatchedEnv, Step
from saferl_dual.envs.pool import EnvPool
from saferl_dual.envs.running_statistics import (
    OBSERVATION_STATISTICS,
    Place,
    Statistics,
    bypass_reward_scalers,
    layers_of,
    moment_names,
    numbers_of,
    read_statistics,
    restore_reward_scalers,
    transforms_observations,
    write_statistics,
)
from saferl_dual.envs.spaces import to_numpy
from saferl_dual.envs.step_count import take_steps
from saferl_dual.errors import InputError

_ADVICE = (
    "Remove that wrapper: the policies that are trained here standardise their observations themselves. For a policy "
    "that was trained behind it, give it training's statistics and freeze them. In Gymnasium, set its obs_rms to "
    "training's and its update_running_mean to False."
)


class _Envs(ABC):
    """Access to the wrappers of some environments, wherever they run."""

    @abstractmethod
    def read(self) -> list[Statistics]:
        """Return each environment's statistics."""

    @abstractmethod
    def write(self, statistics: list[Statistics]) -> None: ...

    @abstractmethod
    def transforms_observations(self) -> bool: ...

    @abstractmethod
    def show_raw_rewards(self, stack: ExitStack) -> None:
        """Bypass the wrappers that normalise rewards, until the stack closes."""


class _Reachable(_Envs):
    """Environments in this process or in an `EnvPool`. `apply` calls a function on all, or on some by index."""

    def __init__(self, apply: Callable[..., list[Any]]) -> None:
        self._apply = apply

    def read(self) -> list[Statistics]:
        return self._apply(read_statistics)

    def write(self, statistics: list[Statistics]) -> None:
        for index, each in enumerate(statistics):
            self._apply(partial(write_statistics, statistics=each), [index])

    def transforms_observations(self) -> bool:
        return any(self._apply(transforms_observations))

    def show_raw_rewards(self, stack: ExitStack) -> None:
        changed = np.flatnonzero(self._apply(bypass_reward_scalers)).tolist()
        if changed:
            stack.callback(self._apply, restore_reward_scalers, changed)


def _apply_here(envs: list[Any], function: Callable[[Any], Any], indices: list[int] | None = None) -> list[Any]:
    if indices is not None:
        envs = [envs[index] for index in indices]
    return [function(env) for env in envs]


class _UnitScale(RunningMeanStd):
    """Takes the place of a NormalizeReward's statistics. With a variance of 1, it leaves rewards as they are."""

    def update(self, x: Any) -> None:
        pass


class _InThirdPartyWorkers(_Envs):
    """Environments in SB3's or Gymnasium's workers, whose attributes can only be reached by name."""

    def __init__(self, base: SubprocVecEnv | AsyncVectorEnv) -> None:
        self._base = base
        self._call = base.env_method if isinstance(base, SubprocVecEnv) else base.call

    def read(self) -> list[Statistics]:
        place = Place(0, "NormalizeObservation", OBSERVATION_STATISTICS)
        return [{place: numbers_of(each)} for each in self._get(OBSERVATION_STATISTICS)]

    def write(self, statistics: list[Statistics]) -> None:
        holders = self._get(OBSERVATION_STATISTICS)
        for holder, each in zip(holders, statistics, strict=True):
            vars(holder).update(*each.values())
        self._set(OBSERVATION_STATISTICS, holders)

    def transforms_observations(self) -> bool:
        return any(self._call("has_wrapper_attr", "observation"))

    def show_raw_rewards(self, stack: ExitStack) -> None:
        originals = self._get("return_rms")
        if not originals:
            return
        # A Gymnasium environment's text lists its wrappers from the outside in.
        if re.search(r"Reward<.*NormalizeReward<", self._call("__str__")[0]):
            raise InputError(
                "In these workers another wrapper changes the rewards of a NormalizeReward, so the raw return cannot "
                "be read. Remove both, or give the factory of one environment."
            )
        stack.callback(self._set, "return_rms", originals)
        self._set("return_rms", [_UnitScale() for _ in originals])

    def _get(self, name: str) -> list[Any]:
        if not all(self._call("has_wrapper_attr", name)):
            return []
        return list(self._call("get_wrapper_attr", name))

    def _set(self, name: str, values: list[Any]) -> None:
        if isinstance(self._base, AsyncVectorEnv):
            self._base.set_attr(name, values)
            return
        for index, value in enumerate(values):
            self._base.env_method("set_wrapper_attr", name, value, indices=index)


def _envs_in(batched: BatchedEnv) -> list[_Envs]:
    """Return access to the batch's own wrappers, and to those of any environments that it is made of."""
    source = batched.source if isinstance(batched, Adapter) else batched
    found: list[_Envs] = [_Reachable(partial(_apply_here, [source]))]
    base = layers_of(source)[-1]
    if isinstance(base, DummyVecEnv | SyncVectorEnv):
        return [*found, _Reachable(partial(_apply_here, base.envs))]
    if isinstance(base, EnvPool):
        return [*found, _Reachable(base.apply)]
    if isinstance(base, SubprocVecEnv | AsyncVectorEnv):
        return [*found, _InThirdPartyWorkers(base)]
    if isinstance(base, BatchedVecEnv):
        return found + _envs_in(base.batched)
    return found


@contextmanager
def raw_rewards(batched: BatchedEnv) -> Iterator[None]:
    """Bypass its NormalizeReward wrappers, so that they learn nothing and change no reward."""
    with ExitStack() as stack:
        for envs in _envs_in(batched):
            envs.show_raw_rewards(stack)
        yield


def _statistics_in(batched: BatchedEnv) -> list[Statistics]:
    return [each for envs in _envs_in(batched) for each in envs.read()]


def normalizes_observations(batched: BatchedEnv) -> bool:
    """Whether it has Gymnasium's NormalizeObservation, or another wrapper with an `obs_rms`."""
    for statistics in _statistics_in(batched):
        if any(place.attribute == OBSERVATION_STATISTICS for place in statistics):
            return True
    return False


def may_normalize_observations(batched: BatchedEnv) -> bool:
    """Whether it has running statistics, or any observation wrapper, which may have fixed ones in its code."""
    return any(_statistics_in(batched)) or any(envs.transforms_observations() for envs in _envs_in(batched))


class FrozenStatisticsCheck:
    """Checks that the statistics in a batch's wrappers are frozen. Make it before the batch's reset."""

    def __init__(self, batched: BatchedEnv, seed: int) -> None:
        self._batched = batched
        self._seed = seed
        self._original = [(envs, envs.read()) for envs in _envs_in(batched)]

    def first_step(self, actions: Tensor) -> Step:
        """Take the step after the reset, and refuse statistics that learn or are empty."""
        at_reset = _statistics_in(self._batched)
        step = self._batched.step(actions.clone())
        if not self._changed_since(at_reset):
            _refuse_unfitted(at_reset)
            return step
        # A filter's mean and variance change too, but a reset restores them, so a second reset tells the two apart.
        self._batched.reset(self._seed)
        changed = self._changed_since(at_reset)
        if not changed:
            take_steps(self._batched.num_envs * self._batched.action_repeat)
            return self._batched.step(actions)
        for envs, statistics in self._original:
            envs.write(statistics)
        raise InputError(
            f"{changed[0].wrapper} has running statistics that change as the environment runs. They are not stored "
            f"with a policy, so no certificate could cover them. {_ADVICE}"
        )

    def _changed_since(self, earlier: list[Statistics]) -> list[Place]:
        changed = []
        for before, after in zip(earlier, _statistics_in(self._batched), strict=True):
            changed += [place for place in after if _has_changed(place, before.get(place, {}), after[place])]
        return changed


def _has_changed(place: Place, before: dict[str, Any], after: dict[str, Any]) -> bool:
    names = moment_names(after)
    if place.attribute == OBSERVATION_STATISTICS:
        # After very many observations, one more may change only their count.
        names = set(after)
    return any(name not in before or _differs(before[name], after[name]) for name in names)


def _differs(first: Any, second: Any) -> bool:
    return to_numpy(first).tobytes() != to_numpy(second).tobytes()


def _refuse_unfitted(statistics: list[Statistics]) -> None:
    for each in statistics:
        for place, numbers in each.items():
            is_unfitted = np.all(to_numpy(numbers.get("mean")) == 0) and np.all(to_numpy(numbers.get("var")) == 1)
            if place.attribute == OBSERVATION_STATISTICS and is_unfitted:
                raise InputError(f"{place.wrapper} is frozen before it has any statistics. {_ADVICE}")
