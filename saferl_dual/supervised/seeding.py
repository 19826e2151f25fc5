"""Seeding of torch's random numbers that leaves the caller's generators as they were."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from saferl_dual.errors import check_count


def _gpus_in_use() -> range:
    if not torch.cuda.is_initialized():
        return range(0)
    return range(torch.cuda.device_count())


@contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    """Seed torch inside the block, and restore its generators afterwards. With None, do neither."""
    if seed is None:
        yield
        return
    check_count("seed", seed, 2**63, least=0)
    with torch.random.fork_rng(_gpus_in_use()):
        torch.manual_seed(seed)
        yield


@contextmanager
def seeded_draw(seed: int) -> Iterator[None]:
    """Seed only the CPU and the GPUs in use, which is cheap enough for every batch. Restore them afterwards."""
    gpus = _gpus_in_use()
    with torch.random.fork_rng(gpus, device_type="cuda"):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed_all(seed)
        yield
