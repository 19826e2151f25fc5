"""Roughly how long a run on one of the suite's tasks will take."""

from time import perf_counter

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from saferl_dual.envs.engine import Engine
from saferl_dual.evaluation.selection import VALIDATIONS
from saferl_dual.hardware import usable_cores
from saferl_dual.runs.config import Config
from saferl_dual.tasks.safety_gym.ids import SAFETY_IDS, horizon

_PROBE_DECISIONS = 10
# With the recipes, a step with learning takes about this many times as long as a random one: natively, and on MuJoCo.
_NATIVE_SHARE, _MUJOCO_SHARE = 3.0, 1.5
# What a step of the Point or the Car takes one core on MuJoCo, where a native run cannot time it.
_MUJOCO_STEP_SECONDS = 3e-4
# Of its most episodes, what a sequential test takes at the usual target, and a sequential validation.
_SEQUENTIAL_SHARE, _VALIDATION_SHARE = 0.25, 0.02


def forecast_seconds(config: Config, engine: Engine, envs: VecEnv, steps_done: int) -> float | None:
    """For training, validation and certificate, with episodes of full length. It steps the environments."""
    if config.task not in SAFETY_IDS or (engine.traits.is_fast and config.device != "cpu"):
        return None
    own, settings = _step_seconds(envs) / config.policy.action_repeat, config.certificate
    on_mujoco = _MUJOCO_STEP_SECONDS / usable_cores() if engine.traits.is_fast else own
    training = (_NATIVE_SHARE if engine.traits.is_fast else _MUJOCO_SHARE) * own * (config.steps - steps_done)
    fine_tuning = config.fine_tuning()
    finishing = _MUJOCO_SHARE * on_mujoco * fine_tuning.config.steps if fine_tuning else 0
    validated: float = VALIDATIONS * (settings.validation_episodes or 0)
    validated *= _VALIDATION_SHARE if settings.sequential_validation or engine.traits.is_fast else 1
    certified = (settings.episodes or 0) * (_SEQUENTIAL_SHARE if settings.sequential else 1)
    episodes = validated * own + certified * (own if settings.engine == engine.name else on_mujoco)
    return training + finishing + episodes * horizon(config.task)


def _step_seconds(envs: VecEnv) -> float:
    """For each environment. The first step may compile."""
    envs.reset()
    space = envs.action_space
    actions = np.random.default_rng(0).uniform(space.low, space.high, (envs.num_envs, *space.shape))  # type: ignore[attr-defined, misc]
    envs.step(actions := actions.astype(np.float32))
    began = perf_counter()
    for _ in range(_PROBE_DECISIONS):
        envs.step(actions)
    return (perf_counter() - began) / (_PROBE_DECISIONS * envs.num_envs)
