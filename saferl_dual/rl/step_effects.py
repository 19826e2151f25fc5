"""What stepping environments changes, so that a CUDA graph of some steps can be checked without harm."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

from torch import Tensor

from saferl_dual.envs.checked import CheckedEnv
from saferl_dual.errors import InputError
from saferl_dual.rl.graphs import ChangedTensors


class StepEffects:
    """The `SideEffects` of a function that steps `env`.

    :param changed: the other tensors that it changes in place.
    :param written: returns what it has written in full, which is compared and needs no undoing.
    """

    def __init__(self, env: CheckedEnv, changed: Sequence[Tensor], written: Callable[[], Any] = dict) -> None:
        self._env = env
        self._changed = changed
        self._written = written

    @contextmanager
    def undone(self) -> Iterator[None]:
        simulator_state = deepcopy(self._env.env.state_dict())
        if simulator_state is None:
            raise InputError("The environment has no state_dict, which the check of a replay needs.")
        # The CheckedEnv rebinds some of its attributes in a step, and counts in others in place.
        attributes = dict(vars(self._env))
        try:
            with ChangedTensors([*self._env.counters(), *self._changed]).undone():
                yield
        finally:
            vars(self._env).update(attributes)
            self._env.env.load_state_dict(simulator_state)

    def outcome(self) -> dict[str, Any]:
        return {"simulator": self._env.env.state_dict(), "changed": self._changed, "written": self._written()}
