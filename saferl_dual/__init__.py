"""State a requirement, let the Lagrangian dual find its weight, and certify the result on fresh data."""

import sys

import lazy_loader

from saferl_dual.migrations import RemovedModules

__version__ = "0.2.0"

# The names in __init__.pyi load on first use, so that `--help`, the dual core and workers don't pay for SB3 and numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

sys.meta_path.append(RemovedModules())
