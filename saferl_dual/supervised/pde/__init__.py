"""Differential equations, solved by a network under a bound on the residual."""
