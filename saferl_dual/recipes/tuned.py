"""A task's tuned settings, from presets.toml."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from saferl_dual.envs.engines import observation_slices
from saferl_dual.hardware import memory_of
from saferl_dual.recipes.schema import read_toml
from saferl_dual.rl.devices import busy_width
from saferl_dual.rl.planning import USUAL_DELTA

# About three times what an environment takes in training, which leaves most of a GPU to others.
_GPU_BYTES_EACH = 128_000
_FEWER_UPDATES = 1.5
_LEAST_FACTOR = 0.25
_AUGMENTED_STEPS = 2.5


def preset(task: str, engine: str, delta: float, augmented: bool = False) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    if engine == "gymnasium":
        return settings
    for layer in read_toml(Path(__file__).with_suffix(".toml"))["layer"]:
        if re.fullmatch(layer.pop("tasks"), task) and layer.pop("engine", engine) == engine:
            settings = merged(settings, layer, depth=3)
    features, parts = settings["policy"].get("features", {}), observation_slices(task)
    settings["policy"]["features"] = {name: transform for name, transform in features.items() if name in parts}
    # Rarer collisions take more experience to learn from.
    longer = max(_AUGMENTED_STEPS if augmented else 1, (USUAL_DELTA / delta) ** 0.5)
    settings["steps"] = int(round(settings["steps"] * longer, -5))
    return settings


def resized(settings: Mapping[str, Any], given: Mapping[str, Any], device: torch.device) -> dict[str, Any]:
    """A native preset with about as many updates, each on a power of two times the experience.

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
