"""A specification's conditions in words, and how they differ from the stored ones."""

from collections.abc import Mapping
from typing import Any

from saferl_dual.envs.registry import task_types
from saferl_dual.viz.values import value_in_words


def describe_conditions(course: Mapping[str, Any] | None, measures: Mapping[str, float] | None = None) -> list[str]:
    """Describe a certificate's `course` and `measures`.

    Every task is asked, because a certificate that was taken through a wrapper does not have its task's name.
    """
    lines: list[str] = []
    for task_type in task_types().values():
        lines += task_type.describe(course or {}, measures or {})
    return lines


def describe_changes(changes: Mapping[str, Mapping[str, Any]]) -> list[str]:
    lines = []
    for key, values in changes.items():
        stored = value_in_words(values["stored"])
        judged = value_in_words(values["judged"])
        if key.endswith("_hash"):
            subject = key.removesuffix("_hash")
            # A new name says so already.
            if subject not in changes:
                lines.append(f"Changed: the content of {subject} differs from what was stored.")
        elif values["stored"] is None:
            lines.append(f"Added: {key} = {judged}.")
        elif values["judged"] is None:
            lines.append(f"Left out: {key}, which was {stored}.")
        else:
            lines.append(f"Changed: {key} from {stored} to {judged}.")
    return lines
