"""How the simulators' per-world functions are compiled with numba.

These functions allocate nothing, raise nothing and use no global random generator, so a CUDA kernel can call them too.
"""

import inspect
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from typing import Any

from numba import njit

# One element of a structured numpy array, such as the state of one world. numba passes it by pointer.
Record = Any
# np.float32 or np.float64, as the argument of a function that can compute in either. In float32 it must wrap every
# constant, as in real(1), since numba promotes a float32 with any Python number to float64.
Real = Any

# numba does not document these options, so pyproject.toml bounds its version, and tests/envs/test_jit.py checks them.
_PRIVATE_OPTIONS = {
    # No reference counting: every thread would update the same count for each row that it takes from an array.
    "_nrt": False,
    # Only kernels call these functions, so wrappers for Python and C would only add to the compile time.
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
_OPTIONS = {
    "error_model": "numpy",
    # No value is ever NaN, and saying so makes min and max one instruction each.
    "fastmath": {"contract", "nsz", "nnan"},
    **_PRIVATE_OPTIONS,
}

# The decorator for a function that is inlined into its callers, on the CPU and on a GPU.
portable = njit(forceinline=True, **_OPTIONS)
# The same without forced inlining, for large or rarely called functions, whose copies would slow the compiler down.
outlined = njit(**_OPTIONS)


@portable
def clip(value: float, limit: float) -> float:
    """Return the value clipped to [−limit, limit]."""
    return min(max(value, -limit), limit)


def cached_kernels(define: Callable[[str, bool], Any]) -> Any:
    """Return the kernels that `define(source_digest, cache)` makes, cached on disk where that is possible.

    numba's cache watches only a kernel's own file, but its key includes the values that the kernel closes over.
    `source_digest` is a hash of the sources in this folder and in `define`'s, so a kernel that mentions it is compiled
    again whenever the physics changes.
    """
    digest = sha256()
    for folder in (Path(__file__).parent, Path(inspect.getfile(define)).parent):
        for path in sorted(folder.glob("*.py")):
            digest.update(path.read_bytes())
    try:
        return define(digest.hexdigest(), True)
    except RuntimeError:
        # Neither the installation nor the user's cache folder is writable, so every process compiles again.
        return define(digest.hexdigest(), False)
