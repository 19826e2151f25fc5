"""The `builder.py` of a second learner's folder: SB3's SAC on the reward minus λ times the surrogate cost."""

import torch
from stable_baselines3 import SAC
from stable_baselines3.common.type_aliases import RolloutReturn
from stable_baselines3.sac.policies import SACPolicy

from saferl_dual.envs.spaces import to_numpy
from saferl_dual.rl.builder import Builder
from saferl_dual.rl.controller import Steps
from saferl_dual.rl.learner import Learner
from saferl_dual.rl.training_env import NetworkInput

POLICY_KWARGS = {"net_arch": [8]}


class TinySAC(Learner, SAC):
    dual_interval = 20

    def __init__(self, policy, env, _init_setup_model=True, **kwargs):
        super().__init__(policy, env, algorithm="tiny", ent_coef=0.01, buffer_size=2000, gradient_steps=2, **kwargs)
        if _init_setup_model:
            self._setup_model()

    @property
    def optimizers(self):
        return [self.actor.optimizer, self.critic.optimizer]

    @torch.no_grad()
    def collect_rollouts(self, env, callback, **_):
        if self.num_timesteps >= self.planned_timesteps:
            return RolloutReturn(0, 0, continue_training=False)
        callback.on_rollout_start()
        seen, sent, steps = [], [], []
        for _ in range(self.dual_interval):
            given = self.training_env.next_input
            actions, state = self.policy_network(*given, deterministic=False)
            step = self.training_env.checked.step(actions)
            self.training_env.next_input = NetworkInput.after(step, state)
            self.num_timesteps += self.n_envs
            seen.append(given.observations)
            sent.append(self.policy.scale_action(actions.numpy()))
            steps.append(step)

        columns = type(step)(*map(torch.stack, zip(*steps, strict=True)))
        done = columns.terminated | columns.truncated
        batch = Steps(columns.reward, columns.cost, columns.goals, columns.clearance, done, columns.skipped)
        surrogates = self._update_multipliers(batch, acting_share=lambda: 1.0)
        rewards = columns.reward - surrogates.costs @ self.controller.multipliers
        for t, step in enumerate(steps):
            transition = (seen[t], step.observation, sent[t], rewards[t], done[t])
            self.replay_buffer.add(*map(to_numpy, transition), infos=[{}] * self.n_envs)
        callback.on_rollout_end()
        self.logger.dump(self.num_timesteps)
        return RolloutReturn(self.dual_interval * self.n_envs, int(done.sum()), continue_training=True)


class TinyBuilder(Builder):
    learner_class = TinySAC

    def num_envs(self, config):
        return 2

    def rollout_length(self, config):
        return TinySAC.dual_interval

    def learner(self, config, envs):
        return TinySAC(
            SACPolicy,
            envs,
            requirements=config.all_requirements,
            initial_multiplier=1.0,
            policy_kwargs=dict(POLICY_KWARGS),
            seed=config.seed,
            device=config.device,
        )

    def policy(self, config, observation_space, action_space):
        return SACPolicy(observation_space, action_space, lambda _: 0.0, **POLICY_KWARGS)


BUILDER = TinyBuilder()
