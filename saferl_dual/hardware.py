"""The device that a job runs on, and its cores and memory."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import joblib
import torch

from saferl_dual.errors import InputError, unknown

CPU = torch.device("cpu")
CORES_VARIABLE, GPU_JOBS_VARIABLE = "_SAFERL_DUAL_CORES", "_SAFERL_DUAL_JOBS_ON_GPU"


def choose_device(device: torch.device | str) -> torch.device:
    """`auto` is a GPU where there is one."""
    if str(device) == "cpu" or (str(device) == "auto" and not torch.cuda.is_available()):
        return CPU
    kind, _, index = str(device).partition(":")
    if str(device) != "auto" and (kind != "cuda" or not (index or "0").isdecimal()):
        raise unknown("device", str(device), ("auto", "cpu", "cuda"))
    # SB3 would fall back to the CPU without a word.
    if not torch.cuda.is_available():
        raise InputError("The device is cuda, but torch finds no GPU (or is a CPU build). Use the device cpu.")
    if index and int(index) >= torch.cuda.device_count():
        raise InputError(f"There is no GPU {device}: torch finds {torch.cuda.device_count()}, numbered from 0.")
    return torch.device("cuda", int(index) if index else torch.cuda.current_device())


def stored_device_or_auto(stored: str) -> str:
    """The device that a run was trained on, or `auto` if that is a GPU which this machine lacks."""
    kind, _, index = stored.partition(":")
    if kind == "cuda" and index not in map(str, range(torch.cuda.device_count())):
        return "auto"
    return stored


def gpus_for(device: str) -> list[int]:
    """Those that jobs on this device may be spread over."""
    if (chosen := choose_device(device)) == CPU:
        return []
    return [chosen.index] if ":" in device else list(range(torch.cuda.device_count()))


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def busy_width(device: torch.device) -> int:
    """About how many worlds it takes to keep the device at work: on a GPU, 512 for each multiprocessor."""
    return 512 * torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 4096


def usable_cores() -> int:
    """A job among others is told its share."""
    return int(os.environ.get(CORES_VARIABLE) or joblib.cpu_count())


def memory_of(device: torch.device) -> float:
    """In bytes: this job's share of the GPU's, or the machine's, or its container's."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory / int(os.environ.get(GPU_JOBS_VARIABLE, 1))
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


def check_memory(count: int, bytes_each: float, device: torch.device) -> None:
    """Refuse beforehand more environments than would fit."""
    usable = usable_memory(device)
    if count * bytes_each > usable:
        raise InputError(
            f"{count:,} environments would need about {count * bytes_each / 1e9:,.1f} GB, and the "
            f"{'GPU' if device.type == 'cuda' else 'machine'} has {memory_of(device) / 1e9:,.1f} GB. Use at most "
            f"{max(1, int(usable / bytes_each)):,} (ppo.n_envs), or for training a shorter rollout (ppo.n_steps)."
        )


@contextmanager
def torch_threads(count: int | None) -> Iterator[None]:
    """None leaves them as they are."""
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
