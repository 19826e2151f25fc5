"""Copies between a GPU and the host. Each one waits until the GPU is idle, so these make one copy of many tensors."""

from collections.abc import Sequence

import torch
from torch import Tensor

_CPU = torch.device("cpu")


def moved(tensors: Sequence[Tensor], device: torch.device) -> list[Tensor]:
    """Return tensors of one device on another. They travel as float64, which holds every count and flag exactly."""
    if tensors[0].device == device:
        return list(tensors)
    packed = torch.cat([tensor.detach().flatten().double() for tensor in tensors]).to(device)
    parts = packed.split([tensor.numel() for tensor in tensors])
    return [part.to(tensor.dtype).view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]


def to_host(*tensors: Tensor) -> list[Tensor]:
    return moved(tensors, _CPU)


def filled_on(values: Tensor, device: torch.device) -> Tensor:
    """Return a short vector of the host on the device. Its numbers go as arguments of kernels, so nothing waits."""
    if device == _CPU:
        return values
    return torch.stack([torch.full((), value, dtype=values.dtype, device=device) for value in values.tolist()])
