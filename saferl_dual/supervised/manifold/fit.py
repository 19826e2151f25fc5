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
from saferl_dual.supervised.manifold.graph import FreeValues, Graph, neighbour_graph
from saferl_dual.supervised.requirements import Require
from saferl_dual.supervised.solution import Solution
from saferl_dual.supervised.trainer import quasi_newton, train

_MAX_POINTS = 50_000
# The least L leaves most values free. A little of the mean squared slope in the objective chooses the smoothest.
_MEAN_SLOPE_WEIGHT = 0.05
_DUAL_RATE = 100.0


@dataclass(frozen=True)
class Smoothed:
    """A smooth fit. `values` are f at the points, and `lipschitz` is its steepest slope along the `edges`, [E, 2].

    `edge_multipliers` are high on the edges that set that slope. `unreached` marks points with no path to a label.
    """

    values: np.ndarray
    lipschitz: float
    edges: np.ndarray
    edge_multipliers: np.ndarray
    unreached: np.ndarray
    solution: Solution


class _Function(nn.Module):
    """The model together with its Lipschitz constant `slope`, which is in units of an initial estimate."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.slope = nn.Parameter(next(model.parameters()).new_ones(()))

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
    """Find the least Lipschitz constant L with |f − y| ≤ `tolerance` on every label. y is NaN where a point has none.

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
    if bound is not None:
        check_amount("bound", bound)

    graph = neighbour_graph(X, labelled, neighbours, sharpness)
    edge_count = len(graph.lengths)
    label_range = float(np.ptp(y[labelled]))
    if label_range == 0:
        label_range = 1.0
    is_reached = np.isfinite(graph.distance_to_label)
    start = np.where(is_reached, y[graph.nearest_labelled], y[labelled].mean())
    slope_unit = _estimated_slope(graph, start, label_range)
    if model is None:
        edge_weights = 1 / (slope_unit * graph.lengths * edge_count**0.5)
        # A point with no path to a label is anchored too, or the least-squares fit would be singular.
        is_anchored = ~np.isnan(y) | ~is_reached
        label_weights = is_anchored.astype(float) / label_range / len(labelled) ** 0.5
        model = FreeValues(graph, start, edge_weights, label_weights)
    function = _Function(model)
    points = as_tensor(X, function.slope)
    labels = as_tensor(y, function.slope)
    unit_rises = as_tensor(slope_unit * graph.lengths, function.slope)
    first = as_tensor(graph.first, function.slope)
    second = as_tensor(graph.second, function.slope)

    def slopes(function: _Function) -> Tensor:
        values = function(points)
        return (values[first] - values[second]) / unit_rises

    def objective(function: _Function) -> Tensor:
        return function.slope.square() / 2 + _MEAN_SLOPE_WEIGHT * slopes(function).square().mean()

    def label_error(function: _Function, rows: Tensor) -> Tensor:
        return (function(points)[rows] - labels[rows]).abs()

    def excess_slope(function: _Function, edges: Tensor) -> Tensor:
        return slopes(function)[edges].abs() - function.slope

    def lipschitz(function: _Function) -> Tensor:
        return function.slope * slope_unit

    requirements = {
        "fit": Require(
            label_error,
            tolerance,
            data=[labelled],
            pointwise=True,
            rule=Augmented(_DUAL_RATE / label_range**2),
            tolerance=1e-3 * label_range,
            relax=relax,
        ),
        "slope": Require(
            excess_slope,
            0.0,
            data=[np.arange(edge_count)],
            pointwise=True,
            # The penalty is a mean over all edges, but only those of one path are tight, so its rate grows with them.
            rule=Augmented(max(_DUAL_RATE, edge_count / 2)),
            tolerance=0.01,
        ),
    }
    if bound is not None:
        requirements["lipschitz"] = Require(lipschitz, bound, rule=Augmented(_DUAL_RATE / slope_unit**2), relax=relax)
    optimizer = partial(quasi_newton, iterations=30)
    training = {"steps": 40, "batch_size": None, "optimizer": optimizer, "keep_best": False, **training}
    solution = train(function, objective, (), requirements, **training)
    with torch.no_grad():
        return Smoothed(
            values=function(points).cpu().numpy(),
            lipschitz=slope_unit * float(slopes(function).abs().max()),
            edges=np.c_[graph.first, graph.second],
            edge_multipliers=solution.duals["slope"].multiplier.cpu().numpy(),
            unreached=~is_reached,
            solution=solution,
        )


def _estimated_slope(graph: Graph, nearest_labels: np.ndarray, label_range: float) -> float:
    """Return the steepest slope between two labels, along paths that join each end of an edge to its label."""
    path_lengths = graph.distance_to_label[graph.first] + graph.lengths + graph.distance_to_label[graph.second]
    rises = np.abs(nearest_labels[graph.first] - nearest_labels[graph.second])
    steepest = float((rises / path_lengths).max())
    if steepest == 0:
        return label_range / graph.lengths.sum()
    return steepest
