"""Reusing a batch that is already open, for simulators that allow one instance in a process, as Isaac Lab does."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from stable_baselines3.common.vec_env import VecEnv

from saferl_dual.errors import InputError

# The last batch that a factory has built, while it is open, and its origin: that factory and its arguments.
_ORIGINS: WeakKeyDictionary[VecEnv, Any] = WeakKeyDictionary()
_LENT: WeakSet[VecEnv] = WeakSet()


def remember(batch: VecEnv, origin: Any) -> VecEnv:
    """Note that this batch may be lent to whoever cannot build another of the same origin."""
    _ORIGINS.clear()
    _ORIGINS[batch] = origin
    return batch


def open_batch_from(origin: Any) -> VecEnv | None:
    for batch, its_origin in _ORIGINS.items():
        if its_origin == origin and not vars(batch).get("is_closed"):
            return batch
    return None


def may_interrupt(instance: Any, training_envs: VecEnv) -> bool:
    """Whether an evaluation may run in the environments of training. `instance` is its engine's, or None."""
    return instance is not None or was_lent(training_envs)


def was_lent(batch: VecEnv) -> bool:
    """Whether its simulator has been lent, which interrupts its episodes."""
    return any(_simulator_of(lent) is _simulator_of(batch) for lent in _LENT)


def _simulator_of(batch: VecEnv) -> Any:
    """Return what its adapter wraps. One simulator may have two adapters, with different observation groups."""
    return getattr(vars(batch).get("batched"), "source", batch)


@contextmanager
def built_or_lent(build: Callable[[], VecEnv], origin: Any, task: str) -> Iterator[VecEnv]:
    """Yield new environments and close them afterwards. If they cannot be built, lend an open batch of that origin."""
    try:
        envs = build()
    except Exception as error:
        lent = open_batch_from(origin)
        if lent is None:
            raise
        message = f"{task} cannot be built a second time ({error.__cause__ or error}), so the open one is used."
        warnings.warn(message, stacklevel=1)
    else:
        try:
            yield envs
        finally:
            _ORIGINS.pop(envs, None)
            envs.close()
        return
    _LENT.add(lent)
    yield lent


@contextmanager
def advising_one_instance(task: str) -> Iterator[None]:
    """Turn a factory's RuntimeError into advice about simulators that allow only one instance."""
    try:
        yield
    except RuntimeError as error:
        raise InputError(
            f"{task} could not be built: {error} If the simulator allows one instance in a process, give the "
            "instance that is open, such as model.get_env(), in place of its factory."
        ) from error
