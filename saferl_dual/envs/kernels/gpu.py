"""Runs numba's CUDA kernels on torch's memory and on torch's stream."""

import math
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

# numba-cuda 0.30 looks this name up as it loads, and numpy 2.5 has dropped it (NVIDIA/numba-cuda#907).
vars(np).setdefault("row_stack", np.vstack)

from numba import cuda  # noqa: E402

_THREADS_PER_BLOCK = 64


def field_of(records: Tensor, layout: np.dtype, name: str, kind: torch.dtype) -> Tensor:
    """Return a view of one field of `records`, a tensor of bytes with one record of dtype `layout` in each row."""
    assert layout.fields
    byte_offset = layout.fields[name][1]
    start = byte_offset // kind.itemsize
    columns = records.view(kind)
    shape = layout[name].shape
    if shape:
        return columns[:, start : start + shape[0]]
    return columns[:, start]


def as_records(rows: Tensor, layout: np.dtype) -> Any:
    """Return a tensor of bytes as a numba device array of dtype `layout`, without a copy."""
    return cuda.as_cuda_array(rows.flatten(), sync=False).view(layout)


def to_gpu(array: np.ndarray, device: torch.device) -> Any:
    """Return a copy on the GPU, for kernels to read.

    torch owns the memory, because numba frees its own at moments that would break a CUDA graph.
    """
    if array.dtype.names:
        return as_records(torch.tensor(array.view(np.uint8), device=device), array.dtype)
    return cuda.as_cuda_array(torch.tensor(array, device=device), sync=False)


def to_host(tensor: Tensor) -> np.ndarray:
    return tensor.to("cpu", copy=True).numpy()


def launch(kernel: Any, device: torch.device, count: int, *arguments: Any) -> None:
    """Launch a kernel on torch's current stream, with one thread for each of `count` worlds."""
    blocks = math.ceil(count / _THREADS_PER_BLOCK)
    with torch.cuda.device(device), warnings.catch_warnings():
        # numba warns of a grid that cannot fill the GPU, but a validation has few worlds on purpose.
        warnings.filterwarnings("ignore", ".*Grid size")
        stream = cuda.external_stream(torch.cuda.current_stream(device).cuda_stream)
        kernel[blocks, _THREADS_PER_BLOCK, stream](*arguments)


def try_kernel(device: torch.device) -> None:
    """Run a trivial kernel, which raises if the driver, the compiler and the libraries are incompatible."""

    @cuda.jit
    def fill(values: np.ndarray) -> None:
        values[0] = 1

    with torch.cuda.device(device):
        launch(fill, device, 1, to_gpu(np.zeros(1), device))
    torch.cuda.synchronize(device)
