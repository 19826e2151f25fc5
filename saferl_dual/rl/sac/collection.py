"""Experience for the replay buffer: from the environments, and from a controller's episodes."""

from collections.abc import Iterator
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from saferl_dual.envs.batched import Observation
from saferl_dual.envs.checked import CheckedStep
from saferl_dual.envs.spaces import map_observation, to_numpy
from saferl_dual.rl.controller import LagrangeController, Steps, SurrogateCosts
from saferl_dual.rl.demonstrations import Demonstration
from saferl_dual.rl.networks import Network
from saferl_dual.rl.sac.policy import SquashedPolicy
from saferl_dual.rl.sac.replay import Experience
from saferl_dual.rl.training_env import NetworkInput, TrainingEnv


class Collector:
    """One rollout: a few decisions in each environment, between two rounds of gradient steps."""

    def __init__(self, env: TrainingEnv, network: Network) -> None:
        assert isinstance(network.policy, SquashedPolicy)
        self._env = env
        self._network = network
        self._policy = network.policy
        self._steps: list[CheckedStep] = []
        self._inputs: list[Tensor] = []
        self._outputs: list[Tensor] = []
        self._final_inputs: list[Tensor] = []

    def run(self, length: int, is_random: bool) -> Iterator[CheckedStep]:
        """Yields each step once it is taken."""
        given = self._env.next_input
        assert given
        # Should the rollout be broken off, its steps are never counted, so the next `learn` must start new episodes.
        self._env.abandon_episodes()
        for _ in range(length):
            given = self._step(given, is_random)
            yield self._steps[-1]
        self._last_inputs, _, _ = self._encode(*given)
        self._env.next_input = given

    def steps(self) -> Steps:
        columns = self._stacked
        done = columns("terminated") | columns("truncated")
        return Steps(
            columns("reward"), columns("cost"), columns("goals"), columns("clearance"), done, columns("skipped")
        )

    def experience(self, surrogates: SurrogateCosts) -> Experience:
        inputs = torch.stack([*self._inputs, self._last_inputs])
        terminated = self._stacked("terminated")
        truncated = self._stacked("truncated")
        done = terminated | truncated
        return Experience(
            inputs=inputs[:-1],
            actions=torch.stack(self._outputs),
            rewards=self._stacked("reward"),
            costs=surrogates.costs,
            fails=surrogates.fails,
            next_inputs=torch.where(done[..., None], torch.stack(self._final_inputs), inputs[1:]),
            terminated=terminated,
            truncated=truncated,
            skipped=self._stacked("skipped"),
        )

    @torch.no_grad()
    def mean_actions(self) -> Tensor:
        """Returns what the policy would do next, with no noise."""
        assert self._env.next_input
        actions, _ = self._network(*self._env.next_input)
        return actions

    def step_locals(self) -> dict[str, Any]:
        """Returns the local variables of SB3's own loop, which its callbacks read, for the step just taken."""
        step = self._steps[-1]
        return {
            "num_collected_steps": len(self._steps),
            "actions": to_numpy(self._actions),
            "buffer_actions": to_numpy(self._outputs[-1]),
            "new_obs": to_numpy(self._network.channels_first(step.observation)),
            "rewards": to_numpy(step.reward),
            "dones": to_numpy(step.terminated | step.truncated),
            "infos": self._env.checked.infos(),
        }

    def _stacked(self, field: str) -> Tensor:
        return torch.stack([getattr(step, field) for step in self._steps])

    @torch.no_grad()
    def _encode(self, observations: Observation, state: Tensor, starts: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the inputs, the middle of the actions, and the next state."""
        remembered, state = self._network.memory(self._network.channels_first(observations), state, starts)
        inputs, middle = self._policy.encode(remembered)
        return inputs, middle, state

    @torch.no_grad()
    def _step(self, given: NetworkInput, is_random: bool) -> NetworkInput:
        policy = self._policy
        inputs, middle, state = self._encode(*given)
        outputs = policy.actor(policy.standardize(inputs))
        if is_random:
            outputs.uniform_(-1, 1)
        self._actions = self._network.to_action_space(middle + policy.action_unit * outputs)
        step = self._env.checked.step(self._actions)

        final_inputs = inputs
        if step.truncated.any():
            final_inputs, _, _ = self._encode(step.final_observation, state, None)
        self._steps.append(step)
        self._inputs.append(inputs)
        self._outputs.append(outputs)
        self._final_inputs.append(final_inputs)
        return NetworkInput.after(step, state)


@torch.no_grad()
def experience_of(episode: Demonstration, network: Network, controller: LagrangeController) -> Experience:
    """Returns an episode of the controller or its clone, with each action as the actor's output that would give it."""
    policy = network.policy
    assert isinstance(policy, SquashedPolicy)
    outcome = episode.outcome.to(policy.device)
    observations = map_observation(
        lambda rows, final: torch.cat([rows.to(final), final[None]])[:, None],
        episode.observations,
        outcome.final_observation,
    )
    remembered, _ = network.memory.sequence(network.channels_first(observations), network.initial_state(1), None)
    inputs, middles = policy.encode(remembered)
    outputs = (outcome.sent.flatten(1) - middles[:-1]) / policy.action_unit
    costs, fails = controller.surrogates_of_episode(outcome.costs, outcome.clearances)
    is_last = torch.zeros_like(outcome.rewards, dtype=torch.bool)
    is_last[-1] = True
    rows = Experience(
        inputs=inputs[:-1],
        actions=outputs.float(),
        rewards=outcome.rewards,
        costs=costs,
        fails=fails,
        next_inputs=inputs[1:],
        terminated=is_last & outcome.terminated,
        truncated=is_last & ~outcome.terminated,
        # The actor could not have given these.
        skipped=outputs.abs().amax(1) > 1,
    )
    return Experience(*map(itemgetter((slice(None), None)), rows))
