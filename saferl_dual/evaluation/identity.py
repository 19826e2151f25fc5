"""A hash of a policy: of its weights, and for a controller of its code and of the values that the code reads."""

import inspect
from collections.abc import Iterator, Mapping
from functools import partial
from hashlib import sha256
from itertools import chain
from types import CodeType
from typing import Any

import numpy as np
import torch

_DEPTH = 8


def digest(*values: Any) -> str:
    return sha256(b"\0".join(_parts(values, _DEPTH, set()))).hexdigest()


def _parts(value: Any, depth: int, seen: set[int]) -> Iterator[bytes]:
    """Yield the bytes of the numbers and texts in a value, down to `depth` levels."""
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu().double().numpy()
    if isinstance(value, np.ndarray) and value.dtype != object:
        yield repr(value.shape).encode() + value.tobytes()
    elif isinstance(value, int | float | str | bytes | np.generic | None):
        yield repr(value).encode()
    elif depth > 0 and id(value) not in seen:
        # `seen` covers only this path from the root, because a temporary value may reuse the id of an earlier one.
        seen = seen | {id(value)}
        for each in _contents(value):
            yield from _parts(each, depth - 1, seen)


def _contents(value: Any) -> list[Any]:
    """Return the values that decide what this one is or does."""
    if isinstance(value, Mapping):
        return list(chain.from_iterable(value.items()))
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, partial):
        return [value.func, *value.args, value.keywords]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if isinstance(value, CodeType):
        return [value.co_code, *value.co_names, *value.co_consts]
    if inspect.isfunction(value):
        return _function_contents(value)
    if inspect.ismodule(value) or inspect.isclass(value):
        return [value.__name__]
    if isinstance(value, torch.nn.Module):
        return _module_contents(value)
    methods = [each.__code__ for each in vars(type(value)).values() if inspect.isfunction(each)]
    return [type(value).__qualname__, *methods, getattr(value, "__dict__", None)]


def _function_contents(function: Any) -> list[Any]:
    variables = inspect.getclosurevars(function)
    contents = [function.__code__, function.__defaults__, function.__kwdefaults__, *variables.nonlocals.values()]
    for value in variables.globals.values():
        # A function from another module counts as a library's, and only its name, in the code, is hashed.
        is_library_function = inspect.isfunction(value) and value.__module__ != function.__module__
        if not is_library_function:
            contents.append(value)
    return contents


def _module_contents(module: torch.nn.Module) -> list[Any]:
    settings = {}
    for name, value in vars(module).items():
        if not name.startswith("_") and isinstance(value, int | float):
            settings[name] = value
    # It always acts in evaluation mode.
    settings["training"] = False
    return [repr(module), module.state_dict(), settings, type(module).forward.__code__]
