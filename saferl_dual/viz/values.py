"""A setting's value in words."""

from collections.abc import Mapping
from typing import Any


def value_in_words(value: Any) -> str:
    if isinstance(value, Mapping):
        given = [f"{key} = {value_in_words(each)}" for key, each in value.items() if each not in (None, [], (), {})]
        return f"{{{', '.join(given)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(value_in_words, value))}]"
    if isinstance(value, float):
        return f"{value:g}"
    return str(value)
