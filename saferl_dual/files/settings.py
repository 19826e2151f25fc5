"""Settings as nested dicts, before they are checked: merging them, and reading them from the command line."""

import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from fractions import Fraction
from typing import Any

from saferl_dual.errors import InputError

ANY_DEPTH = 10


def merged(base: Mapping[str, Any], changes: Mapping[str, Any], depth: int = ANY_DEPTH) -> dict[str, Any]:
    """Return `base` with the changes. Tables merge key by key down to `depth`, and are replaced whole below it."""
    result = dict(base)
    for name, value in changes.items():
        if depth > 1 and isinstance(base.get(name), dict) and isinstance(value, dict):
            result[name] = merged(base[name], value, depth - 1)
        else:
            result[name] = value
    return result


def with_keys(settings: Mapping[str, Any], keys: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings with these keys set. A key may have dots, as in ppo.gamma; a value of None is skipped."""
    result = dict(settings)
    for name, value in keys.items():
        if value is None:
            continue
        for key in reversed(name.split(".")):
            value = {key: value}
        result = merged(result, value)
    return result


def value_at(settings: Mapping[str, Any], key: str) -> Any:
    """Return the value of a key that may have dots, or None if it is not given."""
    value: Any = settings
    for name in key.split("."):
        if not isinstance(value, Mapping):
            return None
        value = value.get(name)
    return value


def without_nulls(settings: Mapping[str, Any]) -> dict[str, Any]:
    """For TOML, which has no null."""
    result = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            result[key] = without_nulls(value)
        elif value is not None:
            result[key] = value
    return result


def parse_setting(text: str) -> tuple[str, Any]:
    """Parse KEY=VALUE."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals and value):
        raise InputError(f"Write KEY=VALUE, such as ppo.gamma=0.995, not {text!r}.")
    return key, parse_value(value)


def parse_value(text: str) -> Any:
    """Parse a value as in TOML, or as people type it: a bare word, True, or a number such as .5, 05, 5%, 1/3 or −2."""
    text = text.strip()
    with suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(f"value = {text}")["value"]
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if re.fullmatch(r"\[[^][]*\]", text):
        return [parse_value(each) for each in text[1:-1].split(",") if each.strip()]
    number = text.replace("−", "-")
    with suppress(ValueError):
        return int(number)
    with suppress(ValueError, ZeroDivisionError, OverflowError):
        if number.endswith("%"):
            return float(Fraction(number[:-1]) / 100)
        return float(Fraction(number))
    return text
