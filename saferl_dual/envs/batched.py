"""The interface through which training and evaluation reach every simulator."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from gymnasium import Space
from torch import Tensor

MAX_ENVS = 2**24

# A tensor [N, ...], or a dict of them for a Dict space.
Observation = Any


class Step(NamedTuple):
    """One decision in each of N copies. The next step may overwrite the tensors."""

    observation: Observation  # where an episode has ended, the first of the next
    reward: Tensor  # [N]
    cost: Tensor  # [N, K], a column for each of `cost_names`; [N] will do for one
    terminated: Tensor  # [N]
    truncated: Tensor  # [N]
    final_observation: Observation | None = None  # valid where an episode has ended
    skipped: Tensor | None = None  # [N], steps that belong to no episode, such as one that only resets
    goals: Tensor | None = None  # [N], how many were reached
    clearance: Tensor | None = None  # [N, K], the distance to what each cost charges for


class BatchedEnv(ABC):
    """N copies of an environment that step together, and each begin a new episode when one ends.

    The spaces are those of one copy. A subclass sets them and `num_envs`, and writes `reset` and `step`.
    """

    num_envs: int
    observation_space: Space
    action_space: Space
    device: torch.device = torch.device("cpu")
    cost_names: Sequence[str] = ("cost",)
    action_repeat: int = 1  # for how many steps of the simulator `step` holds an action
    seeds_each_episode: bool = False  # whether seed + i + j·N alone decides episode j of copy i
    # Whether a CUDA graph may replay `step`. It must give `final_observation`, and `load_state_dict` work in place.
    is_capturable: bool = False
    episodes_read: int | None = None  # set before a reset, if only the episodes with i + j·N under this will count

    @abstractmethod
    def reset(self, seed: int) -> Observation:
        """Begin a new episode in every copy. The seed decides all that is random from here on."""

    @abstractmethod
    def step(self, actions: Tensor) -> Step: ...

    def configure(self, cost_names: Sequence[str], device: torch.device) -> None:  # noqa: B027
        """Hears which costs will be read and where the policy is, and may change `cost_names` and `device` to suit."""

    def infos(self) -> list[dict[str, Any]]:
        """More about the last step, for each copy. Only cost functions and SB3 callbacks ask for it."""
        return [{} for _ in range(self.num_envs)]

    def stagger(self) -> Tensor | None:
        """Spread the ends of the first episodes over time, for training. Returns which were cut short, [N]."""
        return None

    def steps_since_reset(self) -> Tensor:
        """The simulator's step count in each episode, [N], just after `stagger`. A policy's memory starts from it."""
        return torch.zeros(self.num_envs, dtype=torch.long)

    def state_dict(self) -> dict[str, Any] | None:
        """All that later steps depend on, as tensors or arrays, so that a resumed run goes on with its episodes."""
        return None

    def load_state_dict(self, state: dict[str, Any]) -> Observation:
        """Go back to a `state_dict`, and return its observation."""
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        """Release what it holds."""
