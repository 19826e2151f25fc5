"""Fill numba's cache with the kernels of the native engines and of PPO, by one short training on each task."""

import warnings

from saferl_dual.runs.loading import complete_config, engine_of
from saferl_dual.runs.models import build_model

TASKS = ("SafetyPointGoal1-v0", "navigation")
ENVS = 64

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for task in TASKS:
        config = complete_config({"task": task, "delta": 0.05, "device": "cpu"})
        with engine_of(config).open(ENVS, 0, config.policy.action_repeat) as envs:
            # SOAP's kernels are first called in the second update.
            build_model(config, envs).learn(2 * ENVS * config.ppo.n_steps)
