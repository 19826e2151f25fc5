"""Fields of a config's tables, with the values that they allow. `recipes.schema` enforces them."""

from dataclasses import field
from typing import Any


def within(default: Any, least: float, most: float) -> Any:
    """A field whose number, or each of whose numbers, must be in this range."""
    return field(default=default, metadata={"range": (least, most)})


def interval(default: tuple[float, float], least: float, most: float) -> Any:
    """A field of [least, most], for which one number stands for both ends."""
    return field(default=default, metadata={"range": (least, most), "is_interval": True})


def among(default: Any, choices: tuple[str, ...]) -> Any:
    return field(default=default, metadata={"choices": choices})
