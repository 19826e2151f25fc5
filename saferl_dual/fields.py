"""Fields of a config's tables, with the values that they allow. `recipes.schema` enforces them."""

from dataclasses import field
from typing import Any


def within(default: Any, least: float, most: float) -> Any:
    """A field whose number, or each of whose numbers, must be in this range."""
    return field(default=default, metadata={"range": (least, most)})


def among(default: Any, choices: tuple[str, ...]) -> Any:
    return field(default=default, metadata={"choices": choices})
