"""Refusing beforehand more environments than would fit."""

import torch

from saferl_dual.errors import InputError
from saferl_dual.hardware import memory_of, usable_memory


def check_memory(count: int, bytes_each: float, device: torch.device) -> None:
    usable = usable_memory(device)
    if count * bytes_each > usable:
        raise InputError(
            f"{count:,} environments would need about {count * bytes_each / 1e9:,.1f} GB, and the "
            f"{'GPU' if device.type == 'cuda' else 'machine'} has {memory_of(device) / 1e9:,.1f} GB. Use at most "
            f"{max(1, int(usable / bytes_each)):,} (ppo.n_envs), or for training a shorter rollout (ppo.n_steps)."
        )
