"""Kernel machines under pointwise constraints. Released pickles look for the estimator here."""

from saferl_dual.supervised.kernels.machine import KernelMachine as KernelMachine
