"""The loop that fills a rollout."""

from typing import TYPE_CHECKING, Any

import torch
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ConvertCallback
from torch import Tensor

from saferl_dual.rl.forward import distribution_of, features_of
from saferl_dual.rl.sources import NativeSource, Observation, Step, VecEnvSource, map_observation, to_numpy

if TYPE_CHECKING:
    from saferl_dual.rl.ppo.algorithm import LagrangianPPO


class RolloutCallback(BaseCallback):
    """A callback that works between rollouts. It reads no step's locals, so the collector need not build them."""

    def _on_step(self) -> bool:
        return True


def _reads_steps(callback: BaseCallback) -> bool:
    if isinstance(callback, CallbackList):
        return any(map(_reads_steps, callback.callbacks))
    if isinstance(callback, ConvertCallback):
        return callback.callback is not None
    return not isinstance(callback, RolloutCallback)


def _sb3_locals(
    model: "LagrangianPPO", observation: Observation, actions: Tensor, sent: Tensor, step: Step
) -> dict[str, Any]:
    return {
        "env": model.env,
        "rollout_buffer": model.rollout,
        "n_rollout_steps": model.n_steps,
        "obs_tensor": observation,
        "values": model.policy.predict_values(observation),
        "actions": to_numpy(actions.reshape(sent.shape)),
        "clipped_actions": to_numpy(sent),
        "new_obs": to_numpy(step.observation),
        "rewards": to_numpy(step.reward),
        "dones": to_numpy(step.terminated | step.truncated),
    }


def collect(model: "LagrangianPPO", source: VecEnvSource, callback: BaseCallback) -> bool:
    """Step the source for a rollout. Only the actor runs here; the critics see it all at once afterwards.

    Returns False if a callback asked to stop.
    """
    policy, rollout = model.policy, model.rollout
    reads_steps = _reads_steps(callback)
    observation: Observation = model._last_obs
    # Should the rollout be broken off, its steps never reach the ledger, so the next `learn` must start new episodes.
    model._last_obs = None

    for t in range(model.n_steps):
        if model.use_sde and (t == 0 or (model.sde_sample_freq > 0 and t % model.sde_sample_freq == 0)):
            policy.reset_noise(model.n_envs)
        with torch.no_grad():
            rollout.see(t, observation, prepared := model._prepare(observation))
            distribution = distribution_of(policy, features_of(policy, prepared)[0])
            actions = distribution.sample()
            log_probs = distribution.log_prob(actions)
            step = source.step(sent := model._send(actions))
            rollout.add(t, actions, log_probs, step)
            if reads_steps:
                extras = {"n_steps": t, "log_probs": log_probs, "infos": source.infos()}
                callback.update_locals(_sb3_locals(model, rollout.observation_at(t), actions, sent, step) | extras)
        observation = step.observation
        model.num_timesteps += model.n_envs
        if not isinstance(source, NativeSource):
            model._update_info_buffer(source.infos(), to_numpy(step.terminated | step.truncated))
        if not callback.on_step():
            return False

    with torch.no_grad():
        rollout.see(model.n_steps, observation, model._prepare(observation))
    model._last_obs = map_observation(torch.clone, observation)
    return True
