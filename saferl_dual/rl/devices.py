"""Which device a job runs on, and what that device can do."""

import warnings

import torch

from saferl_dual.envs.native import missing_cuda_extra
from saferl_dual.errors import InputError, unknown


def choose_device(device: torch.device | str, native: bool = False) -> torch.device:
    """`auto` is a GPU where there is one. The `native` simulator goes there too, which takes the cuda extra."""
    if str(device) == "cpu" or (str(device) == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    kind, _, index = str(device).partition(":")
    if str(device) != "auto" and (kind != "cuda" or not (index or "0").isdecimal()):
        raise unknown("device", str(device), ("auto", "cpu", "cuda"))
    # SB3 would fall back to the CPU without a word.
    if not torch.cuda.is_available():
        raise InputError("The device is cuda, but torch finds no GPU (or is a CPU build). Use the device cpu.")
    if index and int(index) >= torch.cuda.device_count():
        raise InputError(f"There is no GPU {device}: torch finds {torch.cuda.device_count()}, numbered from 0.")
    if native and (advice := missing_cuda_extra()):
        if kind == "cuda":
            raise InputError(advice)
        warnings.warn(f"Using the CPU. {advice}", stacklevel=1)
        return torch.device("cpu")
    return torch.device("cuda", int(index) if index else torch.cuda.current_device())


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def busy_width(device: torch.device) -> int:
    """About how many worlds it takes to keep the device at work: on a GPU, 512 for each multiprocessor."""
    return 512 * torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 4096
