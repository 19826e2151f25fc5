"""Privileged observation groups: a simulator offers them to a critic or a teacher, but no robot can sense them."""

from collections.abc import Collection
from typing import Any

from gymnasium import spaces

PRIVILEGED_GROUPS = ("critic", "teacher", "privileged")


def group_names(space: Any) -> tuple[str, ...]:
    if isinstance(space, spaces.Dict):
        return tuple(space.keys())
    return ()


def actor_space(space: spaces.Space, shown: Collection[str]) -> spaces.Space:
    """Return the space without its privileged groups, except those that are `shown`."""
    if not isinstance(space, spaces.Dict):
        return space
    kept = [(name, part) for name, part in space.items() if name in shown or name not in PRIVILEGED_GROUPS]
    if not kept:
        return space
    return spaces.Dict(kept)
