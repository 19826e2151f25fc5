"""The graph of nearest neighbours, and free values on its points."""

from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import factorized
from sklearn.neighbors import NearestNeighbors
from torch import Tensor, nn


class Graph(NamedTuple):
    """The edges, each once, from the points `first` to `second`; and each point's nearest label along them."""

    first: np.ndarray
    second: np.ndarray
    lengths: np.ndarray
    nearest_labelled: np.ndarray
    distance_to_label: np.ndarray


def neighbour_graph(X: np.ndarray, labelled: np.ndarray, neighbours: int, sharpness: float) -> Graph:
    graph = NearestNeighbors(n_neighbors=neighbours).fit(X).kneighbors_graph(mode="distance")
    # Two points at the same position get a short edge, but not one of length 0.
    mean_length = graph.data.mean()
    if mean_length == 0:
        mean_length = 1.0
    graph.data = graph.data.clip(1e-2 * mean_length)
    spacing = np.asarray(graph.mean(1)).ravel()
    stretch = sparse.diags((spacing / np.median(spacing)) ** (sharpness / 2))
    graph = stretch @ graph.maximum(graph.T) @ stretch
    distances, _, nearest = dijkstra(graph, directed=False, indices=labelled, return_predecessors=True, min_only=True)
    edges = sparse.triu(graph).tocoo()
    return Graph(edges.row.astype(int), edges.col.astype(int), edges.data, nearest.clip(0), distances)


class _Linear(torch.autograd.Function):
    """A linear map in NumPy, given with its transpose, as a differentiable torch function."""

    @staticmethod
    def forward(context: Any, vector: Tensor, apply: Any, transposed: Any) -> Tensor:
        context.transposed = transposed
        return torch.from_numpy(apply(vector.detach().numpy()))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        return torch.from_numpy(context.transposed(gradient.numpy())), None, None


class FreeValues(nn.Module):
    """A value at each point: the least-squares fit to free differences along the edges and free values at labels.

    This is a preconditioner. As plain parameters, the values would need the square of the graph's diameter in steps.
    """

    def __init__(self, graph: Graph, start: np.ndarray, edge_weights: np.ndarray, label_weights: np.ndarray) -> None:
        super().__init__()
        identity = sparse.identity(len(start), format="csr")
        differences = identity[graph.first] - identity[graph.second]
        design = sparse.vstack([sparse.diags(edge_weights) @ differences, sparse.diags(label_weights)])
        self._design = design.tocsr()
        self._start = torch.tensor(start)
        self._solve_normal_equations = factorized((design.T @ design).tocsc())
        self.free = nn.Parameter(torch.zeros(design.shape[0], dtype=torch.float64))

    def forward(self, _: Tensor) -> Tensor:
        return self._start + _Linear.apply(self.free, self._least_squares, self._least_squares_transposed)

    def _least_squares(self, free: np.ndarray) -> np.ndarray:
        return self._solve_normal_equations(self._design.T @ free)

    def _least_squares_transposed(self, gradient: np.ndarray) -> np.ndarray:
        return self._design @ self._solve_normal_equations(gradient)
