"""A run's metrics: one CSV row for each rollout."""

import csv
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.logger import KVWriter

from saferl_dual.rl.callbacks import RolloutCallback
from saferl_dual.runs.config import Config
from saferl_dual.runs.folder import METRICS, RunFolder

_EPISODE_COLUMNS = {"cost": "rollout/ep_cost_mean", "goals": "rollout/ep_goals_mean"}
_UPDATE_COLUMNS = {name: f"train/{name}" for name in ("value_loss", "cost_value_loss", "approx_kl", "std")}


def suffixes(config: Config) -> dict[str, str]:
    """Returns the suffix of each requirement's columns, which is empty if there is only one requirement."""
    if len(config.all_requirements) == 1:
        return dict.fromkeys(config.all_requirements, "")
    return {name: f"_{name}" for name in config.all_requirements}


def _columns(config: Config) -> dict[str, str]:
    """Returns the logger's key for each column."""
    training = {"return": "rollout/ep_rew_mean"}
    validated = {"validation_return": "validation/mean_return"}
    failures = {}
    for name, suffix in suffixes(config).items():
        logged = config.all_requirements[name].log_name(name)
        training |= {f"risk{suffix}": f"rollout/{logged}", f"multiplier{suffix}": f"dual/{name}_multiplier"}
        validated[f"validation_risk{suffix}"] = f"validation/{logged}"
        failures[f"failures{suffix}"] = f"failures/{name}"
    return training | _EPISODE_COLUMNS | validated | _UPDATE_COLUMNS | failures


def read_metrics(run: RunFolder) -> dict[str, np.ndarray]:
    """Returns the metrics by column, with NaN for an empty cell."""
    with run.reading(METRICS) as path, path.open(newline="", encoding="utf-8") as file:
        names, *rows = csv.reader(file)
        table = np.array([_numbers(row) for row in rows]).reshape(len(rows), len(names))
        return dict(zip(names, table.T, strict=True))


def _numbers(cells: list[str]) -> list[float]:
    return [float(cell or "nan") for cell in cells]


def _cell(value: float) -> str:
    if isinstance(value, int):
        return str(value)
    return f"{value:.5g}"


class LogFailures(RolloutCallback):
    """Logs how many episodes have broken each requirement so far."""

    def _on_rollout_end(self) -> None:
        for name, count in (self.model.controller.failures or {}).items():
            self.logger.record(f"failures/{name}", count)


class MetricsWriter(KVWriter):
    """An output of SB3's logger, which also hands each row to `on_row`. It goes on after `kept_bytes` of the file.

    In a fine-tuning, `steps_before` are those of the training that it follows.
    """

    steps_before = 0

    def __init__(
        self, path: Path, config: Config, on_row: Callable[[Mapping[str, float]], None], kept_bytes: int
    ) -> None:
        self._columns = _columns(config)
        self._action_repeat = config.policy.action_repeat
        self._on_row = on_row
        self._file = path.open("a", newline="", buffering=1, encoding="utf-8")
        whole_rows_end = path.read_bytes().rfind(b"\n", 0, kept_bytes) + 1
        self._file.truncate(whole_rows_end)
        # A run that an earlier release began keeps its columns.
        stored_names = next(csv.reader(path.read_text(encoding="utf-8").splitlines()), None)
        names = stored_names or ["steps", *self._columns]
        self._writer = csv.DictWriter(self._file, names, extrasaction="ignore", lineterminator="\n")
        if whole_rows_end == 0:
            self._writer.writeheader()

    def write(self, key_values: dict[str, Any], key_excluded: dict[str, tuple[str, ...]], step: int = 0) -> None:
        row = {column: key_values[key] for column, key in self._columns.items() if key in key_values}
        steps = {"steps": self.steps_before + step * self._action_repeat}
        self._writer.writerow(steps | {column: _cell(value) for column, value in row.items()})
        # The last validation has a row of its own, which belongs to no rollout.
        if any(column.startswith("multiplier") for column in row):
            self._on_row(steps | row)

    def sync(self) -> int:
        """Flushes the rows so far to the disk, and returns their size in bytes."""
        os.fsync(self._file.fileno())
        return os.fstat(self._file.fileno()).st_size

    def close(self) -> None:
        self._file.close()
