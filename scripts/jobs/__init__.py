"""The jobs of scripts/make_results.py. Each module yields names, with functions that return JSON results."""
