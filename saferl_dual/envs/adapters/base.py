"""The base class of the adapters, which reads costs from an info dict for each environment."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from saferl_dual.envs.batched import BatchedEnv, Observation, Step
from saferl_dual.envs.signals import HELD_INFOS, clearance_key, read_cost, unseen_steps
from saferl_dual.envs.spaces import to_tensor
from saferl_dual.errors import InputError

# The attributes in which simulators count the steps since each reset. mjlab and rsl_rl use Isaac Lab's name.
ISAAC_CLOCK = "episode_length_buf"
MANISKILL_CLOCK = "elapsed_steps"


class Adapter(BatchedEnv):
    """A third-party batch as a `BatchedEnv`. `source` is the batch as given, and `base` is it without its wrappers."""

    cost_names: Sequence[str] = ()
    records_held_steps = False  # whether `ActionRepeat` is among its wrappers
    # Behind a VecNormalize: the last observation and final observation, in the environment's own units.
    raw: tuple[Observation, Observation] | None = None

    def __init__(self, source: Any) -> None:
        self.source = source
        self.base = getattr(source, "unwrapped", source)
        self.num_envs = getattr(source, "num_envs", None) or self.base.num_envs

    def configure(self, cost_names: Sequence[str], device: torch.device) -> None:
        self.cost_names = cost_names
        inner = vars(self.base).get("batched")
        if isinstance(inner, BatchedEnv):
            inner.configure(cost_names, inner.device)

    def close(self) -> None:
        if hasattr(self.source, "close"):
            self.source.close()

    def _with_info_rows(self, step: Step, infos: Sequence[Mapping[str, Any]]) -> Step:
        """Return the step with the costs, goals and clearances from each environment's info."""
        skipped = [False] * self.num_envs
        if step.skipped is not None:
            skipped = step.skipped.tolist()
        costs = []
        for index, (info, terminated) in enumerate(zip(infos, step.terminated.tolist(), strict=True)):
            if skipped[index]:
                costs.append([0.0] * len(self.cost_names))
            else:
                costs.append(self._read_costs(info, terminated, index))
        clearance_keys = [clearance_key(name) for name in self.cost_names]
        return step._replace(
            cost=to_tensor(costs), goals=_gather(infos, ["goals"]), clearance=_gather(infos, clearance_keys)
        )

    def _read_costs(self, info: Mapping[str, Any], terminated: bool, index: int) -> list[float]:
        if self.records_held_steps and HELD_INFOS not in info:
            raise unseen_steps("A wrapper outside ActionRepeat makes an info of its own")
        try:
            return [read_cost(info, name, terminated) for name in self.cost_names]
        except InputError as error:
            raise InputError(f"{error} That was in environment {index}.") from None


def _gather(infos: Sequence[Mapping[str, Any]], keys: Sequence[str]) -> Tensor | None:
    """Return the values of these keys, [N, keys], with NaN for a missing one. Return None if all are missing."""
    if not any(key in info for key in keys for info in infos):
        return None
    rows = []
    for info in infos:
        rows.append([info.get(key, math.nan) for key in keys])
    return to_tensor(np.array(rows, np.float32))


def base_of(env: BatchedEnv) -> Any:
    """Return the simulator inside its adapter and its wrappers."""
    if isinstance(env, Adapter):
        return env.base
    return env


def episode_clocks(base: Any, count: int, names: Sequence[str] = (ISAAC_CLOCK, MANISKILL_CLOCK)) -> Tensor | None:
    """Return the steps since each environment's reset, [N], if the simulator shows them."""
    for name in names:
        clocks = getattr(base, name, None)
        if getattr(clocks, "shape", None) == (count,):
            return to_tensor(clocks)
    return None
