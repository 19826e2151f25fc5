"""SB3's callbacks on a batched path, where a step is brought to the host only for one that reads it."""

from typing import Any

from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ConvertCallback
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import Tensor

from saferl_dual.envs.checked import Transition
from saferl_dual.envs.spaces import map_observation, to_numpy
from saferl_dual.rl.policy import channels_first
from saferl_dual.rl.rollout import Rollout


class RolloutCallback(BaseCallback):
    """A callback that works between rollouts. It reads no step's locals, so they need not be built."""

    def _on_step(self) -> bool:
        return True


def reads_steps(callback: BaseCallback) -> bool:
    if isinstance(callback, CallbackList):
        return any(map(reads_steps, callback.callbacks))
    if isinstance(callback, ConvertCallback):
        return callback.callback is not None
    return not isinstance(callback, RolloutCallback)


def step_locals(policy: ActorCriticPolicy, rollout: Rollout, t: int, sent: Tensor, step: Transition) -> dict[str, Any]:
    """The local variables of SB3's own loop, which its callbacks read."""
    observation = channels_first(policy, map_observation(lambda rows: rows[t], rollout.observations))
    return {
        "rollout_buffer": rollout,
        "n_rollout_steps": rollout.buffer_size,
        "n_steps": t,
        "obs_tensor": observation,
        "values": policy.predict_values(observation),
        "log_probs": rollout.log_probs[t],
        "actions": to_numpy(rollout.actions[t].reshape(sent.shape)),
        "clipped_actions": to_numpy(sent),
        "new_obs": to_numpy(channels_first(policy, step.observation)),
        "rewards": to_numpy(step.reward),
        "dones": to_numpy(step.terminated | step.truncated),
    }
