"""Estimates how long a run on a Safety-Gymnasium task will take."""

from time import perf_counter

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv

from saferl_dual.envs.engine import Engine
from saferl_dual.evaluation.selection import VALIDATIONS
from saferl_dual.hardware import usable_cores
from saferl_dual.runs.config import Config
from saferl_dual.tasks.safety_gym.ids import SAFETY_IDS, horizon

_TIMED_DECISIONS = 10
# With the recipes, a step with learning takes about this many times as long as a step with a random action.
_NATIVE_LEARNING_FACTOR = 3.0
_MUJOCO_LEARNING_FACTOR = 1.5
# A step of the Point or the Car on MuJoCo, on one core. A native run has no MuJoCo environment to time.
_MUJOCO_STEP_SECONDS = 3e-4
# The share of its most episodes that a sequential test uses at the default target, and that a validation uses.
_SEQUENTIAL_CERTIFICATE_SHARE = 0.25
_SEQUENTIAL_VALIDATION_SHARE = 0.02


def forecast_seconds(config: Config, engine: Engine, envs: VecEnv, steps_done: int) -> float | None:
    """Return the seconds left for training, fine-tuning, validation and the certificate, or None if that is unknown.

    It assumes episodes of full length, and it steps the environments to time them.
    """
    is_native = engine.traits.is_fast
    if config.task not in SAFETY_IDS or (is_native and config.device != "cpu"):
        return None
    step_seconds = _decision_seconds(envs) / config.policy.action_repeat
    if is_native:
        learning_factor = _NATIVE_LEARNING_FACTOR
        mujoco_step_seconds = _MUJOCO_STEP_SECONDS / usable_cores()
    else:
        learning_factor = _MUJOCO_LEARNING_FACTOR
        mujoco_step_seconds = step_seconds

    seconds = learning_factor * step_seconds * (config.steps - steps_done)
    fine_tuning = config.fine_tuning()
    if fine_tuning:
        seconds += _MUJOCO_LEARNING_FACTOR * mujoco_step_seconds * fine_tuning.config.steps

    certificate = config.certificate
    validation_episodes: float = VALIDATIONS * (certificate.validation_episodes or 0)
    if certificate.sequential_validation or is_native:
        validation_episodes *= _SEQUENTIAL_VALIDATION_SHARE
    seconds += validation_episodes * horizon(config.task) * step_seconds

    certificate_episodes: float = certificate.episodes or 0
    if certificate.sequential:
        certificate_episodes *= _SEQUENTIAL_CERTIFICATE_SHARE
    certificate_step_seconds = step_seconds if certificate.engine == engine.name else mujoco_step_seconds
    return seconds + certificate_episodes * horizon(config.task) * certificate_step_seconds


def _decision_seconds(envs: VecEnv) -> float:
    """Return the time of one call of `step`, divided by the number of environments."""
    space = envs.action_space
    assert isinstance(space, spaces.Box)
    rng = np.random.default_rng(0)
    actions = rng.uniform(space.low, space.high, (envs.num_envs, *space.shape)).astype(np.float32)
    envs.reset()
    # The first step may compile a kernel, so it is not timed.
    envs.step(actions)
    start = perf_counter()
    for _ in range(_TIMED_DECISIONS):
        envs.step(actions)
    return (perf_counter() - start) / (_TIMED_DECISIONS * envs.num_envs)
