"""What a policy remembers from one decision to the next. The memory's output is appended to the observation."""

from operator import itemgetter

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from saferl_dual.envs.batched import Observation
from saferl_dual.envs.spaces import map_observation, parts_of


class Memory(nn.Module):
    """This base class remembers nothing: its state is [N, 0], and observations pass through unchanged."""

    size = 0

    def extended_space(self, observation_space: spaces.Space) -> spaces.Space:
        """Returns the space of what `forward` gives to the features extractor."""
        return observation_space

    def initial_state(self, elapsed: Tensor) -> Tensor:
        """Returns the state, [N, size], for episodes that the policy joins after `elapsed` simulator steps, [N]."""
        return torch.zeros(len(elapsed), self.size, device=elapsed.device)

    def forward(self, observations: Observation, state: Tensor, starts: Tensor | None) -> tuple[Observation, Tensor]:
        """Returns the extended observations and the next state. `starts`, [N], marks an episode's first observation."""
        return observations, state

    def sequence(self, observations: Observation, state: Tensor, starts: Tensor | None) -> tuple[Observation, Tensor]:
        """Returns what `forward` gives for T steps of N environments, as [T·N, ...], and the state after the last."""
        if not self.size:
            return map_observation(lambda part: part.flatten(0, 1), observations), state
        outputs = []
        for t in range(len(parts_of(observations)[0])):
            step = map_observation(itemgetter(t), observations)
            output, state = self.forward(step, state, None if starts is None else starts[t])
            outputs.append(output)
        return map_observation(lambda *parts: torch.cat(parts), *outputs), state


class StepCounter(Memory):
    """Appends the number of simulator steps since the reset to a flat observation."""

    size = 1

    def __init__(self, action_repeat: int) -> None:
        super().__init__()
        self.action_repeat = action_repeat

    def extended_space(self, observation_space: spaces.Space) -> spaces.Space:
        return spaces.Box(-np.inf, np.inf, (spaces.flatdim(observation_space) + 1,))

    def initial_state(self, elapsed: Tensor) -> Tensor:
        return elapsed[:, None].float()

    def forward(self, observations: Observation, state: Tensor, starts: Tensor | None) -> tuple[Observation, Tensor]:
        if starts is not None:
            state = state * ~starts[:, None]
        return torch.cat([observations, state], 1), state + self.action_repeat
