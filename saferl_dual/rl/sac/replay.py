"""The replay buffer: transitions of several steps each, with their costs."""

from typing import NamedTuple

import torch
from torch import Tensor


class Experience(NamedTuple):
    """T consecutive decisions in each of N environments."""

    inputs: Tensor  # [T, N, F]
    actions: Tensor  # [T, N, A], the actor's outputs
    rewards: Tensor  # [T, N]
    costs: Tensor  # [T, N, K], the surrogate costs
    fails: Tensor  # [T, N, K], whether the step breaks the requirement
    next_inputs: Tensor  # [T, N, F], which is the final one where the episode ends
    terminated: Tensor  # [T, N]
    truncated: Tensor  # [T, N]
    skipped: Tensor  # [T, N]


class Transitions(NamedTuple):
    """B transitions. Each spans n ≥ 1 decisions, and has their discounted sums."""

    inputs: Tensor  # [B, F]
    actions: Tensor  # [B, A]
    rewards: Tensor  # [B, 1]
    costs: Tensor  # [B, K]
    next_inputs: Tensor  # [B, F]
    steps: Tensor  # [B, 1], n
    goes_on: Tensor  # [B, 1], unless the episode has terminated
    fatal: Tensor  # [B, K], whether it has terminated by breaking the requirement


def transitions_of(experience: Experience, gamma: float, most_steps: int) -> Transitions:
    """Returns one for each decision. It is shorter than `most_steps` at the end of an episode or of the experience."""
    times, envs = (~experience.skipped).nonzero(as_tuple=True)
    is_last = experience.terminated | experience.truncated
    is_last[-1] = True

    rewards = experience.rewards[times, envs]
    costs = experience.costs[times, envs]
    ends = times
    for later in range(1, most_steps):
        has_more = ~is_last[ends, envs]
        ends = ends + has_more
        weights = gamma**later * has_more
        rewards = rewards + weights * experience.rewards[ends, envs]
        costs = costs + weights[:, None] * experience.costs[ends, envs]

    terminated = experience.terminated[ends, envs, None]
    return Transitions(
        inputs=experience.inputs[times, envs],
        actions=experience.actions[times, envs],
        rewards=rewards[:, None],
        costs=costs,
        next_inputs=experience.next_inputs[ends, envs],
        steps=(ends - times + 1)[:, None],
        goes_on=~terminated,
        fatal=terminated & experience.fails[ends, envs],
    )


class Replay:
    """The latest `capacity` transitions. Each is one row, so that a batch takes one look-up."""

    def __init__(self, capacity: int, inputs: int, actions: int, costs: int, device: torch.device) -> None:
        self.capacity = capacity
        self.added = 0
        self._widths = [inputs, actions, 1, costs, inputs, 1, 1, costs]
        self._rows = torch.empty(0, sum(self._widths), device=device)

    def size(self) -> int:
        return min(self.added, self.capacity)

    def add(self, transitions: Transitions) -> None:
        rows = torch.cat([field.float() for field in transitions], 1)[-self.capacity :]
        self._make_room(self.added + len(rows))
        slots = (self.added + torch.arange(len(rows))) % self.capacity
        self._rows[slots] = rows
        self.added += len(rows)

    def sample(self, count: int) -> Transitions:
        slots = torch.randint(self.size(), (count,), device=self._rows.device)
        return self._unpacked(self._rows.index_select(0, slots))

    def all(self) -> Transitions:
        return self._unpacked(self._rows[: self.size()])

    def state_dict(self) -> dict[str, Tensor | int]:
        return {"rows": self._rows[: self.size()], "added": self.added}

    def load_state_dict(self, state: dict) -> None:
        self._rows = torch.as_tensor(state["rows"]).to(self._rows).clone()
        self.added = state["added"]

    def _unpacked(self, rows: Tensor) -> Transitions:
        return Transitions(*rows.split(self._widths, 1))

    def _make_room(self, rows: int) -> None:
        """It doubles as it fills, so that a short training takes little memory."""
        if len(self._rows) >= min(rows, self.capacity):
            return
        grown = self._rows.new_empty(min(2 * rows, self.capacity), self._rows.shape[1])
        grown[: len(self._rows)] = self._rows
        self._rows = grown
