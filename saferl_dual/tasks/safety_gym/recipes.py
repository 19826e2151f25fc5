"""The tuned settings of Safety-Gymnasium's tasks."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from saferl_dual.files.schema import read_toml
from saferl_dual.files.settings import merged
from saferl_dual.tasks.safety_gym.parts import observation_slices


def tuned_settings(task: str, engine: str, lone: Mapping[str, float | None]) -> dict[str, Any]:
    """`lone` has the run's `delta` or `cost_limit`, if it has no other bound. `growth` is among the keys returned."""
    settings: dict[str, Any] = {"growth": 0.5}
    for layer in read_toml(Path(__file__).with_name("tuned.toml"))["layer"]:
        if "bound" in layer:
            bound = lone.get(layer.pop("bound"))
            if bound is None:
                continue
            layer["target"] = layer.pop("target_share") * bound
        if re.fullmatch(layer.pop("tasks"), task) and layer.pop("engine", engine) == engine:
            settings = merged(settings, layer, depth=3)
    features = settings["policy"].get("features", {})
    parts = observation_slices(task)
    settings["policy"]["features"] = {name: transform for name, transform in features.items() if name in parts}
    return settings
