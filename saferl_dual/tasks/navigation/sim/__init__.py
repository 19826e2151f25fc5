"""A differential-drive robot with a lidar, on occupancy grids."""
