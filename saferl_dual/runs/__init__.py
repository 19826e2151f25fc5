"""Configs, the run folder, and the jobs that the commands run."""
