"""Supervised learning under requirements, on the same dual core and statistics as reinforcement learning."""

import lazy_loader

# The names are in __init__.pyi. Each loads on first use, so that the trainer does not wait for scikit-learn.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
