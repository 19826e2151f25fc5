"""All the state of a training between two rollouts, written every few seconds and restored on a resume."""

import math
from time import monotonic
from typing import Any

import numpy as np
import torch

from saferl_dual.envs.step_count import current_count
from saferl_dual.errors import check_format
from saferl_dual.evaluation.selection import KeepBestFeasible
from saferl_dual.files.archive import pack_tree, read_tree
from saferl_dual.files.disk import write_atomically
from saferl_dual.migrations import upgraded_checkpoint
from saferl_dual.rl.callbacks import RolloutCallback
from saferl_dual.runs.folder import CHECKPOINT, RunFolder
from saferl_dual.runs.metrics import MetricsWriter
from saferl_dual.runs.weights import read_config

_CHECKPOINT_FORMAT = 2
# The clock decides only when a checkpoint is written, and so cannot change a result.
SECONDS_BETWEEN = 3.0
# On a slow disk the pauses grow, so that writing takes no more than this share of the time.
_MOST_SHARE = 0.02

State = dict[str, Any]


def read_checkpoint(run: RunFolder) -> State | None:
    if not (run.path / CHECKPOINT).exists():
        return None
    config = read_config(run)
    with run.reading(CHECKPOINT) as path:
        state = read_tree(path)
        check_format(path, state["format"], _CHECKPOINT_FORMAT)
        timesteps = math.ceil(config.steps / config.policy.action_repeat)
        return upgraded_checkpoint(state, timesteps, has_memory=config.memory() is not None)


class Checkpointer(RolloutCallback):
    """It comes after `keep_best` among the callbacks. With a `saved` state, training begins from there."""

    def __init__(
        self, run: RunFolder, keep_best: KeepBestFeasible | None, metrics: MetricsWriter, saved: State | None
    ) -> None:
        super().__init__()
        self._run = run
        self._keep_best = keep_best
        self._metrics = metrics
        self._saved = saved
        self._next_write = 0.0

    def _on_training_start(self) -> None:
        if self._saved:
            with self._run.reading(CHECKPOINT):
                self._restore(self._saved)
            self._next_write = monotonic() + SECONDS_BETWEEN

    def _on_rollout_start(self) -> None:
        began = monotonic()
        if began < self._next_write:
            return
        write_atomically(self._run.path / CHECKPOINT, pack_tree(self._state()))
        if self.model.num_timesteps > 0:
            self._run.has_progress = True
        ended = monotonic()
        self._next_write = ended + max(SECONDS_BETWEEN, (ended - began) / _MOST_SHARE)

    def _state(self) -> State:
        state = {
            "format": _CHECKPOINT_FORMAT,
            "learner": self.model.state_dict(),
            "threads": torch.get_num_threads(),
            "random": _random_state(self.model.device),
            "metrics_bytes": self._metrics.sync(),
            "steps_before": self._metrics.steps_before,
            "other_steps": current_count().steps,
            "unlogged": {name: float(value) for name, value in self.logger.name_to_value.items()},
        }
        if self._keep_best:
            state["selection"] = self._keep_best.state_dict()
        return state

    def _restore(self, state: State) -> None:
        _set_random_state(state["random"], self.model.device)
        self.model.load_state_dict(state["learner"])
        current_count().steps = state.get("other_steps", 0)
        if self._keep_best:
            self._keep_best.load_state_dict(state["selection"])
        for name, value in state["unlogged"].items():
            self.logger.record(name, value)


def _random_state(device: torch.device) -> State:
    state: State = {"torch": torch.get_rng_state(), "numpy": np.random.get_state(), "cuda": None}
    if device.type == "cuda":
        state["cuda"] = torch.cuda.get_rng_state(device)
    return state


def _set_random_state(state: State, device: torch.device) -> None:
    torch.set_rng_state(state["torch"])
    np.random.set_state(tuple(state["numpy"]))
    if state["cuda"] is not None and device.type == "cuda":
        torch.cuda.set_rng_state(state["cuda"], device)
