"""Calling a user's cost functions on each environment of a batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from saferl_dual.envs.adapters.base import Adapter
from saferl_dual.envs.batched import BatchedEnv, Observation
from saferl_dual.envs.signals import Signal, function_cost
from saferl_dual.envs.spaces import map_observation, to_numpy
from saferl_dual.errors import InputError


class CostFunctions:
    """The signals that are functions. They see arrays in the environment's own units, even behind a VecNormalize."""

    _previous: Any  # the observations on which the next actions are chosen

    def __init__(self, env: BatchedEnv, signals: Sequence[Signal]) -> None:
        self._env = env
        self._functions = {index: signal for index, signal in enumerate(signals) if callable(signal)}

    def begin(self, observation: Observation) -> None:
        """Take the observations of a reset."""
        self._previous, _ = self._raw_arrays(observation, None)

    def costs(
        self,
        actions: Tensor,
        observation: Observation,
        final_observation: Observation | None,
        infos: Sequence[dict[str, Any]],
        done: Tensor,
        skipped: Tensor,
    ) -> dict[int, Tensor]:
        """Return each function's cost for one step, [N], by its index among the signals."""
        previous = self._previous
        current, final = self._raw_arrays(observation, final_observation)
        self._previous = current
        sent = to_numpy(actions)
        has_ended = done.tolist()

        costs = {index: np.zeros(len(has_ended)) for index in self._functions}
        for i in (~skipped).nonzero().flatten().tolist():
            if has_ended[i] and final is None:
                raise InputError(
                    "A cost function needs an episode's final observation, and this environment gives none. "
                    "Compute the cost in the environment, and put it in the info."
                )
            before = _row(previous, i)
            after = _row(final if has_ended[i] else current, i)
            for index, function in self._functions.items():
                costs[index][i] = function_cost(function, before, sent[i], after, infos[i])
        return {index: torch.as_tensor(cost, device=done.device) for index, cost in costs.items()}

    def _raw_arrays(self, observation: Observation, final: Observation | None) -> tuple[Any, Any]:
        if isinstance(self._env, Adapter) and self._env.raw is not None:
            observation, final = self._env.raw
        if final is None:
            return to_numpy(observation), None
        return to_numpy(observation), to_numpy(final)


def _row(batch: Any, index: int) -> Any:
    return map_observation(lambda rows: rows[index], batch)
