"""Lagrangian SAC, for slow simulators."""
