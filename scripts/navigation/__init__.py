"""Judges and baselines for the navigation task."""
