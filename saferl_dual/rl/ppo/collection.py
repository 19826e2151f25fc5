"""Filling a rollout. Only the actor runs here; the critics see the whole rollout afterwards."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from saferl_dual.envs.batched import Observation
from saferl_dual.envs.spaces import map_observation, to_numpy
from saferl_dual.rl.actor_critic import ActorCritic
from saferl_dual.rl.graphs import Graphed, GraphSwitch
from saferl_dual.rl.ppo.heads import Actor
from saferl_dual.rl.rollout import Rollout
from saferl_dual.rl.step_effects import StepEffects
from saferl_dual.rl.training_env import NetworkInput, TrainingEnv


class Collector:
    """It serves until the environments are reset or restored, since its CUDA graph holds on to their tensors.

    :param sde_sample_freq: as in SB3, for a policy with gSDE.
    """

    def __init__(
        self, env: TrainingEnv, network: ActorCritic, rollout: Rollout, sde_sample_freq: int, graphs: GraphSwitch
    ) -> None:
        self._env = env
        self._network = network
        self._rollout = rollout
        self._sde_sample_freq = sde_sample_freq
        self._graphs = graphs
        self._graphed: Graphed | None = None

    def steps(self, actor: Actor, use_graph: bool) -> Iterator[int]:
        """Fills the rollout, and yields the number of each step once it is taken. A graph takes them all at first."""
        given = self._env.next_input
        assert given
        # Should the rollout be broken off, its steps are never counted, so the next `learn` must start new episodes.
        self._env.abandon_episodes()
        if use_graph:
            given = self._replay(given)
            yield from range(self._rollout.buffer_size)
        else:
            for t in range(self._rollout.buffer_size):
                given = self._step(t, given, actor)
                yield t
            self._encode(self._rollout.buffer_size, given)
        self._env.next_input = given

    def roll_out(self, observations: Observation, state: Tensor, starts: Tensor) -> NetworkInput:
        """Fills the rollout with no pause between the steps. This is what the graph records."""
        given = NetworkInput(observations, state, starts)
        for t in range(self._rollout.buffer_size):
            given = self._step(t, given, self._network.distribution)
        self._encode(self._rollout.buffer_size, given)
        return given

    @torch.no_grad()
    def step_locals(self, t: int) -> dict[str, Any]:
        """Returns the local variables of SB3's own loop, which its callbacks read, for the step just taken."""
        network = self._network
        rollout = self._rollout
        observations = map_observation(lambda rows: rows[t], rollout.observations)
        _, critic_features = network.features(map_observation(lambda rows: rows[t], rollout.inputs))
        clipped_actions = network.to_action_space(rollout.actions[t])
        return {
            "rollout_buffer": rollout,
            "n_rollout_steps": rollout.buffer_size,
            "n_steps": t,
            "obs_tensor": network.channels_first(observations),
            "values": network.value(critic_features)[:, None],
            "log_probs": rollout.log_probs[t],
            "actions": to_numpy(rollout.actions[t].reshape(clipped_actions.shape)),
            "clipped_actions": to_numpy(clipped_actions),
            "new_obs": to_numpy(network.channels_first(self._new_observations)),
            "rewards": to_numpy(rollout.rewards[t]),
            "dones": to_numpy(rollout.terminated[t] | rollout.truncated[t]),
            "infos": self._env.checked.infos(),
        }

    def _replay(self, given: NetworkInput) -> NetworkInput:
        if self._graphed is None:
            effects = StepEffects(self._env.checked, list(self._network.policy.buffers()), self._rollout.collected)
            self._graphed = Graphed("rollout", self.roll_out, effects, self._graphs)
        return self._graphed(*given)

    @torch.no_grad()
    def _encode(self, t: int, given: NetworkInput) -> tuple[Observation, Tensor]:
        inputs, state = self._network.encode(*given)
        self._rollout.add_input(t, given, inputs)
        return inputs, state

    @torch.no_grad()
    def _step(self, t: int, given: NetworkInput, actor: Actor) -> NetworkInput:
        network = self._network
        if network.policy.use_sde and self._is_noise_due(t):
            network.policy.reset_noise(len(given.starts))
        inputs, state = self._encode(t, given)
        actor_features, _ = network.features(inputs)
        distribution = actor(actor_features)
        actions = distribution.sample()
        mean_envs = self._rollout.mean_envs
        if mean_envs.step:
            actions[mean_envs] = distribution.mode()[mean_envs]
        step = self._env.checked.step(network.shielded(given.observations, state, actions))
        self._rollout.add_step(t, actions, distribution.log_prob(actions), step)
        self._new_observations = step.observation
        return NetworkInput.after(step, state)

    def _is_noise_due(self, t: int) -> bool:
        if self._sde_sample_freq > 0:
            return t % self._sde_sample_freq == 0
        return t == 0
