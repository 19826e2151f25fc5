"""The device that a job runs on, and its cores and memory."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import joblib
import torch

from saferl_dual.errors import InputError, unknown

CPU = torch.device("cpu")
# Environment variables through which a job among several is told its share of the machine.
CORES_VARIABLE = "_SAFERL_DUAL_CORES"
GPU_JOBS_VARIABLE = "_SAFERL_DUAL_JOBS_ON_GPU"
_CGROUP_MEMORY_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def choose_device(device: torch.device | str) -> torch.device:
    """Return the device of this name, with a GPU's index filled in. `auto` is a GPU if there is one."""
    name = str(device)
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return CPU
    kind, _, index = name.partition(":")
    if kind != "cuda" or (index and not index.isdecimal()):
        raise unknown("device", name, ("auto", "cpu", "cuda"))
    # SB3 would silently fall back to the CPU.
    if not torch.cuda.is_available():
        raise InputError("The device is cuda, but torch finds no GPU (or is a CPU build). Use the device cpu.")
    if not index:
        return torch.device("cuda", torch.cuda.current_device())
    if int(index) >= torch.cuda.device_count():
        raise InputError(f"There is no GPU {device}: torch finds {torch.cuda.device_count()}, numbered from 0.")
    return torch.device("cuda", int(index))


def stored_device_or_auto(stored: str) -> str:
    """Return the device that a run was trained on, or `auto` if that is a GPU which this machine lacks."""
    kind, _, index = stored.partition(":")
    if kind == "cuda" and index not in map(str, range(torch.cuda.device_count())):
        return "auto"
    return stored


def gpus_for(device: str) -> list[int]:
    """Return the indices of the GPUs that jobs on this device may be spread over."""
    chosen = choose_device(device)
    if chosen == CPU:
        return []
    if ":" in device:
        return [chosen.index]
    return list(range(torch.cuda.device_count()))


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device has bfloat16 in hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return has_cpu_feature("avx512bf16")


def has_cpu_feature(name: str) -> bool:
    """Whether the processor has the instructions with this name in LLVM."""
    # The import is here because it loads all of LLVM.
    from llvmlite.binding import get_host_cpu_features

    try:
        return get_host_cpu_features().get(name, False)
    except RuntimeError:
        # LLVM cannot list the features of every processor.
        return False


def busy_width(device: torch.device) -> int:
    """Return about how many environments keep the device busy. On a GPU, it is 512 for each multiprocessor."""
    if device.type == "cuda":
        return 512 * torch.cuda.get_device_properties(device).multi_processor_count
    return 4096


def usable_cores() -> int:
    """Return this job's share of the cores, or all that the process may use."""
    return int(os.environ.get(CORES_VARIABLE) or joblib.cpu_count())


def memory_of(device: torch.device) -> float:
    """Return, in bytes, this job's share of a GPU's memory, or the lesser of the machine's and its container's."""
    if device.type == "cuda":
        jobs = int(os.environ.get(GPU_JOBS_VARIABLE, 1))
        return torch.cuda.get_device_properties(device).total_memory / jobs
    limits = [float("inf")]
    with suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for file in _CGROUP_MEMORY_FILES:
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return min(limits)


def usable_memory(device: torch.device) -> float:
    """Return the bytes that are left once the libraries and the system have had their share."""
    return max(0.85 * memory_of(device) - 0.5e9, 0.25e9)


def check_memory(count: int, bytes_each: float, device: torch.device) -> None:
    """Refuse more environments than would fit in memory, before they are made."""
    needed = count * bytes_each
    usable = usable_memory(device)
    if needed <= usable:
        return
    owner = "GPU" if device.type == "cuda" else "machine"
    most = max(1, int(usable / bytes_each))
    raise InputError(
        f"{count:,} environments would need about {needed / 1e9:,.1f} GB, and the {owner} has "
        f"{memory_of(device) / 1e9:,.1f} GB. Use at most {most:,} (ppo.n_envs), or for training a shorter rollout "
        "(ppo.n_steps)."
    )


@contextmanager
def torch_threads(count: int | None) -> Iterator[None]:
    """Set the number of torch's threads for a while. None leaves it as it is."""
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
