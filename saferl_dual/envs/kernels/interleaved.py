"""Worlds' records on a GPU, stored so that neighbouring threads read neighbouring memory.

In an array of records, the threads of a warp would read thousands of bytes apart. Here the same word of every world
lies together. A thread copies its world into a record in local memory, which the hardware interleaves in the same way,
runs the simulator's own functions on that, and copies it back:

    local = cuda.local.array(DOUBLE_WORDS, np.int64)    # DOUBLE_WORDS = WORLD.itemsize // 8
    load_record(words, slots, i, local)
    step(local.view(WORLD)[0])
    store_record(words, slots, i, local)
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from saferl_dual.envs.kernels.gpu import cuda, to_gpu, to_host

_WORD = np.dtype(np.int32)


class InterleavedRecords:
    """`count` records of the dtype `layout`, whose fields are of 4 or 8 bytes.

    :param kept: for each field that one step hands to the next, how many of its first entries matter. The rest of a
        local record is scratch space, and holds garbage until a kernel writes it.
    """

    def __init__(self, layout: np.dtype, kept: Mapping[str, int], count: int, device: torch.device) -> None:
        assert layout.fields
        self._layout = layout
        self._rows: dict[str, slice] = {}
        slots: list[int] = []
        for name, entries in kept.items():
            first = layout.fields[name][1] // _WORD.itemsize
            size = entries * layout[name].base.itemsize // _WORD.itemsize
            self._rows[name] = slice(len(slots), len(slots) + size)
            slots += range(first, first + size)
        self._words = torch.zeros(len(slots), count, dtype=torch.int32, device=device)
        # numba adopts the CUDA context that torch has made current.
        with torch.cuda.device(device):
            # The first two arguments of `load_record` and `store_record`.
            self.arguments = (cuda.as_cuda_array(self._words, sync=False), to_gpu(np.array(slots), device))

    def floats(self, name: str) -> Tensor:
        """Return a view of a float32 field, [count, entries]."""
        return self._words[self._rows[name]].view(torch.float32).T

    def read(self) -> dict[str, np.ndarray]:
        """Return a copy of the kept entries of each field, as [count] or [count, entries]."""
        words = to_host(self._words)
        fields = {}
        for name, rows in self._rows.items():
            values = words[rows].T.copy().view(self._layout[name].base)
            fields[name] = values if self._layout[name].shape else values[:, 0]
        return fields

    def write(self, name: str, values: np.ndarray) -> None:
        """Set the first entries of a field in every record."""
        entries = np.array(values, self._layout[name].base, order="C").reshape(len(values), -1)
        words = torch.from_numpy(entries.view(_WORD)).T
        self._words[self._rows[name]][: len(words)].copy_(words)

    def records(self) -> np.ndarray:
        """Return a copy as an array of records, with zeros in their scratch space."""
        records = np.zeros(self._words.shape[1], self._layout)
        for name, values in self.read().items():
            if values.ndim == 1:
                records[name] = values
            else:
                records[name][:, : values.shape[1]] = values
        return records


@cuda.jit(device=True)
def load_record(words: np.ndarray, slots: np.ndarray, world: int, local: np.ndarray) -> None:
    local_words = local.view(np.int32)
    for row in range(len(slots)):
        local_words[slots[row]] = words[row, world]


@cuda.jit(device=True)
def store_record(words: np.ndarray, slots: np.ndarray, world: int, local: np.ndarray) -> None:
    local_words = local.view(np.int32)
    for row in range(len(slots)):
        words[row, world] = local_words[slots[row]]
