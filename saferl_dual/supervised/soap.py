"""Adam in the eigenvectors of each layer's gradient covariances: SOAP, of Vyas and others (2024)."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM, _MEMORY = 0.95, 0.99
_REFRESH_EVERY = 10
_WIDEST = 1024


class Soap(torch.optim.Optimizer):
    """Residuals of derivatives are so ill-conditioned that plain Adam stalls far from their solution."""

    def __init__(self, parameters: Iterable[Tensor], lr: float) -> None:
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weights in (each for each in group["params"] if each.grad is not None):
                gradient = weights.grad.reshape(len(weights) if weights.ndim else 1, -1)
                weights.sub_(_direction(self.state[weights], gradient).view_as(weights), alpha=group["lr"])


def _direction(state: dict[str, Any], gradient: Tensor) -> Tensor:
    if not state:
        sides = [gradient.new_zeros(size, size) for size in gradient.shape] if max(gradient.shape) <= _WIDEST else []
        state |= {"steps": 0, "mean": torch.zeros_like(gradient), "square": torch.zeros_like(gradient), "sides": sides}
    steps = state["steps"] = state["steps"] + 1
    mean = state["mean"].lerp_(gradient, 1 - _MOMENTUM)
    if state["sides"]:
        for side, rows in zip(state["sides"], (gradient, gradient.T), strict=True):
            side.addmm_(rows, rows.T, beta=_MEMORY, alpha=1 - _MEMORY)
        if steps % _REFRESH_EVERY == 1 and gradient.isfinite().all():
            state["bases"] = [torch.linalg.eigh(side.double())[1].to(side) for side in state["sides"]]
    if bases := state.get("bases"):
        gradient, mean = (bases[0].T @ each @ bases[1] for each in (gradient, mean))
    square = state["square"].lerp_(gradient.square(), 1 - _MEMORY)
    direction = (mean / (square.sqrt() + 1e-12)).clamp_(-5, 5) * ((1 - _MEMORY**steps) ** 0.5 / (1 - _MOMENTUM**steps))
    return bases[0] @ direction @ bases[1].T if bases else direction
