"""Episode accounting: from [T, N] steps to an unbiased estimate of the chance of a collision."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from saferl_dual.transfers import to_host

# The columns of packed totals before the costs: length, reward and goals.
SCALARS = 3


class Totals(NamedTuple):
    """Sums over an episode, or over the part of it that has passed. The cost has a last axis of size K."""

    length: Tensor
    reward: Tensor
    goals: Tensor
    cost: Tensor

    @classmethod
    def unpack(cls, packed: Tensor) -> "Totals":
        return cls(packed[..., 0], packed[..., 1], packed[..., 2], packed[..., SCALARS:])

    @staticmethod
    def pack_steps(reward: Tensor, goals: Tensor, cost: Tensor, skipped: Tensor) -> Tensor:
        """Return what each step adds to the totals, as [..., 3 + K] in float64."""
        length = (~skipped).to(reward.dtype)
        scalars = torch.stack([length, reward, goals.nan_to_num()], -1)
        return torch.cat([scalars, cost], -1).double()


class Progress(NamedTuple):
    """The state of each episode before each step of a rollout, and after the last: T + 1 rows."""

    elapsed: Tensor  # [T + 1, N], decisions so far
    cost: Tensor  # [T + 1, N, K], the cost so far
    in_collision: Tensor  # [T + 1, N, K], whether the latest decision had a cost


class EpisodeStatistics(nn.Module):
    """Follows the episodes of N environments across rollouts.

    The episodes that happen to end in one rollout are no fair sample: when a collision ends an episode, the unsafe
    ones finish first. So every environment contributes equally many of its latest finished episodes, and there is no
    estimate until each has finished one.

    The episodes in progress are on the environments' device. The finished ones are on the host, where reading them
    does not wait for a GPU.

    :param measured: the environments whose episodes are in `latest` and `fresh`.
    """

    running: Tensor  # [N, F], totals of the episodes in progress
    in_collision: Tensor  # [N, K], whether their latest decision had a cost
    shortened: Tensor  # [N], whether the episode in progress was shortened to stagger the episode ends
    finished: Tensor  # [N], how many whole episodes have ended
    recent: Tensor  # [N, depth, F], a ring buffer of the latest whole episodes' totals

    def __init__(self, shortened: Tensor, costs: int, depth: int, measured: slice = slice(None)) -> None:
        super().__init__()
        self._measured = measured
        count = len(shortened)
        width = SCALARS + costs
        self.register_buffer("shortened", shortened.clone())
        self.register_buffer("in_collision", shortened.new_zeros(count, costs))
        self.register_buffer("running", shortened.new_zeros(count, width, dtype=torch.float64))
        self.register_buffer("finished", torch.zeros(count, dtype=torch.long))
        self.register_buffer("recent", torch.zeros(count, depth, width, dtype=torch.float64))
        self.fresh = 0  # the number of whole episodes that ended in the last rollout
        self.longest = 0.0  # the most decisions that an episode had made before any step of the last rollout

    def restart(self, shortened: Tensor) -> None:
        """Forget the episodes in progress, after the environments were reset."""
        self.shortened.copy_(shortened)
        self.running.zero_()
        self.in_collision.zero_()

    def add(self, reward: Tensor, goals: Tensor, cost: Tensor, done: Tensor, skipped: Tensor) -> Progress:
        """Take in a rollout of at most `depth` steps."""
        steps = Totals.pack_steps(reward, goals, cost, skipped)
        before = self._totals_before(steps, done)
        in_collision = torch.cat([self.in_collision[None], (cost > 0) & ~done[..., None]])
        self.running.copy_(before[-1])
        self.in_collision.copy_(in_collision[-1])

        ends_shortened = self.shortened & (done.cumsum(0) == 1)
        whole = done & ~ends_shortened
        self.shortened &= ~done.any(0)
        so_far = Totals.unpack(before)
        whole, totals, longest = to_host(whole, before[:-1] + steps, so_far.length.max())
        self._keep_finished(whole, totals)
        self.longest = float(longest)
        return Progress(so_far.length, so_far.cost, in_collision)

    def latest(self, least: int = 1) -> Totals | None:
        """Return the latest episodes: about as many as the last rollout finished, or `least` if that is more."""
        recent = self.recent[self._measured]
        finished = self.finished[self._measured]
        count, depth = recent.shape[:2]
        wanted = max(math.ceil(least / count), self.fresh // count)
        per_env = min(wanted, int(finished.min()), depth)
        if per_env == 0:
            return None
        ages = torch.arange(per_env)
        slots = (finished[:, None] - 1 - ages) % depth
        return Totals.unpack(recent.take_along_dim(slots[..., None], 1).flatten(0, 1))

    def _keep_finished(self, whole: Tensor, totals: Tensor) -> None:
        """`whole`, [T, N], marks the steps that end a whole episode, and `totals` include each step."""
        times, envs = whole.nonzero(as_tuple=True)
        ended = whole.cumsum(0)
        slots = (self.finished[envs] + ended[times, envs] - 1) % self.recent.shape[1]
        self.recent[envs, slots] = totals[times, envs]
        self.finished += ended[-1]
        self.fresh = int(ended[-1, self._measured].sum())

    def _totals_before(self, steps: Tensor, done: Tensor) -> Tensor:
        """Return a cumulative sum that starts from `running` and restarts after each episode, as [T + 1, N, F]."""
        going_on = (~done[..., None]).double().expand_as(steps)
        totals = torch.cat([self.running[None], steps * going_on])
        rows = totals.unbind()
        for t, carry in enumerate(going_on):
            rows[t + 1].addcmul_(rows[t], carry)
        return totals
