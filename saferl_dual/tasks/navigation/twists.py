"""Velocities and frames, in torch, for the parts of the graph."""

import torch
from torch import Tensor


def twist_of(velocity: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return vx, vy and ω of commands or velocities, each with a last axis of 1."""
    forward = velocity[..., :1]
    turn = velocity[..., -1:]
    if velocity.shape[-1] == 2:
        return forward, torch.zeros_like(forward), turn
    return forward, velocity[..., 1:2], turn


def turned(x: Tensor, y: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    """Return vectors along the axes of a frame that has turned by this angle."""
    cos = angle.cos()
    sin = angle.sin()
    return cos * x + sin * y, cos * y - sin * x
