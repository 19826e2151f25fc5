"""The tasks that this package knows."""
