"""A whole task in one folder, as it would stand under saferl_dual/tasks."""
