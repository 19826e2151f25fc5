"""From TOML tables to frozen dataclasses. Pydantic checks them, and an error names the key."""

import math
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from charset_normalizer import from_bytes
from pydantic import TypeAdapter, ValidationError

from saferl_dual.errors import InputError, unknown

Settings = TypeVar("Settings")
_MAX_FILE_BYTES = 1_000_000
_UNKNOWN_KEY = "unexpected_keyword_argument"
# By the type of pydantic's error.
_EXPECTED = {
    "bool_type": "true or false",
    "int_type": "a whole number",
    "float_type": "a finite number",
    "finite_number": "a finite number",
    "string_type": "text in quotes",
    "tuple_type": "a list",
    "dict_type": "a table",
    "dataclass_type": "a table",
}


def read_config_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > _MAX_FILE_BYTES:
        raise InputError(f"{path} is over {_MAX_FILE_BYTES:,} bytes, which is too large for a config.")
    # Windows editors write a byte-order mark, and PowerShell writes UTF-16. A config need not look like prose.
    text = from_bytes(content, cp_isolation=["utf_8", "utf_16"], threshold=math.inf).best()
    if text is None:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return str(text)


def read_toml(path: Path) -> dict[str, Any]:
    text = read_config_text(path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error


def build(kind: type[Settings], table: Mapping[str, Any]) -> Settings:
    """Check a table, and return it as an instance of the dataclass `kind`. An unknown key is an error."""
    try:
        return _adapter(kind).validate_python(table)  # type: ignore[arg-type]
    except ValidationError as failure:
        # A misspelt key comes first, since it explains a missing one.
        first = min(failure.errors(), key=lambda each: each["type"] != _UNKNOWN_KEY)
        raise _explained(kind, first) from None


@cache
def _adapter(kind: type) -> TypeAdapter:
    return TypeAdapter(kind)


def _explained(kind: type, error: Mapping[str, Any]) -> Exception:
    path = error["loc"]
    name = ".".join(key for key in path if isinstance(key, str))
    value = error["input"]
    if error["type"] == "value_error":
        # From a dataclass's own `__post_init__`.
        return error["ctx"]["error"]
    if error["type"] == _UNKNOWN_KEY:
        return _unknown_key(kind, path[:-1], path[-1])
    if error["type"] == "missing":
        return InputError(f"No {name} is given. Set it in the config, or on the command line.")
    if error["type"] == "choice":
        return unknown(name, value, error["ctx"]["choices"])
    if error["type"] == "range":
        return InputError(f"{name} must be {error['ctx']['expected']}, not {value!r}.")
    expected = _EXPECTED.get(error["type"], f"valid ({error['msg']})")
    return InputError(f"{name} must be {expected}, not {value!r}.")


def keys_at(kind: type, path: Sequence[str]) -> list[str]:
    """Return the keys of the table at the end of this path, or an empty list if no table is there."""
    hint: Any = kind
    for key in path:
        if is_dataclass(hint):
            hint = get_type_hints(hint).get(key)
        elif get_origin(hint) is dict:
            hint = get_args(hint)[1]
        if type(None) in get_args(hint):
            hint = get_args(hint)[0]
    if not is_dataclass(hint):
        return []
    return [entry.name for entry in fields(hint)]


def _unknown_key(kind: type, table: Sequence[str], key: str) -> InputError:
    if len(table) == 1 and key in keys_at(kind, []):
        return InputError(f"The config key {key!r} belongs at the top, above the first [table].")
    known = keys_at(kind, table)
    for section in known:
        path = [*table, section]
        if key in keys_at(kind, path):
            return InputError(f"The config key {key!r} belongs in the table [{'.'.join(path)}].")
    if table:
        return unknown(f"config key in [{'.'.join(table)}]:", key, known)
    return unknown("config key", key, known)
