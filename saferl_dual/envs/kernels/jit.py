"""How the per-world functions are compiled.

They allocate nothing, raise nothing and use no global generator, so a CUDA kernel can call them as well.
"""

import inspect
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from typing import Any

from numba import njit

# One element of an array of `records.TASK`, `WORLD` or `OUTCOME`; numba passes it by pointer.
Record = Any

_OPTIONS = {
    "error_model": "numpy",
    # Nothing here is NaN, which makes min and max one instruction each.
    "fastmath": {"contract", "nsz", "nnan"},
    # No reference counts: every thread would update the same one for each row that it takes from an array.
    "_nrt": False,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
portable = njit(forceinline=True, **_OPTIONS)
# For large functions off the usual path, whose copies would slow the compiler down.
outlined = njit(**_OPTIONS)


@portable
def clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


def cached_kernels(define: Callable[[str, bool], Any]) -> Any:
    """`define` takes a digest of its own folder and this one, and whether to cache on disk.

    Numba's cache watches only a kernel's own file, but it also keys on closed-over values. A kernel that names the
    digest therefore never runs stale physics.
    """
    folders = [Path(__file__).parent, Path(inspect.getfile(define)).parent]
    sources = [path.read_bytes() for folder in folders for path in sorted(folder.glob("*.py"))]
    digest = sha256(b"".join(sources)).hexdigest()
    try:
        return define(digest, True)
    except RuntimeError:
        # Neither the install nor the user's cache folder can be written, so every process compiles anew.
        return define(digest, False)
