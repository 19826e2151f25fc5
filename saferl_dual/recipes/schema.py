"""From TOML tables to frozen dataclasses, with errors that name the key."""

import math
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import MISSING, field, fields, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from saferl_dual.errors import InputError, check_choice, unknown

Settings = TypeVar("Settings")
_MAX_FILE_BYTES = 1_000_000
_KINDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a finite number",
    str: "text in quotes",
    tuple: "a list",
    dict: "a table",
}


def within(default: Any, least: float, most: float) -> Any:
    """A field whose number, or each of whose numbers, must be in this range."""
    return field(default=default, metadata={"range": (least, most)})


def among(default: Any, choices: tuple[str, ...]) -> Any:
    return field(default=default, metadata={"choices": choices})


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
        if len(content) > _MAX_FILE_BYTES:
            raise InputError(f"{path} is over {_MAX_FILE_BYTES:,} bytes, which is too large for a config.")
        # Windows editors write a byte-order mark, and PowerShell writes UTF-16.
        return tomllib.loads(content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.args[2]}). Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"{path} is not valid TOML: {error}.") from error


def build(kind: type[Settings], table: Mapping[str, Any], prefix: str = "", outer: Collection[str] = ()) -> Settings:
    """An instance of the dataclass `kind`. An unknown key is an error."""
    known = {entry.name: entry for entry in fields(kind)}  # type: ignore[arg-type]
    hints = get_type_hints(kind)
    for key in sorted(table.keys() - known.keys()):
        if key in outer:
            raise InputError(f"The config key {key!r} belongs at the top, above the first [table].")
        raise _unknown_key(prefix, key, hints)
    for name, entry in known.items():
        if name not in table and entry.default is MISSING and entry.default_factory is MISSING:
            raise InputError(f"No {prefix}{name} is given. Set it in the config, or on the command line.")
    return kind(
        **{key: _convert(prefix + key, value, hints[key], known[key].metadata, known) for key, value in table.items()}
    )


def _unknown_key(prefix: str, key: str, hints: Mapping[str, Any]) -> InputError:
    for section, hint in hints.items():
        inner = _without_none(hint)
        if is_dataclass(inner) and key in get_type_hints(inner):
            return InputError(f"The config key {key!r} belongs in the table [{prefix}{section}].")
    return unknown(f"config key in [{prefix[:-1]}]:" if prefix else "config key", key, hints)


def _without_none(hint: Any) -> Any:
    return next(part for part in get_args(hint) if part is not NoneType) if isinstance(hint, UnionType) else hint


def _convert(name: str, value: Any, hint: Any, limits: Mapping[str, Any], outer: Collection[str] = ()) -> Any:
    hint = _without_none(hint)
    kind = dict if is_dataclass(hint) else get_origin(hint) or hint
    if kind is int and isinstance(value, float) and value.is_integer():
        value = int(value)
    elif kind is float and type(value) is int and abs(value) < 2**63:
        value = float(value)
    elif kind is tuple and isinstance(value, list):
        value = tuple(value)
    if type(value) is not kind or (isinstance(value, float) and not math.isfinite(value)):
        raise InputError(f"{name} must be {_KINDS[kind]}, not {value!r}.")

    if is_dataclass(hint) and isinstance(hint, type):
        return build(hint, value, f"{name}.", outer)
    if kind is tuple:
        return tuple(_convert(name, item, get_args(hint)[0], limits) for item in value)
    if kind is dict:
        return {key: _convert(f"{name}.{key}", item, get_args(hint)[1], limits) for key, item in value.items()}
    if "choices" in limits:
        check_choice(name, value, limits["choices"])
    if "range" in limits and not limits["range"][0] <= value <= limits["range"][1]:
        raise InputError("{} must be from {:,} to {:,}, not {!r}.".format(name, *limits["range"], value))
    return value
