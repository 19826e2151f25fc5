"""Checks that the episodes of a batch which resets by itself begin with a reset, and run for their full length."""

from typing import Any

import torch
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv
from torch import Tensor

from saferl_dual.envs.adapters.base import base_of, episode_clocks
from saferl_dual.envs.batched import BatchedEnv
from saferl_dual.envs.pool import EnvPool
from saferl_dual.errors import InputError

# These call `reset` on each of their single environments.
_OF_SINGLE_ENVS = (DummyVecEnv, SubprocVecEnv, EnvPool, SyncVectorEnv, AsyncVectorEnv)
# A batch is refused once an environment has had this many episodes in a row whose clock did not begin at 0.
_MOST_LATE_STARTS = 20
# A batch is refused after this many ends in a row that each came one step after another end.
_MOST_REPEATED_ENDS = 30
# A batch has shown that it resets once each environment has continued after about this many ends.
_ENOUGH_RESETS = 20
_RESET_ADVICE = "Let its step reset each environment whose episode has ended."


def resets_by_itself(env: BatchedEnv) -> bool:
    """Whether its resets happen inside its own `step`, with no seed for each episode, so that they need watching."""
    return not env.seeds_each_episode and not isinstance(base_of(env), _OF_SINGLE_ENVS)


class ResetWatch:
    """Watches a batch's automatic resets, from one call of `reset` to the next.

    Some simulators start each environment's clock at a random step, so that the first episodes are short. That may be
    invisible, so no first episode counts as whole. Nor does a later one whose clock is seen to begin above 0.

    A batch that never resets is recognised by reporting an end on every step, although its first episodes took several.

    The counters are tensors that change in place, so that a step never waits for a GPU.
    """

    def __init__(self, env: BatchedEnv, device: torch.device) -> None:
        def zeros(dtype: torch.dtype, *shape: int) -> Tensor:
            return torch.zeros(shape, dtype=dtype, device=device)

        self._base: Any = base_of(env)
        self._count = env.num_envs
        self.is_whole = zeros(torch.bool, self._count)  # whether each episode in progress began at its first step
        self._late_starts = zeros(torch.long, self._count)
        self._has_just_ended = zeros(torch.bool, self._count)
        self._has_stepped = zeros(torch.bool)
        self._has_one_step_episodes = zeros(torch.bool)
        self._repeated_ends = zeros(torch.long)
        self._resets_seen = zeros(torch.long)

    def add(self, done: Tensor, skipped: Tensor) -> None:
        """Take in a step's flags, [N]."""
        self._follow_clocks(done, skipped)
        self._follow_ends(done)

    @property
    def may_be_stuck(self) -> bool:
        """Whether the next steps may show that the latest ends were not those of episodes."""
        return bool(self._repeated_ends > 0)

    def readings(self) -> list[Tensor]:
        """Return the arguments of `verify`."""
        return [self._repeated_ends, self._late_starts.max()]

    def verify(self, repeated_ends: Tensor, late_starts: Tensor) -> None:
        if repeated_ends >= _MOST_REPEATED_ENDS:
            raise InputError(
                "This batch does not reset: once an episode has ended, every later step ends too. "
                f'{_RESET_ADVICE} A Gymnasium vector environment may instead set metadata["autoreset_mode"] to '
                'AutoresetMode.DISABLED, and take reset(options={"reset_mask": ...}).'
            )
        if late_starts >= _MOST_LATE_STARTS:
            raise InputError(
                f"This batch does not reset its clock: {_MOST_LATE_STARTS} episodes in a row began above step 0. "
                f"{_RESET_ADVICE} If it randomises the clocks whenever all environments reset together, give it more "
                "environments."
            )

    def _follow_clocks(self, done: Tensor, skipped: Tensor) -> None:
        self._late_starts += done & ~self.is_whole
        self._late_starts.masked_fill_(done & self.is_whole, 0)
        begins = done | skipped
        self.is_whole |= begins
        clocks = episode_clocks(self._base, self._count)
        if clocks is not None:
            self.is_whole &= ~(begins & (clocks.to(begins.device) > 0))

    def _follow_ends(self, done: Tensor) -> None:
        # If half of the episodes end on the very first step, ends in a row are normal for this task.
        half_have_ended = 2 * done.sum() >= self._count
        self._has_one_step_episodes |= ~self._has_stepped & half_have_ended
        self._has_stepped.fill_(True)
        went_on = (self._has_just_ended & ~done).sum()
        self._resets_seen += went_on
        is_trusted = self._has_one_step_episodes | (self._resets_seen >= _ENOUGH_RESETS * self._count)
        self._repeated_ends += (self._has_just_ended & done).sum()
        self._repeated_ends.masked_fill_(is_trusted | (went_on > 0), 0)
        self._has_just_ended.copy_(done)
