"""The base class of adapters whose batch gives one info dict for all its environments."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from saferl_dual.envs.adapters.base import Adapter
from saferl_dual.envs.batched import Step
from saferl_dual.envs.signals import TERMINATED, clearance_key, keys_of, missing_cost
from saferl_dual.envs.spaces import to_numpy, to_tensor
from saferl_dual.errors import InputError


class ColumnAdapter(Adapter):
    """An adapter that reads infos as Gymnasium's vector environments write them.

    `info[key]` is a column with a row for each environment, and `info["_" + key]` marks the rows that are present.
    """

    _info: Mapping[str, Any]
    _done: Tensor

    def infos(self) -> list[dict[str, Any]]:
        columns = _numpy_columns(self._info, self.num_envs)
        rows = []
        for index, done in enumerate(self._done.tolist()):
            row = _row(columns, index)
            if done:
                # With same-step autoreset, the top-level keys describe the reset, and the last step is in final_info.
                row = row.get("final_info", row)
            rows.append(row)
        return rows

    def _with_info_columns(self, step: Step, info: Mapping[str, Any]) -> Step:
        """Return the step with the costs, goals and clearances from this info. They stay on their device."""
        self._info = info
        self._done = step.terminated | step.truncated
        final_info = info.get("final_info", {})
        if not isinstance(final_info, Mapping) or self.records_held_steps:
            return self._with_info_rows(step, self.infos())
        absent = torch.full((self.num_envs,), math.nan, device=self.device)

        def read(*keys: str) -> Tensor:
            current = self._column(info, keys, absent)
            if not final_info:
                return current
            final = self._column(final_info, keys, absent)
            # ManiSkill's final_info has every environment's step, and its top-level keys may all describe the reset.
            return torch.where(self._done, final, current.fmax(final))

        costs = []
        for name in self.cost_names:
            if any(key in info or key in final_info for key in keys_of(name)):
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
        """Return the column of the first of these keys that the info has, [N], with NaN in the missing rows."""
        key = next((key for key in keys if key in info), None)
        if key is None:
            return absent
        values = info[key]
        try:
            if not torch.is_tensor(values):
                values = to_tensor(np.asarray(values, float))
            values = values.reshape(self.num_envs).to(self.device)
        except (TypeError, ValueError, RuntimeError):
            raise InputError(
                f'info["{key}"] must have one number for each of the {self.num_envs} environments.'
            ) from None
        if not values.is_floating_point():
            values = values.float()
        if f"_{key}" in info:
            return torch.where(self._flags(info[f"_{key}"]), values, absent)
        return values

    def _flags(self, values: Any) -> Tensor:
        return to_tensor(values).reshape(self.num_envs).to(self.device, torch.bool, copy=True)

    def _step_without_costs(self, observation: Any, reward: Any, terminated: Any, truncated: Any) -> Step:
        no_costs = torch.zeros(self.num_envs, 0, device=self.device)
        return Step(observation, to_tensor(reward), no_costs, self._flags(terminated), self._flags(truncated))


def _numpy_columns(info: Mapping[str, Any], count: int) -> dict[str, Any]:
    """Return the entries that have a row for each environment, as arrays. Nested dicts stay nested."""
    columns = {}
    for key, value in info.items():
        if isinstance(value, Mapping):
            columns[key] = _numpy_columns(value, count)
        elif getattr(value, "shape", ())[:1] == (count,):
            columns[key] = to_numpy(value)
    return columns


def _row(columns: Mapping[str, Any], index: int) -> dict[str, Any]:
    """Return one environment's info."""
    row = {}
    for key, column in columns.items():
        is_present = columns.get(f"_{key}")
        if key.startswith("_") or (is_present is not None and not is_present[index]):
            continue
        if isinstance(column, dict):
            row[key] = _row(column, index)
        else:
            row[key] = column[index]
    return row
