"""Kernel machines under pointwise constraints."""

from saferl_dual.migrations import moved_names

__getattr__ = moved_names(__name__)
