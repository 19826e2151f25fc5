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
    """Each edge once; and for each point, the nearest labelled one along the edges and how far off that is."""

    first: np.ndarray
    second: np.ndarray
    lengths: np.ndarray
    nearest: np.ndarray
    away: np.ndarray


def neighbour_graph(X: np.ndarray, labelled: np.ndarray, neighbours: int, sharpness: float) -> Graph:
    graph = NearestNeighbors(n_neighbors=neighbours).fit(X).kneighbors_graph(mode="distance")
    # Two points at one place are tied closely, but not infinitely so.
    graph.data = graph.data.clip(1e-2 * (graph.data.mean() or 1.0))
    spacing = np.asarray(graph.mean(1)).ravel()
    stretch = sparse.diags((spacing / np.median(spacing)) ** (sharpness / 2))
    graph = stretch @ graph.maximum(graph.T) @ stretch
    away, _, nearest = dijkstra(graph, False, labelled, True, min_only=True)
    edges = sparse.triu(graph).tocoo()
    return Graph(edges.row.astype(int), edges.col.astype(int), edges.data, nearest.clip(0), away)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, vector: Tensor, apply: Any, transposed: Any) -> Tensor:
        context.transposed = transposed
        return torch.from_numpy(apply(vector.detach().numpy()))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        return torch.from_numpy(context.transposed(gradient.numpy())), None, None


class FreeValues(nn.Module):
    """A value at each point: the least-squares fit to free differences along the edges and free values at labels.

    Moved one by one, the values would take as many steps as the square of the graph's width to settle.
    """

    def __init__(self, graph: Graph, start: np.ndarray, edge_weights: np.ndarray, label_weights: np.ndarray) -> None:
        super().__init__()
        points = sparse.identity(len(start), format="csr")
        rows = sparse.vstack(
            [sparse.diags(edge_weights) @ (points[graph.first] - points[graph.second]), sparse.diags(label_weights)]
        )
        self._rows, self._start = rows.tocsr(), torch.tensor(start)
        self._solve = factorized((rows.T @ rows).tocsc())
        self.free = nn.Parameter(torch.zeros(rows.shape[0], dtype=torch.float64))

    def forward(self, _: Tensor) -> Tensor:
        return self._start + _Linear.apply(
            self.free, lambda z: self._solve(self._rows.T @ z), lambda g: self._rows @ self._solve(g)
        )
