"""Where released pickles look for this class."""

from saferl_dual.supervised.pde.sines import SineNetwork  # noqa: F401
