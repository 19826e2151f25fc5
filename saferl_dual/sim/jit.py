"""How the per-world functions are compiled.

They allocate nothing, raise nothing and use no global generator, so a CUDA kernel can call them as well.
"""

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
