"""One interface to every kind of data that the trainer takes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset

from saferl_dual.errors import InputError
from saferl_dual.supervised.alignment import check_aligned
from saferl_dual.supervised.seeding import seeded_draw

Batch = tuple[Any, ...]
# Tensors or arrays with a row for each sample; a Dataset or DataLoader; or a function that draws a new batch.
Data = Sequence[Any] | Tensor | Iterable[Any] | Callable[[], Any]
_DEFAULT_LOADER_ROWS = 4096
_LEAST_EVALUATION_ROWS = 1024


class Minibatch(NamedTuple):
    """A batch to learn from. `indices` are its rows' positions, or None if it has all rows or they are unknown."""

    indices: Tensor | None
    batch: Batch


def _to_tensor(values: Any) -> Tensor:
    if isinstance(values, Tensor):
        return values
    return torch.tensor(np.asarray(values))


def as_tensor(values: Any, like: Tensor) -> Tensor:
    """Return a tensor on the device of `like`. Floating-point values also take its dtype."""
    tensor = _to_tensor(values)
    if tensor.is_floating_point():
        return tensor.to(like)
    return tensor.to(like.device)


def rows_of(batch: Batch) -> int:
    if batch and isinstance(batch[0], Tensor) and batch[0].ndim:
        return len(batch[0])
    return 1


def _parts_of(batch: Any) -> Sequence[Any]:
    if isinstance(batch, tuple | list):
        return batch
    return [batch]


def _checked_columns(name: str, parts: Sequence[Any]) -> tuple[Tensor, ...]:
    check_aligned(data=dict(enumerate(parts)))
    columns = tuple(_to_tensor(part) for part in parts)
    lengths = {len(column) if column.ndim else 0 for column in columns}
    if len(lengths) > 1 or 0 in lengths:
        raise InputError(f"The tensors of {name} need equally many rows, and at least one, not {sorted(lengths)}.")
    if any(column.is_floating_point() and not column.isfinite().all() for column in columns):
        raise InputError(f"A value in {name} is not finite. Fill it in, or drop its row.")
    return columns


class Batches:
    """A set of data, as minibatches for training and as a full pass for evaluation.

    `size` is the number of rows if the data is tensors, and otherwise None. A pointwise requirement needs it.

    :param like: a parameter of the model, whose device and dtype the batches take.
    :param draws: if the data is a function, how many of its batches make a full pass.
    """

    def __init__(self, name: str, data: Any, batch_size: int | None, like: Tensor, draws: int = 16) -> None:
        self._name = name
        self._batch_size = batch_size
        self._like = like
        self._draws = draws
        self._first_seed = int(torch.randint(2**62, ()))
        if isinstance(data, Dataset):
            can_shuffle = not isinstance(data, IterableDataset)
            data = DataLoader(data, batch_size or _DEFAULT_LOADER_ROWS, shuffle=can_shuffle)
        self._data = data
        self._is_in_memory = isinstance(data, Tensor | np.ndarray | tuple | list)
        self._columns: tuple[Tensor, ...] = ()
        if self._is_in_memory:
            self._columns = _checked_columns(name, _parts_of(data))
        elif isinstance(data, Iterator) or not (callable(data) or isinstance(data, Iterable)):
            raise InputError(
                f"{name} must be tensors, a Dataset, a DataLoader or a function, not {type(data).__name__}."
            )
        self.size = len(self._columns[0]) if self._columns else None
        self._minibatches = self._endless_minibatches()

    @property
    def is_function(self) -> bool:
        return callable(self._data)

    @property
    def has_no_rows(self) -> bool:
        """Whether the data is `()`, as for a function of the parameters alone."""
        return self._is_in_memory and not self._columns

    def next(self) -> Minibatch:
        return next(self._minibatches)

    def whole(self) -> Iterator[Batch]:
        """Return one pass over all the data. A function that uses torch's random numbers draws the same each time."""
        if self._is_in_memory:
            return self._slices()
        if self.is_function:
            return self._fixed_draws()
        return map(self._to_device, self._data)

    def _slices(self) -> Iterator[Batch]:
        rows = self.size or 1
        rows_at_once = rows
        if self._batch_size:
            rows_at_once = max(self._batch_size, _LEAST_EVALUATION_ROWS)
        for start in range(0, rows, rows_at_once):
            yield self._take(slice(start, start + rows_at_once))

    def _fixed_draws(self) -> Iterator[Batch]:
        """Draw from fixed seeds, so that the batches need not be stored."""
        for index in range(self._draws):
            with seeded_draw(self._first_seed + index):
                batch = self._data()
            yield self._to_device(batch)

    def _endless_minibatches(self) -> Iterator[Minibatch]:
        while True:
            is_empty = True
            for minibatch in self._epoch():
                is_empty = False
                yield minibatch
            if is_empty:
                raise InputError(f"{self._name} gives no batch.")

    def _epoch(self) -> Iterator[Minibatch]:
        if self.is_function:
            yield Minibatch(None, self._to_device(self._data()))
        elif self.size is None:
            for batch in self.whole():
                yield Minibatch(None, batch)
        elif self._batch_size and self._batch_size < self.size:
            # Equal parts, since a last batch of a few rows would move λ as far as a full one.
            parts = round(self.size / self._batch_size)
            for indices in torch.randperm(self.size).tensor_split(parts):
                yield Minibatch(indices, self._take(indices))
        else:
            yield Minibatch(None, self._take(slice(None)))

    def _take(self, rows: Tensor | slice) -> Batch:
        return tuple(as_tensor(column[rows], self._like) for column in self._columns)

    def _to_device(self, batch: Any) -> Batch:
        parts = []
        for part in _parts_of(batch):
            if isinstance(part, Tensor | np.ndarray):
                part = as_tensor(part, self._like)
            parts.append(part)
        return tuple(parts)
