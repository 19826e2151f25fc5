"""Users' CSV files: their cells, and what those mean."""
