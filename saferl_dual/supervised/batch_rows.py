"""The rows of a set of batches as matrices and hashes, for finding rows that were reused or repeated."""

from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from saferl_dual.supervised.batches import Batch, Batches
from saferl_dual.supervised.repeats import fingerprints

# Of a function that draws batches, only this many are searched.
_MAX_DRAWS = 16


def row_matrices(batches: Batches) -> Iterator[np.ndarray]:
    """Yield each batch's tensors side by side, as [rows, entries]."""
    all_batches = batches.whole()
    if batches.is_function:
        all_batches = islice(all_batches, _MAX_DRAWS)
    for batch in all_batches:
        tensors = _tensors_with_rows(batch)
        columns = [_as_columns(tensor) for tensor in tensors if len(tensor) == len(tensors[0])]
        if columns:
            yield torch.cat(columns, 1).numpy()


def row_fingerprints(batches: Batches) -> np.ndarray:
    """Return a hash of each row of the data."""
    none = np.zeros(0, np.uint64)
    return np.concatenate([none, *map(fingerprints, row_matrices(batches))])


def _tensors_with_rows(batch: Batch) -> list[Tensor]:
    parts: list[object] = []
    for part in batch:
        if isinstance(part, Mapping):
            parts.extend(part.values())
        else:
            parts.append(part)
    return [part for part in parts if isinstance(part, Tensor) and part.ndim and part.numel()]


def _as_columns(tensor: Tensor) -> Tensor:
    tensor = tensor.detach().cpu().to_dense()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    return tensor.reshape(len(tensor), -1).float()
