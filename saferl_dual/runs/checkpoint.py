"""All the state of a training between two rollouts, written every few seconds and put back on a resume."""

from dataclasses import asdict, astuple
from time import monotonic
from typing import Any

import numpy as np
import torch

from saferl_dual.errors import check_format
from saferl_dual.evaluation.selection import KeepBestFeasible, Validation
from saferl_dual.files.archive import pack_tree, read_tree
from saferl_dual.files.disk import write_atomically
from saferl_dual.migrations import upgraded_result
from saferl_dual.rl.callbacks import RolloutCallback
from saferl_dual.rl.diagnosis import Diagnostics, Window
from saferl_dual.rl.pacing import LearningCurve
from saferl_dual.rl.ppo.algorithm import LagrangianPPO
from saferl_dual.runs.folder import CHECKPOINT, RunFolder
from saferl_dual.runs.metrics import MetricsWriter
from saferl_dual.stats.verdicts import TestResult

_CHECKPOINT_FORMAT = 1
_NUMBERS = ("num_timesteps", "reward_scale", "advantage_variance", "_n_updates")
# The clock decides only when a copy is made, and so cannot change a result.
SECONDS_BETWEEN = 3.0
# On a slow disk the pauses grow, so that writing takes no more than this share of the time.
_MOST_SHARE = 0.02

State = dict[str, Any]


def read_checkpoint(run: RunFolder) -> State | None:
    if not (run.path / CHECKPOINT).exists():
        return None
    with run.reading(CHECKPOINT) as path:
        state = read_tree(path)
        check_format(path, state["format"], _CHECKPOINT_FORMAT)
        return state


class Checkpointer(RolloutCallback):
    """It comes after `keep_best` among the callbacks. With a `saved` state, training begins from there."""

    model: LagrangianPPO

    def __init__(
        self, run: RunFolder, keep_best: KeepBestFeasible | None, metrics: MetricsWriter, saved: State | None
    ) -> None:
        super().__init__()
        self._run = run
        self._keep_best = keep_best
        self._metrics = metrics
        self._saved = saved
        self._next = 0.0

    def _on_training_start(self) -> None:
        if self._saved:
            with self._run.reading(CHECKPOINT):
                self._restore(self._saved)
            self._next = monotonic() + SECONDS_BETWEEN

    def _on_rollout_start(self) -> None:
        if (began := monotonic()) >= self._next:
            write_atomically(self._run.path / CHECKPOINT, pack_tree(self._state()))
            self._run.has_progress |= self.model.num_timesteps > 0
            self._next = monotonic() + max(SECONDS_BETWEEN, (monotonic() - began) / _MOST_SHARE)

    def _state(self) -> State:
        model = self.model
        state = {
            "format": _CHECKPOINT_FORMAT,
            "threads": torch.get_num_threads(),
            "numbers": {name: getattr(model, name) for name in _NUMBERS}
            | {"longest_episode": model.controller.longest_episode},
            "networks": model.networks.state_dict(),
            "optimizers": [each.state_dict()["state"] for each in (model.policy.optimizer, model.cost_optimizer)],
            "torch_random": torch.get_rng_state(),
            "cuda_random": torch.cuda.get_rng_state(model.device) if model.device.type == "cuda" else None,
            "numpy_random": np.random.get_state(),
            "doctor": asdict(model.diagnostics),
            "curve": asdict(model.controller.curve),
            "end": model._total_timesteps,
            "metrics_bytes": self._metrics.secure(),
            "steps_before": self._metrics.steps_before,
            "unlogged": {name: float(value) for name, value in model.logger.name_to_value.items()},
        }
        if self._keep_best:
            state["due"] = self._keep_best.due
            state["candidates"] = [
                {"trial": [*first[:2], [astuple(found) for found in first.findings]], "networks": weights}
                for first, weights in self._keep_best.candidates
            ]
        if (simulator := model._checked_env.env.state_dict()) is not None:
            state |= {"simulator": simulator, "ledger": model.controller.statistics.state_dict()}
        return state

    def _restore(self, state: State) -> None:
        model = self.model
        vars(model).update({name: state["numbers"][name] for name in _NUMBERS})
        model.controller.longest_episode = state["numbers"]["longest_episode"]
        model.networks.load_state_dict(state["networks"])
        for optimizer, moments in zip((model.policy.optimizer, model.cost_optimizer), state["optimizers"], strict=True):
            numbered = {int(index): entry for index, entry in moments.items()}
            optimizer.load_state_dict(optimizer.state_dict() | {"state": numbered})
        torch.set_rng_state(state["torch_random"])
        if state.get("cuda_random") is not None and model.device.type == "cuda":
            torch.cuda.set_rng_state(state["cuda_random"], model.device)
        np.random.set_state(tuple(state["numpy_random"]))
        model.controller.curve = LearningCurve(**state.get("curve", {}))
        model._total_timesteps = state.get("end", model._total_timesteps)
        stored = state["doctor"]
        windows = {name: Window(**window) for name, window in stored["windows"].items()}
        model.diagnostics = Diagnostics(**stored | {"windows": windows, "losses": Window(**stored["losses"])})
        if self._keep_best:
            self._keep_best.due = state["due"]
            for candidate in state["candidates"]:
                timesteps, mean_return, findings = candidate["trial"]
                first = Validation(
                    timesteps, mean_return, tuple(TestResult(*upgraded_result(found)) for found in findings)
                )
                self._keep_best.candidates.append((first, candidate["networks"]))
        for name, value in state["unlogged"].items():
            model.logger.record(name, value)
        if "simulator" in state:
            model._last_obs = model._checked_env.restore(state["simulator"])
            model._join_episodes()
            model.controller.statistics.load_state_dict(state["ledger"])
