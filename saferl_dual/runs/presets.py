"""A task's tuned settings, from presets.toml."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from saferl_dual.envs.catalog import observation_slices
from saferl_dual.runs.schema import read_toml

_TUNED_DELTA = 0.05


def preset(task: str, engine: str, delta: float) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    if engine == "gymnasium":
        return settings
    for layer in read_toml(Path(__file__).with_suffix(".toml"))["layer"]:
        if re.fullmatch(layer.pop("tasks"), task) and layer.pop("engine", engine) == engine:
            settings = merged(settings, layer, depth=3)
    features, parts = settings["policy"].get("features", {}), observation_slices(task)
    settings["policy"]["features"] = {name: transform for name, transform in features.items() if name in parts}
    # Rarer collisions take more experience to learn from.
    settings["steps"] = int(round(settings["steps"] * max(1, _TUNED_DELTA / delta) ** 0.5, -5))
    return settings


def merged(base: Mapping[str, Any], changes: Mapping[str, Any], depth: int) -> dict[str, Any]:
    """Tables merge key by key down to `depth`, and are replaced whole below it."""
    result = dict(base)
    for name, value in changes.items():
        nested = depth > 1 and isinstance(base.get(name), dict) and isinstance(value, dict)
        result[name] = merged(base[name], value, depth - 1) if nested else value
    return result
