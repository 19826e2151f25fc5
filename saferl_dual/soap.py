"""Adam in the eigenvectors of each layer's gradient covariances: SOAP, of Vyas and others (2024)."""

from collections.abc import Iterable, Iterator, Sequence
from inspect import unwrap
from typing import Any

import torch
from torch import Tensor

_REFRESH_EVERY = 10
_WIDEST = 1024


class Soap(torch.optim.Optimizer):
    """For small networks, where Adam needs far more steps, or stalls as it does on residuals of derivatives.

    :param limit: on each entry of a step in the eigenvectors, in units of `lr`.
    :param joins_biases: whether a matrix and the vector that follows it are taken as one layer.
    """

    # Without torch's wrappers, whose first call imports its compiler, for over a second.
    add_param_group = unwrap(torch.optim.Optimizer.add_param_group)
    state_dict = unwrap(torch.optim.Optimizer.state_dict)

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.95, 0.99),
        eps: float = 1e-12,
        limit: float = 5.0,
        joins_biases: bool = False,
    ) -> None:
        super().__init__(parameters, {"lr": lr, "betas": betas, "eps": eps, "limit": limit})
        self.joins_biases = joins_biases

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for layer in self._layers([each for each in group["params"] if each.grad is not None]):
                columns = [each.grad.reshape(len(each) if each.ndim else 1, -1) for each in layer]
                direction, size = _direction(self.state[layer[0]], torch.cat(columns, 1), group)
                for each, part in zip(layer, direction.split([part.shape[1] for part in columns], 1), strict=True):
                    each.sub_(part.reshape(each.shape), alpha=size)

    def _layers(self, parameters: list[Any]) -> Iterator[Sequence[Any]]:
        while parameters:
            first, *rest = parameters
            has_bias = self.joins_biases and first.ndim == 2 and rest and rest[0].shape == first.shape[:1]
            yield parameters[: (count := 2 if has_bias else 1)]
            parameters = parameters[count:]


def _direction(state: dict[str, Any], gradient: Tensor, group: dict[str, Any]) -> tuple[Tensor, float]:
    """With the size of the step. `left` and `right` are the covariances of the gradient's rows and of its columns."""
    (momentum, memory), limit = group["betas"], group["limit"]
    if not state:
        state |= {"steps": 0, "mean": torch.zeros_like(gradient), "square": torch.zeros_like(gradient)}
        for side, size in zip(
            ("left", "right"), gradient.shape if max(gradient.shape) <= _WIDEST else (), strict=False
        ):
            state[side] = gradient.new_zeros(size, size)
    steps = state["steps"] = state["steps"] + 1
    mean = state["mean"].lerp_(gradient, 1 - momentum)
    if "left" in state:
        state["left"].addmm_(gradient, gradient.T, beta=memory, alpha=1 - memory)
        state["right"].addmm_(gradient.T, gradient, beta=memory, alpha=1 - memory)
        if steps % _REFRESH_EVERY == 1 and gradient.isfinite().all():
            # On the host, which is quicker than a GPU with matrices so small.
            for side in ("left", "right"):
                basis = torch.linalg.eigh(state[side].cpu().double())[1]
                state[f"{side}_basis"] = basis.to(gradient.device, gradient.dtype).contiguous()
    if is_rotated := "left_basis" in state:
        left, right = state["left_basis"], state["right_basis"]
        gradient, mean = left.T @ gradient @ right, left.T @ mean @ right
    square = state["square"].lerp_(gradient.square(), 1 - memory)
    direction = (mean / square.sqrt().add_(group["eps"])).clamp_(-limit, limit)
    size = group["lr"] * (1 - memory**steps) ** 0.5 / (1 - momentum**steps)
    return left @ direction @ right.T if is_rotated else direction, size
