"""Supervised learning under requirements, on the same dual core and statistics as reinforcement learning."""

from saferl_dual.supervised.fairness.classifier import FairClassifier
from saferl_dual.supervised.invariance import train_invariant, worst_transformed
from saferl_dual.supervised.kernels.machine import KernelMachine, soft_path
from saferl_dual.supervised.manifold.fit import fit_smooth
from saferl_dual.supervised.pde.sines import SineNetwork
from saferl_dual.supervised.pde.solver import Condition, gradient, solve_pde, worst_residual
from saferl_dual.supervised.requirements import Require
from saferl_dual.supervised.robustness import attack, train_robust
from saferl_dual.supervised.solution import Solution
from saferl_dual.supervised.sparse import SparseFunctionalClassifier
from saferl_dual.supervised.trainer import quasi_newton, train
from saferl_dual.supervised.wireless import allocate_power, constant_powers, rates_of, rayleigh

__all__ = [
    "Condition",
    "FairClassifier",
    "KernelMachine",
    "Require",
    "SineNetwork",
    "Solution",
    "SparseFunctionalClassifier",
    "allocate_power",
    "attack",
    "constant_powers",
    "fit_smooth",
    "gradient",
    "quasi_newton",
    "rates_of",
    "rayleigh",
    "soft_path",
    "solve_pde",
    "train",
    "train_invariant",
    "train_robust",
    "worst_residual",
    "worst_transformed",
]
