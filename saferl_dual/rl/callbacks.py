"""SB3's callbacks on a batched path, where a step is brought to the host only for one that reads it."""

from collections.abc import Callable
from typing import Any

import torch
from stable_baselines3.common import callbacks as sb3
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ConvertCallback
from torch import Tensor

from saferl_dual.envs.checked import CheckedStep
from saferl_dual.envs.spaces import map_observation, to_numpy
from saferl_dual.rl.requirement_sets import rarest
from saferl_dual.rl.rollout import Rollout

# The share of the training that a plateau is taken to end. Checkpoints are selected from here on.
_SETTLED_AT = 0.6
# SB3's own that read no step's locals. A subclass may.
_BLIND = (
    sb3.CheckpointCallback,
    sb3.EvalCallback,
    sb3.EveryNTimesteps,
    sb3.ProgressBarCallback,
    sb3.StopTrainingOnNoModelImprovement,
    sb3.StopTrainingOnRewardThreshold,
)


class RolloutCallback(BaseCallback):
    """A callback that works between rollouts. It reads no step's locals, so they need not be built."""

    def _on_step(self) -> bool:
        return True


def reads_steps(callback: BaseCallback) -> bool:
    if isinstance(callback, CallbackList):
        return any(map(reads_steps, callback.callbacks))
    if isinstance(callback, ConvertCallback):
        return callback.callback is not None
    if type(callback) in _BLIND:
        children = (getattr(callback, name, None) for name in ("callback", "callback_on_new_best"))
        return any(map(reads_steps, filter(None, children)))
    return not isinstance(callback, RolloutCallback)


@torch.no_grad()
def step_locals(network: Any, rollout: Rollout, t: int, sent: Tensor, step: CheckedStep) -> dict[str, Any]:
    """The local variables of SB3's own loop, which its callbacks read."""
    observation = network.channels_first(map_observation(lambda rows: rows[t], rollout.observations))
    return {
        "rollout_buffer": rollout,
        "n_rollout_steps": rollout.buffer_size,
        "n_steps": t,
        "obs_tensor": observation,
        "values": network.value(network.features(map_observation(lambda rows: rows[t], rollout.inputs))[1])[:, None],
        "log_probs": rollout.log_probs[t],
        "actions": to_numpy(rollout.actions[t].reshape(sent.shape)),
        "clipped_actions": to_numpy(sent),
        "new_obs": to_numpy(network.channels_first(step.observation)),
        "rewards": to_numpy(step.reward),
        "dones": to_numpy(step.terminated | step.truncated),
    }


class StopAtPlateau(RolloutCallback):
    """Brings the end of training forward once the return has settled. The learning rate then still falls to 0.

    `on_stop` hears of it, with the decisions so far and those at the new end.
    """

    model: Any

    def __init__(self, keeps_bounds: bool, on_stop: Callable[[int, int], None]) -> None:
        super().__init__()
        self._keeps_bounds, self._on_stop = keeps_bounds, on_stop

    def _on_rollout_start(self) -> None:
        model, requirements = self.model, self.model.requirements
        bounds = {name: each.bound for name, each in requirements.items() if self._keeps_bounds}
        end = int(model.num_timesteps / _SETTLED_AT)
        if end < model._total_timesteps and model.controller.curve.has_settled(bounds, rarest(requirements)):
            model._total_timesteps = end
            self._on_stop(model.num_timesteps, end)
