"""The physics and tasks of Safety-Gymnasium's Point and Car."""
