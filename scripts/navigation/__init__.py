"""Independent checks and baselines for the navigation task."""
