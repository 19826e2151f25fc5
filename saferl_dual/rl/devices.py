"""Which device the networks run on."""

import torch

from saferl_dual.errors import InputError, unknown


def choose_device(device: torch.device | str) -> torch.device:
    """`auto` is the CPU: the simulators run there, and networks this small lose more to copying than a card saves."""
    if str(device) in ("auto", "cpu"):
        return torch.device("cpu")
    if str(device).partition(":")[0] != "cuda":
        raise unknown("device", str(device), ("auto", "cpu", "cuda"))
    # SB3 would fall back to the CPU without a word.
    if not torch.cuda.is_available():
        raise InputError("The device is cuda, but torch finds no CUDA card (or is a CPU build). Use the device cpu.")
    return torch.device(device)
