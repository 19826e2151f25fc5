"""What the engines of the compiled simulators share."""

import warnings
from functools import cache
from importlib.util import find_spec

import numba
import torch

from saferl_dual.envs.engine import Engine
from saferl_dual.errors import InputError
from saferl_dual.hardware import CPU, choose_device


class CompiledEngine(Engine):
    """One of this package's own simulators, in numba."""

    name = "native"

    def choose_device(self, device: torch.device | str) -> torch.device:
        """The simulator goes to the GPU too, which takes the cuda extra."""
        chosen = choose_device(device)
        advice = gpu_fault(chosen)
        if not advice:
            return chosen
        if str(device) != "auto":
            raise InputError(advice)
        warnings.warn(f"Using the CPU. {advice}", stacklevel=1)
        return CPU


@cache
def gpu_fault(device: torch.device) -> str:
    """Why the compiled simulators cannot run on this device, or nothing if they can."""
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
    numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))


@cache
def share_threads() -> None:
    """Give numba as many threads as torch has. They share OpenMP, and numba's start would give torch every core."""
    threads = torch.get_num_threads()
    use_threads(threads)
    torch.set_num_threads(threads)
