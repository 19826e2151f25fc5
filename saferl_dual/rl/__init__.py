"""Constrained reinforcement learning: requirements, the Lagrange controller, networks and the learners.

Each learner is a folder, which the rest of the package reaches only through this list. The folder has a `builder.py`
whose `BUILDER` is a `rl.builder.Builder`. The config key `algorithm` names one of them.
"""

LEARNERS = ("ppo", "sac")
