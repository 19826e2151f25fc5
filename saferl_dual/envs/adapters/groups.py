"""Observation groups that a simulator offers only for training a critic or a teacher. No robot can sense them."""

from collections.abc import Collection
from typing import Any

from gymnasium import spaces

PRIVILEGED_GROUPS = ("critic", "teacher", "privileged")


def group_names(space: Any) -> tuple[str, ...]:
    return tuple(space.keys()) if isinstance(space, spaces.Dict) else ()


def actor_space(space: spaces.Space, shown: Collection[str]) -> spaces.Space:
    """Without the privileged groups, except those that are `shown`."""
    if not isinstance(space, spaces.Dict):
        return space
    kept = [(name, part) for name, part in space.items() if name in shown or name not in PRIVILEGED_GROUPS]
    return spaces.Dict(kept) if kept else space
