"""Early stopping for a task that is solved. Exploration noise can hide that for the whole of a training."""

import math
from collections.abc import Callable
from contextlib import closing

import torch

from saferl_dual.envs.engine import Engine
from saferl_dual.envs.seeds import Purpose
from saferl_dual.envs.sharing import may_interrupt
from saferl_dual.evaluation.episodes import EvaluationSettings, run_episodes
from saferl_dual.evaluation.policy_adapters import policy_of
from saferl_dual.evaluation.table import Episodes
from saferl_dual.rl.callbacks import RolloutCallback
from saferl_dual.rl.pacing import BINDING_SHARE, MIN_ROLLOUTS_TO_STOP
from saferl_dual.rl.requirement_sets import rarest

# The policy may be validated after these numbers of rollouts, each a quarter more than the last.
_DUE = frozenset(round(MIN_ROLLOUTS_TO_STOP * 1.25**power) for power in range(40))
# A validation that passes has this many episodes, times 1/δ.
_EPISODES = 3
# Once the task is solved, this share of the training counts as done.
_SOLVED_PROGRESS = 0.8


class StopAtCeiling(RolloutCallback):
    """Brings the end of training forward once the actions that will be certified reach the return's ceiling.

    They are validated only where the learning curve shows a ceiling, and only until an episode falls short of it.

    :param keeps_bounds: stop only if the validation is far within the requirements' bounds too.
    :param on_stop: is called with the decisions so far, and those at the new end.
    """

    def __init__(
        self, engine: Engine, action_mode: str, keeps_bounds: bool, on_stop: Callable[[int, int], None]
    ) -> None:
        super().__init__()
        self._engine = engine
        self._action_mode = action_mode
        self._keeps_bounds = keeps_bounds
        self._on_stop = on_stop

    def _on_rollout_start(self) -> None:
        model = self.model
        curve = model.controller.curve
        end = int(model.num_timesteps / _SOLVED_PROGRESS)
        if len(curve.best_returns) not in _DUE or end >= model.planned_timesteps:
            return
        ceiling = curve.ceiling()
        if ceiling is None:
            return
        is_solved = self._reaches(ceiling)
        if may_interrupt(self._engine.instance, model.training_env.vec_env):
            model.restart_episodes()
        if is_solved:
            model.planned_timesteps = end
            self._on_stop(model.num_timesteps, end)

    def _reaches(self, ceiling: float) -> bool:
        model = self.model
        episodes = math.ceil(_EPISODES / rarest(model.requirements))
        settings = EvaluationSettings.of(
            self._engine, model.requirements, episodes, model.seed or 0, Purpose.VALIDATION, self._action_mode
        )
        with closing(run_episodes(policy_of(model), settings)) as tables:
            for table in tables:
                if table.reward.min() < ceiling:
                    return False
        return not (self._keeps_bounds and self._binds(table))

    def _binds(self, table: Episodes) -> bool:
        for requirement, costs in zip(self.model.requirements.values(), torch.as_tensor(table.cost).T, strict=True):
            if requirement.measure(costs, requirement.threshold(costs)) > BINDING_SHARE * requirement.bound:
                return True
        return False
