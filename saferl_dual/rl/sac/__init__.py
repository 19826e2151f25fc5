"""Lagrangian SAC, for simulators whose steps are dear."""
