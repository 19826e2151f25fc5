"""What the problems are made of."""
