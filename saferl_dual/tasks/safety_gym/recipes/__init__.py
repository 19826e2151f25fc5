"""The tuned settings of Safety-Gymnasium's tasks: one TOML file in this folder for each family of tasks.

A file holds config keys, and a key that it leaves out keeps its default. It may also hold these:

- `tasks`: the ids in the family. Each id is in one file.
- `growth`: a power for `steps`, and for any other key. The key's value is for δ ≥ 0.05, and below that is multiplied by
  (0.05/δ) to that power.
- `[native]` and `[mujoco]`: the keys that depend on the engine that trains.
- `[only_delta]` and `[only_cost_limit]`: the keys for a run whose only requirement is that one. Here `target_share`
  gives the target as a share of the bound.
- `[exceptions.ID]`: the keys in which one task differs from its family. Nothing else overrides a value.

An entry of `[policy.features]` is ignored for a task whose observation lacks that part.
"""

import tomllib
from collections.abc import Mapping
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any

from saferl_dual.files.settings import merged
from saferl_dual.tasks.safety_gym.parts import observation_slices

_ENGINES = ("native", "mujoco")
_BOUND_KEYS = ("delta", "cost_limit")


def tuned_settings(task: str, engine: str, only_bound: Mapping[str, float | None]) -> dict[str, Any] | None:
    """Return the task's settings on this engine, with `growth` among them, or None if no family lists the task.

    :param only_bound: the run's `delta` and `cost_limit` if it has a single requirement, and otherwise empty.
    """
    family = _families_by_task().get(task)
    if family is None:
        return None
    settings = deepcopy(family)
    del settings["tasks"]
    exceptions = settings.pop("exceptions", {})
    settings = merged(settings, exceptions.get(task, {}))

    engine_tables = {name: settings.pop(name, {}) for name in _ENGINES}
    settings = merged(settings, engine_tables[engine])

    for key in _BOUND_KEYS:
        table = settings.pop(f"only_{key}", None)
        bound = only_bound.get(key)
        if table is not None and bound is not None:
            settings["target"] = table.pop("target_share") * bound
            settings = merged(settings, table)

    features = settings["policy"].get("features", {})
    parts = observation_slices(task)
    settings["policy"]["features"] = {name: transform for name, transform in features.items() if name in parts}
    return settings


@cache
def _families_by_task() -> dict[str, dict[str, Any]]:
    families = {}
    for path in Path(__file__).parent.glob("*.toml"):
        family = tomllib.loads(path.read_text(encoding="utf-8"))
        for task in family["tasks"]:
            families[task] = family
    return families
