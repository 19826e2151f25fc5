"""Classifiers under requirements on their rates, fairness among them, and the commands that train and apply them."""
