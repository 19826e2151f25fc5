"""The defaults for training with little exploration noise, which `LagrangianPPO` and the recipes share."""

# The most KL divergence of an update, at the start of training.
MAX_KL = 0.02
# The noise's learning rate, as a multiple of the other weights'.
NOISE_RATE = 10.0
# Under 0.5% of half the action's range, it learns at their rate. Less noise would leave the mean no room to move.
TINY_LOG_STD = -5.3
# How many environments share a seed. Larger groups cancel more luck, but leave λ fewer independent episodes.
SEED_GROUP = 2
# They do so once the noise is under about a twelfth of half the action's range.
SMALL_LOG_STD = -2.5
