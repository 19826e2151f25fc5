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
    """The result of one step in each of N environments. The next step may overwrite the tensors."""

    observation: Observation  # where an episode has ended, the first observation of the next one
    reward: Tensor  # [N]
    cost: Tensor  # [N, K], a column for each of `cost_names`; or [N] if there is one cost
    terminated: Tensor  # [N]
    truncated: Tensor  # [N]
    final_observation: Observation | None = None  # where an episode has ended, its last observation
    skipped: Tensor | None = None  # [N], steps that belong to no episode, such as one that only resets
    goals: Tensor | None = None  # [N], the number of goals reached in this step
    clearance: Tensor | None = None  # [N, K], the distance to the danger behind each cost


class BatchedEnv(ABC):
    """N environments that step together, on tensors. Each resets itself when its episode ends.

    A subclass sets `num_envs` and the two spaces, and writes `reset` and `step`. The rest is optional.
    """

    num_envs: int
    observation_space: Space  # of one environment
    action_space: Space  # of one environment

    device: torch.device = torch.device("cpu")
    cost_names: Sequence[str] = ("cost",)
    action_repeat: int = 1  # the simulator steps in one call of `step`
    seeds_each_episode: bool = False  # whether episode j of environment i depends only on seed + i + j·N
    # Whether a CUDA graph may replay `step`. That needs `final_observation`, and a `load_state_dict` in place.
    is_capturable: bool = False

    @abstractmethod
    def reset(self, seed: int) -> Observation:
        """Begin a new episode in every environment. The seed decides all that is random from here on."""

    @abstractmethod
    def step(self, actions: Tensor) -> Step:
        """Apply one action in each environment, and reset those whose episode has ended."""

    def reset_for_evaluation(self, seed: int, episodes: int) -> Observation:
        """Reset, knowing that episode j of environment i will be read only if i + j·N < `episodes`."""
        return self.reset(seed)

    def configure(self, cost_names: Sequence[str], device: torch.device) -> None:  # noqa: B027
        """Take note of the costs that will be read and of the policy's device. It may adopt either."""

    def infos(self) -> list[dict[str, Any]]:
        """Return each environment's info for the last step. Only cost functions and SB3 callbacks need it."""
        return [{} for _ in range(self.num_envs)]

    def time_limit(self) -> int | None:
        """Return the most simulator steps that an episode can have, if that is known."""
        return None

    def stagger(self) -> Tensor | None:
        """Shorten the first episodes of training so that they end at different times. Return which, [N]."""
        return None

    def steps_since_reset(self) -> Tensor:
        """The simulator's step count in each episode, [N], just after `stagger`. A policy's memory starts from it."""
        return torch.zeros(self.num_envs, dtype=torch.long)

    def state_dict(self) -> dict[str, Any] | None:
        """Return the whole state, as tensors or arrays, so that a resumed run can continue its episodes."""
        return None

    def load_state_dict(self, state: dict[str, Any]) -> Observation:
        """Restore a `state_dict`, and return its observation."""
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        """Release the simulator."""
