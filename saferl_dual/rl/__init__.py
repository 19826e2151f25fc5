"""Lagrangian PPO, its accounting, and the certificate."""
