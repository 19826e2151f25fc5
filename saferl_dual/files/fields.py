"""The types of a config's keys. A table is a frozen dataclass on `Table`, which `schema.build` checks with pydantic."""

from collections.abc import Iterable
from numbers import Real
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field
from pydantic_core import PydanticCustomError


class Table:
    """The base of a config's tables, in which an unknown key is an error."""

    __pydantic_config__ = ConfigDict(extra="forbid")


def _without_numpy(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return value


def _whole(value: Any) -> Any:
    """Accept a float with a whole value, because 1e6 is a float in TOML."""
    if isinstance(value, float | np.floating) and value.is_integer():
        return int(value)
    return _without_numpy(value)


def _both_ends(value: Any) -> Any:
    if isinstance(value, Real):
        return (value, value)
    return value


# They are strict, so that a bool or a string is not taken for a number.
Number = Annotated[float, Field(strict=True, allow_inf_nan=False), BeforeValidator(_without_numpy)]
Whole = Annotated[int, Field(strict=True), BeforeValidator(_whole)]
Flag = Annotated[bool, Field(strict=True), BeforeValidator(_without_numpy)]
# For a tuple [least, most]: one number stands for both ends.
INTERVAL = BeforeValidator(_both_ends)


def between(least: float, most: float) -> AfterValidator:
    def check(value: float) -> float:
        if not least <= value <= most:
            raise PydanticCustomError("range", "out of range", {"expected": f"from {least:,} to {most:,}"})
        return value

    return AfterValidator(check)


def one_of(choices: Iterable[str]) -> AfterValidator:
    known = tuple(choices)

    def check(value: str) -> str:
        if value not in known:
            raise PydanticCustomError("choice", "unknown choice", {"choices": known})
        return value

    return AfterValidator(check)
