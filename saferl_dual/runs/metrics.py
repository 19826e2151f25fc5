"""A run's metrics: one CSV row for each rollout. They are an output only; nothing reads them back."""

import csv
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from stable_baselines3.common.logger import KVWriter

_COLUMNS = {
    "return": "rollout/ep_rew_mean",
    "risk": "rollout/collision_probability",
    "multiplier": "dual/collision_multiplier",
    "cost": "rollout/ep_cost_mean",
    "goals": "rollout/ep_goals_mean",
    "validation_return": "validation/mean_return",
    "validation_risk": "validation/collision_probability",
    "value_loss": "train/value_loss",
    "cost_value_loss": "train/cost_value_loss",
    "approx_kl": "train/approx_kl",
    "std": "train/std",
}


class MetricsWriter(KVWriter):
    """An output of SB3's logger. It also hands each row to `on_row`."""

    def __init__(self, path: Path, action_repeat: int, on_row: Callable[[Mapping[str, float]], None]) -> None:
        self._file = path.open("x", newline="", buffering=1, encoding="utf-8")
        self._writer = csv.DictWriter(self._file, ["steps", *_COLUMNS], lineterminator="\n")
        self._writer.writeheader()
        self._action_repeat = action_repeat
        self._on_row = on_row

    def write(self, key_values: dict[str, Any], key_excluded: dict[str, tuple[str, ...]], step: int = 0) -> None:
        row = {column: key_values[key] for column, key in _COLUMNS.items() if key in key_values}
        steps = {"steps": step * self._action_repeat}
        self._writer.writerow(steps | {column: f"{value:.5g}" for column, value in row.items()})
        # The last validation has a row of its own, which belongs to no rollout.
        if "multiplier" in row:
            self._on_row(steps | row)

    def close(self) -> None:
        self._file.close()
