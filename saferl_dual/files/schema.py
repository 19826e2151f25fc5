"""From TOML tables to frozen dataclasses. Pydantic checks them, and an error names the key."""

import math
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from numbers import Real
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import numpy as np
from charset_normalizer import from_bytes
from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, ValidationError, create_model

from saferl_dual.errors import InputError, unknown

Settings = TypeVar("Settings")
_MAX_FILE_BYTES = 1_000_000
# By the type of pydantic's error.
_EXPECTED = {
    "bool_type": "true or false",
    "int_type": "a whole number",
    "float_type": "a finite number",
    "finite_number": "a finite number",
    "string_type": "text in quotes",
    "tuple_type": "a list",
    "dict_type": "a table",
    "model_type": "a table",
}


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > _MAX_FILE_BYTES:
        raise InputError(f"{path} is over {_MAX_FILE_BYTES:,} bytes, which is too large for a config.")
    # Windows editors write a byte-order mark, and PowerShell writes UTF-16. A config need not look like prose.
    if (text := from_bytes(content, cp_isolation=["utf_8", "utf_16"], threshold=math.inf).best()) is None:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    try:
        return tomllib.loads(str(text))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error


def build(kind: type[Settings], table: Mapping[str, Any]) -> Settings:
    """An instance of the dataclass `kind`. An unknown key is an error."""
    try:
        return _adapter(kind).validate_python(table)  # type: ignore[arg-type]
    except ValidationError as failure:
        # A misspelt key comes first, since it explains a missing one.
        raise _explained(kind, min(failure.errors(), key=lambda each: each["type"] != "extra_forbidden")) from None


@cache
def _adapter(kind: type) -> TypeAdapter:
    return TypeAdapter(_strict(kind, {}))


def _strict(hint: Any, limits: Mapping[str, Any]) -> Any:
    """The type for pydantic. A field's limits apply to each value inside it, and no bool or text is a number."""
    origin, inner = get_origin(hint), get_args(hint)
    if isinstance(hint, type) and is_dataclass(hint):
        hints, keys = get_type_hints(hint), dict[str, Any]()
        for entry in fields(hint):
            is_required = entry.default is MISSING and entry.default_factory is MISSING
            keys[entry.name] = _strict(hints[entry.name], entry.metadata), ... if is_required else None
        model = create_model(hint.__name__, __config__={"extra": "forbid"}, **keys)
        return Annotated[model, AfterValidator(lambda got: hint(**{k: v for k, v in got if k in got.model_fields_set}))]
    if origin is UnionType:
        return _strict(inner[0], limits) | None
    if origin is tuple and limits.get("is_interval"):
        return Annotated[origin[_strict(inner[0], limits), ...], BeforeValidator(_both_ends)]
    if origin is tuple:
        return origin[_strict(inner[0], limits), ...]
    if origin is dict:
        return origin[str, _strict(inner[1], limits)]
    if "choices" in limits:
        return Literal[limits["choices"]]
    least, most = limits.get("range", (None, None))
    checks = Field(strict=True, ge=least, le=most, allow_inf_nan=False if hint is float else None)
    return Annotated[hint, checks, BeforeValidator(_whole if hint is int else _plain)]


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _both_ends(value: Any) -> Any:
    return (value, value) if isinstance(value, Real) else value


def _whole(value: Any) -> Any:
    """TOML's 1e6 is a float."""
    return int(value) if isinstance(value, float | np.floating) and value.is_integer() else _plain(value)


def _field_at(hint: Any, path: Sequence[str | int]) -> tuple[Any, Mapping[str, Any]]:
    """The type and the limits at the end of these keys and list positions."""
    limits: Mapping[str, Any] = {}
    for key in path:
        if is_dataclass(hint):
            hint, limits = get_type_hints(hint)[str(key)], next(e.metadata for e in fields(hint) if e.name == key)
        else:
            hint = get_args(hint)[1 if get_origin(hint) is dict else 0]
        hint = get_args(hint)[0] if isinstance(hint, UnionType) else hint
    return hint, limits


def _explained(kind: type, error: Mapping[str, Any]) -> Exception:
    path, value = error["loc"], error["input"]
    name = ".".join(key for key in path if isinstance(key, str))
    match error["type"]:
        case "value_error":
            # From a dataclass's own `__post_init__`.
            return error["ctx"]["error"]
        case "extra_forbidden":
            return _unknown_key(kind, path[:-1], path[-1])
        case "missing":
            return InputError(f"No {name} is given. Set it in the config, or on the command line.")
        case "literal_error":
            return unknown(name, value, _field_at(kind, path)[1]["choices"])
        case "greater_than_equal" | "less_than_equal":
            expected = "from {:,} to {:,}".format(*_field_at(kind, path)[1]["range"])
        case other:
            expected = _EXPECTED.get(other, f"valid ({error['msg']})")
    return InputError(f"{name} must be {expected}, not {value!r}.")


def _unknown_key(kind: type, table: Sequence[str], key: str) -> InputError:
    if len(table) == 1 and key in get_type_hints(kind):
        return InputError(f"The config key {key!r} belongs at the top, above the first [table].")
    known = get_type_hints(_field_at(kind, table)[0])
    for path in ([*table, section] for section in known):
        if is_dataclass(inner := _field_at(kind, path)[0]) and key in get_type_hints(inner):
            return InputError(f"The config key {key!r} belongs in the table [{'.'.join(path)}].")
    return unknown(f"config key in [{'.'.join(table)}]:" if table else "config key", key, known)
