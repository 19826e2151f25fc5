"""The minibatches of a recurrent policy: chunks of consecutive steps, each from the state that it began with."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from saferl_dual.envs.batched import Observation
from saferl_dual.envs.spaces import map_observation
from saferl_dual.rl.rollout import Rollout

# Gradients go back through at most this many decisions. What the state holds can be much older.
MAX_CHUNK_LENGTH = 128


class Chunks(NamedTuple):
    """C chunks of L steps."""

    observations: Observation  # [L, C, ...]
    state: Tensor  # [C, S]
    starts: Tensor  # [L, C]
    kept: Tensor  # [B], the indices among the L·C steps of those to learn from
    rows: Tensor  # [B], their indices in the flattened rollout


def shuffled_chunks(rollout: Rollout, batch_size: int) -> Iterator[Chunks]:
    """Yields one epoch, with about `batch_size` steps at a time. Each step that is not left out is kept once."""
    steps, num_envs = rollout.skipped.shape
    chunks_per_env = math.ceil(steps / min(MAX_CHUNK_LENGTH, batch_size))
    length = math.ceil(steps / chunks_per_env)
    count = chunks_per_env * num_envs
    minibatches = min(count, math.ceil(steps * num_envs / batch_size))
    for chosen in torch.randperm(count, device=rollout.skipped.device).tensor_split(minibatches):
        chunks = _chunks_at(rollout, chosen // num_envs * length, chosen % num_envs, length)
        if len(chunks.rows):
            yield chunks


def _chunks_at(rollout: Rollout, first_times: Tensor, envs: Tensor, length: int) -> Chunks:
    steps, num_envs = rollout.skipped.shape
    times = first_times + torch.arange(length, device=envs.device)[:, None]
    is_inside = times < steps
    # A chunk that runs past the rollout's end is padded with the last step.
    times = times.clamp(max=steps - 1)
    kept = (is_inside & ~rollout.left_out[times, envs]).flatten().nonzero()[:, 0]
    return Chunks(
        observations=map_observation(lambda part: part[times, envs], rollout.observations),
        state=rollout.states[first_times, envs],
        starts=rollout.starts[times, envs],
        kept=kept,
        rows=(times * num_envs + envs).flatten()[kept],
    )
