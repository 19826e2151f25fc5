"""A task's tuned settings, from tuned.toml, and their sizes for the hardware."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from saferl_dual.envs.engines import Engine
from saferl_dual.files.schema import read_toml
from saferl_dual.hardware import busy_width, memory_of
from saferl_dual.rl.ppo.algorithm import usual_rollout
from saferl_dual.rl.requirements import USUAL_DELTA
from saferl_dual.tasks.safety_gym.parts import observation_slices

# About three times what an environment takes in training, which leaves most of a GPU to others.
_GPU_BYTES_EACH = 128_000
_FEWER_UPDATES = 1.5
_LEAST_FACTOR = 0.25
_AUGMENTED_STEPS = 4
_USUAL_STEPS, _USUAL_ROLLOUTS = 1_000_000, 500


def general_recipe(engine: Engine, given: Mapping[str, Any]) -> dict[str, Any]:
    """For a user's environment: what it decides itself, and for a batched one as many updates at any width."""
    is_batched, copies, action_repeat, _ = engine.survey
    copies = given.get("ppo", {}).get("n_envs") or copies or engine.usual_copies
    settings: dict[str, Any] = {"policy": {"action_repeat": action_repeat}, "ppo": {"n_envs": copies}}
    settings["stop_early"] = "steps" not in given
    if is_batched or engine.instance is not None:
        n_steps, batch_size = usual_rollout(copies)
        settings["ppo"] |= {"n_steps": n_steps, "batch_size": batch_size}
        settings["steps"] = max(_USUAL_STEPS, _USUAL_ROLLOUTS * copies * n_steps)
    return settings


def suite_recipe(engine: Engine, delta: float, augmented: bool, lone: Mapping[str, float | None]) -> dict[str, Any]:
    """`lone` has the run's `delta` or `cost_limit`, if it has no other bound."""
    settings, task = dict[str, Any](), engine.task
    for layer in read_toml(Path(__file__).with_suffix(".toml"))["layer"]:
        if "bound" in layer:
            if (bound := lone.get(layer.pop("bound"))) is None:
                continue
            layer["target"] = layer.pop("target_share") * bound
        if re.fullmatch(layer.pop("tasks"), task) and layer.pop("engine", engine.name) == engine.name:
            settings = merged(settings, layer, depth=3)
    features, parts = settings["policy"].get("features", {}), observation_slices(task)
    settings["policy"]["features"] = {name: transform for name, transform in features.items() if name in parts}
    # Rarer collisions take more experience to learn from.
    longer = (
        max(_AUGMENTED_STEPS if augmented else 1, (USUAL_DELTA / delta) ** settings.pop("growth", 0.5))
        * engine.difficulty
    )
    settings["steps"] = int(round(settings["steps"] * longer, -5))
    return settings


def shortened_finish(settings: Mapping[str, Any], steps: int | None) -> int:
    """The finish's steps. A training of fewer `steps` than the recipe's has a finish as much shorter."""
    return int(round(settings["finish"]["steps"] * min(1, (steps or math.inf) / settings["steps"]), -4))


def resized(settings: Mapping[str, Any], given: Mapping[str, Any], device: torch.device) -> dict[str, Any]:
    """A native recipe with about as many updates, each on a power of two times the experience.

    On a GPU the factor is what keeps it busy, as far as its memory allows. The user's own `steps` limit it, and so a
    short run has smaller updates, and not too few for λ to settle.
    """
    ppo = settings["ppo"]
    most = min(busy_width(device), memory_of(device) / _GPU_BYTES_EACH) / ppo["n_envs"] if device.type == "cuda" else 1
    most = min(max(most, 1), _FEWER_UPDATES * given.get("steps", math.inf) / settings["steps"])
    factor = 1 if "n_envs" in given.get("ppo", {}) else 2 ** math.floor(math.log2(max(_LEAST_FACTOR, most)))
    changes = {name: int(factor * ppo[name]) for name in ("n_envs", "batch_size")}
    changes["learning_rate"] = ppo["learning_rate"] * min(1, factor) ** 0.5
    return merged(settings, {"steps": int(factor * settings["steps"]), "ppo": changes}, depth=2)


def merged(base: Mapping[str, Any], changes: Mapping[str, Any], depth: int) -> dict[str, Any]:
    """Tables merge key by key down to `depth`, and are replaced whole below it."""
    result = dict(base)
    for name, value in changes.items():
        nested = depth > 1 and isinstance(base.get(name), dict) and isinstance(value, dict)
        result[name] = merged(base[name], value, depth - 1) if nested else value
    return result
