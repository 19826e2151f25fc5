"""The numba code that the native simulators share, on the CPU and on a GPU."""
