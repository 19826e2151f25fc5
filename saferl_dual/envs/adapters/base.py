"""What the adapters share: costs that are found in infos, by name."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from saferl_dual.envs.batched import BatchedEnv, Observation, Step
from saferl_dual.envs.signals import (
    HELD_INFOS,
    TERMINATED,
    clearance_key,
    keys_of,
    missing_cost,
    read_cost,
    unseen_steps,
)
from saferl_dual.envs.spaces import to_numpy, to_tensor
from saferl_dual.errors import InputError

# Where simulators keep the steps since each copy's reset. mjlab and rsl_rl use Isaac Lab's name.
ISAAC_CLOCK = "episode_length_buf"
MANISKILL_CLOCK = "elapsed_steps"


class Adapter(BatchedEnv):
    """Of the environment `source`, whose wrappers are around `base`."""

    cost_names: Sequence[str] = ()
    records_held_steps = False  # whether `ActionRepeat` is among its wrappers
    # The last observation and final observation in the environment's own units, where a wrapper normalises them.
    raw: tuple[Observation, Observation] | None = None

    def __init__(self, source: Any) -> None:
        self.source, self.base = source, getattr(source, "unwrapped", source)
        self.num_envs = getattr(source, "num_envs", None) or self.base.num_envs

    def configure(self, cost_names: Sequence[str], device: torch.device) -> None:
        self.cost_names = cost_names
        if isinstance(inner := vars(self.base).get("batched"), BatchedEnv):
            inner.configure(cost_names, inner.device)

    def close(self) -> None:
        getattr(self.source, "close", bool)()

    def _with_rows(self, step: Step, infos: Sequence[Mapping[str, Any]]) -> Step:
        """With the costs, goals and clearances of an info for each copy."""
        skipped = [False] * self.num_envs if step.skipped is None else step.skipped.tolist()
        costs, names = [], self.cost_names
        for i, (info, terminated) in enumerate(zip(infos, step.terminated.tolist(), strict=True)):
            if self.records_held_steps and HELD_INFOS not in info and not skipped[i]:
                raise unseen_steps("A wrapper outside ActionRepeat makes an info of its own")
            try:
                costs.append([0.0 if skipped[i] else read_cost(info, name, terminated) for name in names])
            except InputError as error:
                raise InputError(f"{error} That was in environment {i}.") from None

        def columns(*keys: str) -> Tensor | None:
            if not any(key in info for key in keys for info in infos):
                return None
            return to_tensor(np.array([[info.get(key, math.nan) for key in keys] for info in infos], np.float32))

        return step._replace(
            cost=to_tensor(costs), goals=columns("goals"), clearance=columns(*map(clearance_key, names))
        )


def base_of(env: BatchedEnv) -> Any:
    """What lies inside its adapter and its wrappers."""
    return env.base if isinstance(env, Adapter) else env


def episode_clocks(base: Any, count: int, names: Sequence[str] = (ISAAC_CLOCK, MANISKILL_CLOCK)) -> Tensor | None:
    """The steps since each copy's reset, [N], if the simulator shows them."""
    for name in names:
        clocks = getattr(base, name, None)
        if getattr(clocks, "shape", None) == (count,):
            return to_tensor(clocks)
    return None


class ColumnAdapter(Adapter):
    """For an info that has a column for each key, in which `_key` marks the rows that are present."""

    _info: Mapping[str, Any]
    _done: Tensor

    def infos(self) -> list[dict[str, Any]]:
        def on_host(info: Mapping[str, Any]) -> dict[str, Any]:
            """Only what has a row for each copy."""
            columns = {key: on_host(each) for key, each in info.items() if isinstance(each, Mapping)}
            has_rows = (key for key, each in info.items() if getattr(each, "shape", ())[:1] == (self.num_envs,))
            return {key: to_numpy(info[key]) for key in has_rows if key not in columns} | columns

        def row(i: int, info: Mapping[str, Any]) -> dict[str, Any]:
            present = (key for key in info if key[:1] != "_" and (f"_{key}" not in info or info[f"_{key}"][i]))
            return {key: row(i, info[key]) if isinstance(info[key], dict) else info[key][i] for key in present}

        columns = on_host(self._info)
        rows = [row(i, columns) for i in range(self.num_envs)]
        # With same-step autoreset, the plain keys describe the reset, and the last step is in final_info.
        return [
            each.get("final_info", each) if done else each for each, done in zip(rows, self._done.tolist(), strict=True)
        ]

    def _with_columns(self, step: Step, info: Mapping[str, Any]) -> Step:
        """With the costs, goals and clearances of this info, on the device where they are."""
        self._info, self._done = info, step.terminated | step.truncated
        final = info.get("final_info", {})
        if not isinstance(final, Mapping) or self.records_held_steps:
            return self._with_rows(step, self.infos())
        absent = torch.full((self.num_envs,), math.nan, device=self.device)

        def read(*keys: str) -> Tensor:
            now, last = (self._column(part, keys, absent) for part in (info, final))
            # ManiSkill's final_info has every copy's step, and its plain keys may all describe the reset.
            return torch.where(self._done, last, now.fmax(last)) if final else now

        costs = []
        for name in self.cost_names:
            if any(key in info or key in final for key in keys_of(name)):
                costs.append(read(*keys_of(name)))
            elif name == TERMINATED:
                costs.append(step.terminated.float())
            elif step.skipped is not None and step.skipped.all():
                costs.append(absent)
            else:
                raise missing_cost(info, name)
        if costs:
            clearance = torch.stack([read(clearance_key(name)) for name in self.cost_names], 1)
            step = step._replace(cost=torch.stack(costs, 1), clearance=clearance)
        return step._replace(goals=read("goals"))

    def _column(self, info: Mapping[str, Any], keys: Sequence[str], absent: Tensor) -> Tensor:
        for key in (key for key in keys if key in info):
            try:
                values = info[key] if torch.is_tensor(info[key]) else to_tensor(np.asarray(info[key], float))
                values = values.reshape(self.num_envs).to(self.device)
            except (TypeError, ValueError, RuntimeError):
                raise InputError(
                    f'info["{key}"] must have one number for each of the {self.num_envs} copies.'
                ) from None
            values = values if values.is_floating_point() else values.float()
            return torch.where(self._flags(info[f"_{key}"]), values, absent) if f"_{key}" in info else values
        return absent

    def _flags(self, values: Any) -> Tensor:
        return to_tensor(values).reshape(self.num_envs).to(self.device, torch.bool, copy=True)

    def _bare_step(self, observation: Any, reward: Any, terminated: Any, truncated: Any) -> Step:
        no_costs = torch.zeros(self.num_envs, 0, device=self.device)
        return Step(observation, to_tensor(reward), no_costs, self._flags(terminated), self._flags(truncated))
