"""Where released pickles look for these classes."""

from saferl_dual.supervised.fairness.groups import Audit, GroupRate  # noqa: F401
