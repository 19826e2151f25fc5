"""Measurements pooled over the processes of `torch.distributed`, so that λ stays equal on all of them."""

import torch
from torch import Tensor, distributed


def has_peers() -> bool:
    return distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1


def summed(tensor: Tensor) -> Tensor:
    distributed.all_reduce(tensor)
    return tensor


def joined(rows: Tensor) -> Tensor:
    """Every process's vector, end to end in the order of the ranks. Their lengths may differ."""
    lengths = rows.new_zeros(distributed.get_world_size(), dtype=torch.long)
    lengths[distributed.get_rank()] = len(rows)
    counts = summed(lengths).tolist()
    whole = rows.new_zeros(sum(counts))
    whole.split(counts)[distributed.get_rank()].copy_(rows)
    return summed(whole) if len(whole) else whole
