"""The general defaults, on environments that others wrote."""
