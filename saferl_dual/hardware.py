"""How much memory there is, for refusing beforehand what would not fit."""

import os
from contextlib import suppress
from pathlib import Path

import torch


def memory_of(device: torch.device) -> float:
    """In bytes: the GPU's, or the machine's, or its container's."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    limits = [float("inf")]
    with suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits)


def usable_memory(device: torch.device) -> float:
    """The libraries and the system need their share."""
    return max(0.85 * memory_of(device) - 0.5e9, 0.25e9)
