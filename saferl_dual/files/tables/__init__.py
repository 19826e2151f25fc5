"""Users' CSV files: their cells, what those mean, and the features made of them."""
