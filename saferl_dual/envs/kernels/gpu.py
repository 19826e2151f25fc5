"""What both simulators need on a GPU: numba's kernels, in torch's memory and on torch's stream."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

# numba-cuda 0.30 looks this name up as it loads, and numpy 2.5 has dropped it (NVIDIA/numba-cuda#907).
vars(np).setdefault("row_stack", np.vstack)

from numba import cuda  # noqa: E402

_THREADS = 64


def field_of(records: Tensor, layout: np.dtype, name: str, kind: torch.dtype) -> Tensor:
    """A view of one field of records that are held as rows of bytes."""
    assert layout.fields
    start = layout.fields[name][1] // kind.itemsize
    return records.view(kind)[:, slice(start, start + layout[name].shape[0]) if layout[name].shape else start]


def as_records(rows: Tensor, layout: np.dtype) -> Any:
    return cuda.as_cuda_array(rows.flatten(), sync=False).view(layout)


def to_gpu(array: np.ndarray, device: torch.device) -> Any:
    """A copy for kernels to read. torch owns it: numba frees memory at moments that would break a CUDA graph."""
    held = torch.tensor(array.view(np.uint8) if array.dtype.names else array, device=device)
    return as_records(held, array.dtype) if array.dtype.names else cuda.as_cuda_array(held, sync=False)


def to_host(tensor: Tensor) -> np.ndarray:
    return tensor.to("cpu", copy=True).numpy()


def launch(kernel: Any, device: torch.device, count: int, *arguments: Any) -> None:
    """With a thread for each of `count` worlds."""
    with torch.cuda.device(device), warnings.catch_warnings():
        # A validation is small on purpose.
        warnings.filterwarnings("ignore", ".*Grid size")
        stream = cuda.external_stream(torch.cuda.current_stream(device).cuda_stream)
        kernel[-(-count // _THREADS), _THREADS, stream](*arguments)


def try_kernel(device: torch.device) -> None:
    """Raises what any kernel would, where the driver, the compiler and the libraries do not fit together."""

    @cuda.jit
    def fill(values: np.ndarray) -> None:
        values[0] = 1

    with torch.cuda.device(device):
        launch(fill, device, 1, to_gpu(np.zeros(1), device))
    torch.cuda.synchronize(device)
