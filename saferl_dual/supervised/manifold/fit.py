"""The smoothest fit along the data: |fᵢ − fⱼ| ≤ L·dᵢⱼ between neighbours, labelled or not."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.utils import check_array
from torch import Tensor, nn

from saferl_dual.dual import Augmented
from saferl_dual.errors import InputError, check_amount, check_count
from saferl_dual.supervised.alignment import check_aligned
from saferl_dual.supervised.batches import as_tensor
from saferl_dual.supervised.manifold.graph import FreeValues, neighbour_graph
from saferl_dual.supervised.requirements import Require
from saferl_dual.supervised.solution import Solution
from saferl_dual.supervised.trainer import quasi_newton, train

_MAX_POINTS = 50_000
# The least L leaves most values free. A little of the mean squared slope chooses the calmest of them.
_CALM = 0.05
_RATE = 100.0


@dataclass(frozen=True)
class Smoothed:
    """`values` are f at the points, and `lipschitz` its steepest slope along the `edges`, [E, 2].

    `edge_multipliers` are high on the edges that set that slope. `unreached` marks points with no path to a label.
    """

    values: np.ndarray
    lipschitz: float
    edges: np.ndarray
    edge_multipliers: np.ndarray
    unreached: np.ndarray
    solution: Solution


class _Function(nn.Module):
    """The model, and the slope that it is allowed, in units of a first guess."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self.slope = model, nn.Parameter(next(model.parameters()).new_ones(()))

    def forward(self, X: Tensor) -> Tensor:
        return self.model(X).reshape(len(X))


def fit_smooth(
    X: Any,
    y: Any,
    *,
    model: nn.Module | None = None,
    neighbours: int = 8,
    sharpness: float = 0.0,
    tolerance: float = 0.05,
    bound: float | None = None,
    relax: float = 0.0,
    **training: Any,
) -> Smoothed:
    """The least L for which |f − y| ≤ `tolerance` on every label. y is NaN where a point has none.

    The requirements are "fit"; "slope", each edge's excess over L as a share; and with a `bound` on L, "lipschitz".

    :param model: from [points, dimensions] to one value each, which then also serves new points.
    :param sharpness: an edge counts as longer by this power of how sparse the points are around it. About 6 keeps a
        few stray points from bridging two clusters.
    :param relax: resilience, for the fit and the bound. The rest, such as `steps`, goes to `train`.
    """
    check_aligned(X=X, y=y)
    X = check_array(X, dtype=np.float64)
    y = np.asarray(y, float)
    labelled = np.flatnonzero(~np.isnan(y))
    if y.shape != (len(X),) or not len(labelled) or np.isinf(y).any():
        raise InputError(f"y needs a number or NaN for each of the {len(X)} points, and at least one number.")
    check_count("The number of points", len(X), _MAX_POINTS, least=2)
    check_count("neighbours", neighbours, min(100, len(X) - 1))
    check_amount("sharpness", sharpness)
    check_amount("tolerance", tolerance)
    check_amount("bound", bound or 0)

    graph = neighbour_graph(X, labelled, neighbours, sharpness)
    span = float(np.ptp(y[labelled])) or 1.0
    reached = np.isfinite(graph.away)
    start = np.where(reached, y[graph.nearest], y[labelled].mean())
    # The steepest slope between two labels, along paths that cross from one's territory into the other's.
    paths = graph.away[graph.first] + graph.lengths + graph.away[graph.second]
    unit = float((np.abs(start[graph.first] - start[graph.second]) / paths).max()) or span / graph.lengths.sum()
    if model is None:
        held = np.where(reached, ~np.isnan(y), 1.0) / span / len(labelled) ** 0.5
        model = FreeValues(graph, start, 1 / (unit * graph.lengths * len(paths) ** 0.5), held)
    function = _Function(model)
    points, labels, rises, first, second = (
        as_tensor(each, function.slope) for each in (X, y, unit * graph.lengths, *graph[:2])
    )

    def slopes(function: _Function) -> Tensor:
        values = function(points)
        return (values[first] - values[second]) / rises

    def objective(function: _Function) -> Tensor:
        return function.slope.square() / 2 + _CALM * slopes(function).square().mean()

    def misfit(function: _Function, rows: Tensor) -> Tensor:
        return (function(points)[rows] - labels[rows]).abs()

    def excess(function: _Function, edges: Tensor) -> Tensor:
        return slopes(function)[edges].abs() - function.slope

    # The penalty is a mean over the edges, of which only a path's worth are tight.
    every = partial(Require, pointwise=True)
    requirements = {
        "fit": every(
            misfit, tolerance, data=[labelled], rule=Augmented(_RATE / span**2), tolerance=1e-3 * span, relax=relax
        ),
        "slope": every(
            excess, 0.0, data=[np.arange(len(paths))], rule=Augmented(max(_RATE, len(paths) / 2)), tolerance=0.01
        ),
    }
    if bound is not None:
        requirements["lipschitz"] = Require(
            lambda function: function.slope * unit, bound, rule=Augmented(_RATE / unit**2), relax=relax
        )
    usual: dict[str, Any] = {
        "steps": 40,
        "batch_size": None,
        "optimizer": partial(quasi_newton, iterations=30),
        "keep_best": False,
    }
    solution = train(function, objective, (), requirements, **usual | training)
    with torch.no_grad():
        values = function(points).cpu().numpy()
        steepest = unit * float(slopes(function).abs().max())
    return Smoothed(
        values, steepest, np.c_[graph[:2]], solution.duals["slope"].multiplier.cpu().numpy(), ~reached, solution
    )
