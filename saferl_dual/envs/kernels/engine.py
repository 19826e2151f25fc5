"""The base class of the native engines: their choice of device, and their CPU threads."""

import math
import warnings
from functools import cache
from importlib.util import find_spec

import numba
import torch

from saferl_dual.envs.engine import Engine
from saferl_dual.errors import InputError
from saferl_dual.hardware import CPU, choose_device

# A CPU has trained for so many steps by the time that CUDA has started and loaded the kernels.
_LEAST_GPU_STEPS = 5_000_000
# With fewer environments, a step takes a CPU less time than a GPU needs to launch its kernels.
_LEAST_GPU_ENVS = 256


class CompiledEngine(Engine):
    """An engine whose simulator is this package's own, compiled with numba."""

    name = "native"

    def choose_device(self, device: torch.device | str, steps: float = math.inf) -> torch.device:
        """Return the device for both the networks and the simulator. On a GPU, the simulator needs the cuda extra."""
        is_narrow = self.instance is not None and self.instance.num_envs < _LEAST_GPU_ENVS
        if str(device) == "auto" and (is_narrow or steps < _LEAST_GPU_STEPS):
            return CPU
        chosen = choose_device(device)
        fault = gpu_fault(chosen)
        if not fault:
            return chosen
        if str(device) != "auto":
            raise InputError(fault)
        warnings.warn(f"Using the CPU. {fault}", stacklevel=1)
        return CPU


@cache
def gpu_fault(device: torch.device) -> str:
    """Return why the native simulators cannot run on this device and how to fix that, or "" if they can."""
    if device.type == "cpu":
        return ""
    cuda_version = (torch.version.cuda or "13").partition(".")[0]
    install = f'  pip install "numba-cuda[cu{cuda_version}]"'
    if not find_spec("numba_cuda"):
        return f"The native simulator needs the cuda extra to run on the GPU:\n{install}"
    try:
        from saferl_dual.envs.kernels.gpu import try_kernel

        try_kernel(device)
    except Exception as error:
        return f"numba-cuda cannot run a kernel on {device} ({error!r}). Get the build that suits torch:\n{install} -U"
    return ""


def use_threads(count: int) -> None:
    """Run the kernels on `count` threads, or on as many as numba has if that is fewer."""
    numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))


@cache
def share_threads() -> None:
    """Give numba as many threads as torch has.

    The two share OpenMP, and starting numba's threads would give torch every core, so torch's count is set again.
    """
    threads = torch.get_num_threads()
    use_threads(threads)
    torch.set_num_threads(threads)
