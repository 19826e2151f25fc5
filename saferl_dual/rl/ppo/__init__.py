"""Lagrangian PPO."""
