"""What collecting a rollout changes, so that its CUDA graph can be checked without harm."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

from torch import Tensor, nn

from saferl_dual.envs.checked import CheckedEnv
from saferl_dual.errors import InputError
from saferl_dual.rl.graphs import ChangedTensors
from saferl_dual.rl.rollout import Rollout


class RolloutEffects:
    """The `SideEffects` of a rollout. The buffer needs no undoing, since every rollout overwrites all of it."""

    def __init__(self, env: CheckedEnv, rollout: Rollout, policy: nn.Module) -> None:
        self._env = env
        self._rollout = rollout
        self._policy = policy

    @contextmanager
    def undone(self) -> Iterator[None]:
        simulator_state = deepcopy(self._env.env.state_dict())
        if simulator_state is None:
            raise InputError("The environment has no state_dict, which the check of a replay needs.")
        # The CheckedEnv rebinds some of its attributes in a step, and counts in others in place.
        attributes = dict(vars(self._env))
        counters = [value for value in attributes.values() if isinstance(value, Tensor)]
        try:
            with ChangedTensors([*counters, *self._policy.buffers()]).undone():
                yield
        finally:
            vars(self._env).update(attributes)
            self._env.env.load_state_dict(simulator_state)

    def outcome(self) -> dict[str, Any]:
        return {"simulator": self._env.env.state_dict(), "rollout": self._rollout.collected()}
