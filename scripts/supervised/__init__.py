"""The measurements behind results/supervised, one module for each subject."""
