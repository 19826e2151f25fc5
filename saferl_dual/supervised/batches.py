"""The kinds of data that the trainer takes, as one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset

from saferl_dual.errors import InputError

Batch = tuple[Any, ...]
# Tensors or arrays with a row for each sample; a Dataset or DataLoader; or a function that draws a new batch.
Data = Sequence[Any] | Tensor | Iterable[Any] | Callable[[], Any]
_ROWS_AT_ONCE = 4096


def as_tensor(values: Any, like: Tensor) -> Tensor:
    """On the model's device, and if it is of floats, in the model's precision."""
    tensor = values if isinstance(values, Tensor) else torch.tensor(np.asarray(values))
    return tensor.to(like) if tensor.is_floating_point() else tensor.to(like.device)


def rows_of(batch: Batch) -> int:
    return len(batch[0]) if batch and isinstance(batch[0], Tensor) and batch[0].ndim else 1


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed torch's generators on the CPU and, if CUDA is in use, on the GPUs. Afterwards they go on as before."""
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with torch.random.fork_rng(gpus, device_type="cuda"):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed_all(seed)
        yield


class Batches:
    """`size` is the number of rows if they can be told apart, which a pointwise requirement needs."""

    def __init__(self, name: str, data: Any, batch_size: int | None, like: Tensor, draws: int = 16) -> None:
        self._draws, self._first_seed = draws, int(torch.randint(2**62, ()))
        self._name, self._batch_size, self._like, self.size = name, batch_size, like, None
        self._columns: tuple[Tensor, ...] = ()
        if isinstance(data, Dataset):
            data = DataLoader(data, batch_size or _ROWS_AT_ONCE, shuffle=not isinstance(data, IterableDataset))
        self._data = data
        if isinstance(data, Tensor | np.ndarray | tuple | list):
            columns = data if isinstance(data, tuple | list) else [data]
            self._columns = tuple(
                each if isinstance(each, Tensor) else torch.tensor(np.asarray(each)) for each in columns
            )
            lengths = {len(each) if each.ndim else 0 for each in self._columns}
            if len(lengths) > 1 or 0 in lengths:
                raise InputError(
                    f"The tensors of {name} need equally many rows, and at least one, not {sorted(lengths)}."
                )
            if any(each.is_floating_point() and not each.isfinite().all() for each in self._columns):
                raise InputError(f"A value in {name} is not finite. Fill it in, or drop its row.")
            self.size = lengths.pop() if lengths else None
        elif isinstance(data, Iterator) or not (callable(data) or isinstance(data, Iterable)):
            raise InputError(
                f"{name} must be tensors, a Dataset, a DataLoader or a function, not {type(data).__name__}."
            )
        self._endless = self._forever()

    def next(self) -> tuple[Tensor | None, Batch]:
        """A batch to learn from, and its rows' numbers unless it is all of them."""
        return next(self._endless)

    def whole(self) -> Iterator[Batch]:
        """All the data, to measure on. A function that uses torch's random numbers draws the same each time."""
        if isinstance(self._data, Tensor | np.ndarray | tuple | list):
            size = max(self._batch_size, _ROWS_AT_ONCE // 4) if self._batch_size else self.size or 1
            return (self._take(slice(start, start + size)) for start in range(0, self.size or 1, size))
        return self._drawn() if callable(self._data) else map(self._placed, self._data)

    def _drawn(self) -> Iterator[Batch]:
        """From fixed seeds, so that they need not be kept."""
        for index in range(self._draws):
            with _seeded(self._first_seed + index):
                batch = self._data()
            yield self._placed(batch)

    def _forever(self) -> Iterator[tuple[Tensor | None, Batch]]:
        while callable(self._data):
            yield None, self._placed(self._data())
        while self.size and self._batch_size and self._batch_size < self.size:
            # In equal parts, since a last batch of a few rows would move λ as far as a full one.
            for rows in torch.randperm(self.size).tensor_split(round(self.size / self._batch_size)):
                yield rows, self._take(rows)
        while True:
            batch = None
            for batch in self.whole() if self.size is None else [self._take(slice(None))]:
                yield None, batch
            if batch is None:
                raise InputError(f"{self._name} gives no batch.")

    def _take(self, rows: Tensor | slice) -> Batch:
        return tuple(as_tensor(column[rows], self._like) for column in self._columns)

    def _placed(self, batch: Any) -> Batch:
        parts = batch if isinstance(batch, tuple | list) else [batch]
        return tuple(as_tensor(each, self._like) if isinstance(each, Tensor | np.ndarray) else each for each in parts)
