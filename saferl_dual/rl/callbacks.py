"""SB3's callbacks on a batched path, where a step is copied to the host only for a callback that reads it."""

from collections.abc import Callable

from stable_baselines3.common import callbacks as sb3
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ConvertCallback

from saferl_dual.rl.learner import Learner
from saferl_dual.rl.requirement_sets import rarest

# When the return reaches a plateau, this share of the training counts as done. Checkpoints are selected from here on.
_PLATEAU_PROGRESS = 0.6
# SB3's own callbacks that never read a step's `locals`. A subclass of one may.
_IGNORE_LOCALS = (
    sb3.CheckpointCallback,
    sb3.EvalCallback,
    sb3.EveryNTimesteps,
    sb3.ProgressBarCallback,
    sb3.StopTrainingOnNoModelImprovement,
    sb3.StopTrainingOnRewardThreshold,
)


class RolloutCallback(BaseCallback):
    """A callback that works between rollouts. It reads no step's `locals`, so they need not be built."""

    model: Learner

    def _on_step(self) -> bool:
        return True


def reads_steps(callback: BaseCallback) -> bool:
    """Returns whether the callback, or any that it holds, may read a step's `locals`."""
    if isinstance(callback, CallbackList):
        return any(map(reads_steps, callback.callbacks))
    if isinstance(callback, ConvertCallback):
        return callback.callback is not None
    if type(callback) in _IGNORE_LOCALS:
        children = [getattr(callback, name, None) for name in ("callback", "callback_on_new_best")]
        return any(reads_steps(child) for child in children if child)
    return not isinstance(callback, RolloutCallback)


class StopAtPlateau(RolloutCallback):
    """Early stopping: brings the end of training forward once the return has settled.

    The learning rate then still falls to 0.

    :param keeps_bounds: stop only while the requirements are within their bounds.
    :param on_stop: is called with the decisions so far, and those at the new end.
    """

    def __init__(self, keeps_bounds: bool, on_stop: Callable[[int, int], None]) -> None:
        super().__init__()
        self._keeps_bounds = keeps_bounds
        self._on_stop = on_stop

    def _on_rollout_start(self) -> None:
        model = self.model
        bounds = {}
        if self._keeps_bounds:
            bounds = {name: requirement.bound for name, requirement in model.requirements.items()}
        if not model.controller.curve.has_settled(bounds, rarest(model.requirements)):
            return
        end = int(model.num_timesteps / _PLATEAU_PROGRESS)
        if end < model.planned_timesteps:
            model.planned_timesteps = end
            self._on_stop(model.num_timesteps, end)
