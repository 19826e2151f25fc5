"""Measurements pooled over the processes of `torch.distributed`, so that λ stays equal on all of them."""

import torch
from torch import Tensor, distributed


def has_peers() -> bool:
    return distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1


def summed(tensor: Tensor) -> Tensor:
    """Sum the tensor over all processes, in place, and return it."""
    distributed.all_reduce(tensor)
    return tensor


def joined(rows: Tensor) -> Tensor:
    """Concatenate every process's vector, in the order of the ranks. Their lengths may differ."""
    lengths = rows.new_zeros(distributed.get_world_size(), dtype=torch.long)
    lengths[distributed.get_rank()] = len(rows)
    counts = summed(lengths).tolist()
    whole = rows.new_zeros(sum(counts))
    whole.split(counts)[distributed.get_rank()].copy_(rows)
    if len(whole) == 0:
        return whole
    return summed(whole)
