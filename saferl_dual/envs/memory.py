"""Refusing beforehand what would not fit."""

import os
from contextlib import suppress
from pathlib import Path

import torch

from saferl_dual.errors import InputError


def memory_of(device: torch.device) -> float:
    """In bytes: the card's, or the machine's, or its container's."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    limits = [float("inf")]
    with suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits)


def check_memory(count: int, bytes_each: float, device: torch.device) -> None:
    # The libraries and the system need their share.
    usable = 0.85 * memory_of(device) - 0.5e9
    if count * bytes_each > max(usable, 0.25e9):
        raise InputError(
            f"{count:,} environments would need about {count * bytes_each / 1e9:,.1f} GB, and the "
            f"{'card' if device.type == 'cuda' else 'machine'} has {memory_of(device) / 1e9:,.1f} GB. Use at most "
            f"{max(1, int(usable / bytes_each)):,} (ppo.n_envs), or for training a shorter rollout (ppo.n_steps)."
        )
