"""Run folders, checkpoints and CSV files."""
