"""The simulator of a wheeled robot with a lidar, on occupancy grids: numba kernels for the CPU and for CUDA."""
