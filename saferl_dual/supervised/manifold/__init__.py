"""Semi-supervised learning under a Lipschitz bound along the data."""
