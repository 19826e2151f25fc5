"""The general defaults for a user's environment, and the scaling of a task's tuned recipe."""

import math
from collections.abc import Mapping
from typing import Any

import torch

from saferl_dual.envs.engine import Engine
from saferl_dual.files.settings import merged, value_at, with_keys
from saferl_dual.hardware import busy_width, memory_of
from saferl_dual.rl.off_policy import SAC_HIDDEN
from saferl_dual.rl.requirement_sets import rarest
from saferl_dual.rl.requirements import DEFAULT_DELTA
from saferl_dual.rl.rollout import default_rollout
from saferl_dual.rl.small_noise import MAX_KL, NOISE_RATE, SEED_GROUP
from saferl_dual.runs.config import Config
from saferl_dual.runs.tables import for_learner

# About three times what an environment takes in training, which leaves most of a GPU to others.
_GPU_BYTES_EACH = 128_000
# A short run keeps the recipe's sizes until it would have this many times fewer updates.
_FEWER_UPDATES = 1.5
_LEAST_FACTOR = 0.25
# Up to this share of the environments that keep a GPU busy, an iteration takes the time of launching its kernels.
_FREE_SHARE = 1 / 8
# λ has to settle, so larger updates never bring a run under this many rollouts.
_LEAST_SHORTENED_ROLLOUTS = 200
# With the user's own count of environments, a run on a CPU has at most this many times fewer rollouts.
_MOST_SHORTENING = 2
_AUGMENTED_FACTOR = 4
# Under this δ, the few environments that take the mean action would see too few failures to move λ.
_LEAST_DELTA_FOR_MEAN_ACTIONS = 0.02
_DEFAULT_STEPS = 1_000_000
_DEFAULT_ROLLOUTS = 500
_SAC_STEPS = 200_000


def general_recipe(engine: Engine, given: Mapping[str, Any]) -> dict[str, Any]:
    """For a user's environment: what it decides itself, and for a batched one as many updates at any width."""
    survey = engine.survey
    n_envs = value_at(given, "ppo.n_envs") or survey.num_envs or engine.training_envs()
    recipe: dict[str, Any] = {
        "policy": {"action_repeat": survey.action_repeat},
        "ppo": {"n_envs": n_envs, "max_kl": MAX_KL, "noise_rate": NOISE_RATE},
        "stop_early": "steps" not in given,
    }
    if survey.is_batched or engine.instance is not None:
        n_steps, batch_size = default_rollout(n_envs)
        recipe["ppo"] |= {"n_steps": n_steps, "batch_size": batch_size}
        recipe["steps"] = max(_DEFAULT_STEPS, _DEFAULT_ROLLOUTS * n_envs * n_steps)
    return recipe


def with_controller(recipe: Mapping[str, Any]) -> dict[str, Any]:
    """The recipe for a start from the user's controller, where the noise is small from the first step."""
    ppo = {"max_kl": MAX_KL, "noise_rate": 1.0, "gae_lambda": 0.8, "seed_group": SEED_GROUP}
    return merged(recipe, {"ppo": ppo})


def for_sac(recipe: Mapping[str, Any], engine: Engine, given: Mapping[str, Any]) -> dict[str, Any]:
    """Keeps what a recipe says of the task, and replaces what was tuned for PPO."""
    kept = for_learner(recipe, "sac")
    kept.pop("dual", None)
    own: dict[str, Any] = {"policy": {"hidden": SAC_HIDDEN, "critic_hidden": SAC_HIDDEN}}
    if given.get("controller"):
        own["policy"]["residual"] = True
    if engine.survey.num_envs:
        own["sac"] = {"n_envs": engine.survey.num_envs}
    if "steps" not in given:
        own["steps"] = _SAC_STEPS
    return merged(kept, own | {"stop_early": False})


def steps_for(config: Config, steps: float, growth: float) -> int:
    """Rarer collisions take more experience: the recipe's `steps` are for δ ≥ 0.05, and grow as (0.05/δ)^`growth`."""
    least = _AUGMENTED_FACTOR if config.augmented else 1
    return int(round(steps * max(_rarity(config) ** growth, least), -5))


def grown_for(config: Config, recipe: Mapping[str, Any]) -> dict[str, Any]:
    """The recipe at the config's δ. Its `growth` has the power for `steps`, and for any other key that depends on δ."""
    grown = dict(recipe)
    powers = dict(grown.pop("growth"))
    grown["steps"] = steps_for(config, recipe["steps"], powers.pop("steps"))
    if rarest(config.all_requirements) < _LEAST_DELTA_FOR_MEAN_ACTIONS:
        grown = with_keys(grown, {"ppo.mean_every": 0})
    return with_keys(grown, {key: value_at(recipe, key) * _rarity(config) ** power for key, power in powers.items()})


def _rarity(config: Config) -> float:
    return max(DEFAULT_DELTA / rarest(config.all_requirements), 1)


def resized(recipe: Mapping[str, Any], given: Mapping[str, Any], device: torch.device) -> dict[str, Any]:
    """A fast engine's recipe, with the experience of each update multiplied by a factor."""
    own_envs = value_at(given, "ppo.n_envs")
    if own_envs:
        factor, steps = _size_for_envs(recipe, own_envs, device)
    else:
        factor, steps = _size_for_device(recipe, given, device)
    ppo = recipe["ppo"]
    sizes = {
        "n_envs": int(factor * ppo["n_envs"]),
        "batch_size": int(factor * ppo["batch_size"]),
        "learning_rate": ppo["learning_rate"] * min(1, factor) ** 0.5,
    }
    return merged(recipe, {"steps": int(steps), "ppo": sizes})


def _size_for_envs(recipe: Mapping[str, Any], n_envs: int, device: torch.device) -> tuple[float, float]:
    """The factor and the default steps for the user's own count of environments."""
    ratio = n_envs / recipe["ppo"]["n_envs"]
    if device.type == "cpu":
        return 1, recipe["steps"] * max(ratio / _MOST_SHORTENING, 1)
    factor = max(ratio, 1)
    return factor, _steps_at(recipe, factor)


def _size_for_device(recipe: Mapping[str, Any], given: Mapping[str, Any], device: torch.device) -> tuple[float, float]:
    """The factor, which is a power of two, and the default steps.

    On a GPU the default is the quickest run: updates as large as they can be and take no longer, and fewer of them.
    More `steps` or `effort` first make them larger, until the GPU is busy or its memory is full. A short run has
    smaller updates, and not too few for λ to settle.
    """
    most, quickest = _factors(recipe["ppo"]["n_envs"], device)
    steps = _steps_at(recipe, quickest)
    wanted = given.get("steps", steps) * max(given.get("effort") or 1, 1)
    factor = _FEWER_UPDATES * quickest * wanted / steps
    return _power_of_two_under(max(_LEAST_FACTOR, min(most, factor))), steps


def _steps_at(recipe: Mapping[str, Any], factor: float) -> float:
    """f times the experience in each update is taken to replace √f updates."""
    ppo = recipe["ppo"]
    rollouts = recipe["steps"] / (ppo["n_envs"] * ppo["n_steps"] * (value_at(recipe, "policy.action_repeat") or 1))
    shortening = min(math.sqrt(factor), max(rollouts / _LEAST_SHORTENED_ROLLOUTS, 1))
    return factor * recipe["steps"] / shortening


def _factors(n_envs: int, device: torch.device) -> tuple[float, float]:
    """The largest factor on `n_envs` that the device can use, and the largest that takes it no more time."""
    if device.type == "cpu":
        return 1, 1
    most = max(min(busy_width(device), memory_of(device) / _GPU_BYTES_EACH) / n_envs, 1)
    free = max(_FREE_SHARE * busy_width(device) / n_envs, 1)
    return most, _power_of_two_under(min(most, free))


def _power_of_two_under(limit: float) -> float:
    return 2 ** math.floor(math.log2(limit))
