"""How the per-world functions are compiled.

They allocate nothing, raise nothing and use no global generator, so a CUDA kernel can call them as well.
"""

from typing import Any

from numba import njit

# One element of an array of `tasks.TASK`, `world.WORLD` or `world.OUTCOME`; numba passes it by pointer.
Record = Any

portable = njit(error_model="numpy", fastmath={"contract", "nsz"}, forceinline=True)
