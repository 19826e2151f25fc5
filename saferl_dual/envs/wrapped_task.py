"""Finding one of this package's tasks inside a user's wrappers. Worker processes import this, so it loads no torch."""

from typing import Any, NamedTuple

import gymnasium as gym

# The attribute under which an environment of this package keeps its `WrappedTask`.
TASK_ATTRIBUTE = "saferl_dual_task"


class WrappedTask(NamedTuple):
    """The task and its settings, which a verdict needs whatever is wrapped around the environment."""

    task: Any  # its `Task`
    settings: dict[str, Any]  # the config keys that the user named in making it


def unwrapped_task(env: Any) -> WrappedTask | None:
    """Return the task of an environment that this package has made, if nothing is wrapped around it."""
    return getattr(env, "__dict__", {}).get(TASK_ATTRIBUTE)


def find_task(env: gym.Env) -> WrappedTask | None:
    """Return the task of this environment or of any that it holds, even if it is not a `gymnasium.Wrapper`."""
    waiting = [env]
    seen = {id(env)}
    while waiting:
        attributes = vars(waiting.pop())
        if TASK_ATTRIBUTE in attributes:
            return attributes[TASK_ATTRIBUTE]
        for held in _environments_among(attributes):
            if id(held) not in seen:
                seen.add(id(held))
                waiting.append(held)
    return None


def _environments_among(attributes: dict[str, Any]) -> list[gym.Env]:
    values: list[Any] = []
    for value in attributes.values():
        if isinstance(value, dict):
            values.extend(value.values())
        elif isinstance(value, list | tuple):
            values.extend(value)
        else:
            values.append(value)
    return [value for value in values if isinstance(value, gym.Env)]
