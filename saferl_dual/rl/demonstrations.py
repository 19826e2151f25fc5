"""Episodes in which a controller has said, at each step, what it would do."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from saferl_dual.envs.batched import Observation
from saferl_dual.envs.spaces import map_observation


class Outcome(NamedTuple):
    """What was done in an episode of L decisions, and what came of it."""

    sent: Tensor  # [L, ...], the actions that were taken, with their noise
    rewards: Tensor  # [L]
    costs: Tensor  # [L, K]
    clearances: Tensor  # [L, K]
    terminated: Tensor  # [], as opposed to truncated
    final_observation: Observation  # [...]

    def to(self, device: torch.device) -> "Outcome":
        return Outcome(*(map_observation(lambda part: part.to(device), field) for field in self))


class Demonstration(NamedTuple):
    """One episode of L decisions."""

    observations: Observation  # [L, ...]
    actions: Tensor  # [L, ...], the controller's, whether or not they were taken
    outcome: Outcome


class Padded(NamedTuple):
    """E episodes side by side, each filled up with zeros to the length of the longest."""

    observations: Observation  # [L, E, ...]
    actions: Tensor  # [L, E, ...]
    is_real: Tensor  # [L, E]

    @classmethod
    def of(cls, episodes: Sequence[Demonstration], device: torch.device) -> "Padded":
        def padded(*parts: Tensor) -> Tensor:
            return pad_sequence(list(parts)).to(device)

        return cls(
            observations=map_observation(padded, *(each.observations for each in episodes)),
            actions=padded(*(each.actions for each in episodes)),
            is_real=padded(*(torch.ones(len(each.actions), dtype=torch.bool) for each in episodes)),
        )

    def columns(self, episodes: Tensor) -> "Padded":
        return Padded(*(map_observation(lambda part: part[:, episodes], field) for field in self))
