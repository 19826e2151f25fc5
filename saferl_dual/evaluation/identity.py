"""A hash of a policy: of its weights, and for a controller of its code and of the values that the code reads."""

import inspect
from collections.abc import Iterator, Mapping
from functools import partial
from hashlib import sha256
from types import CodeType
from typing import Any

import numpy as np
import torch

_DEPTH = 8


def digest(*values: Any) -> str:
    return sha256(b"\0".join(_parts(values, _DEPTH, set()))).hexdigest()


def _parts(value: Any, depth: int, seen: set[int]) -> Iterator[bytes]:
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu().double().numpy()
    if isinstance(value, np.ndarray) and value.dtype != object:
        yield repr(value.shape).encode() + value.tobytes()
    elif isinstance(value, int | float | str | bytes | np.generic | None):
        yield repr(value).encode()
    elif depth and id(value) not in seen:
        # Only along this path: a value that is made here may get the address of one that is gone.
        seen = seen | {id(value)}
        for each in _contents(value):
            yield from _parts(each, depth - 1, seen)


def _contents(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return [each for pair in value.items() for each in pair]
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, partial):
        return [value.func, *value.args, value.keywords]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if isinstance(value, CodeType):
        return [value.co_code, *value.co_names, *value.co_consts]
    if inspect.isfunction(value):
        read = inspect.getclosurevars(value)
        # Other modules' functions are libraries, and stand by their names.
        own = (each for each in read.globals.values() if not callable(each) or _is_beside(each, value))
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *read.nonlocals.values(), *own]
    if inspect.ismodule(value) or inspect.isclass(value):
        return [value.__name__]
    methods = [each for each in vars(type(value)).values() if inspect.isfunction(each)]
    if isinstance(value, torch.nn.Module):
        settings = {
            name: each for name, each in vars(value).items() if name[0] != "_" and isinstance(each, int | float)
        }
        return [repr(value), value.state_dict(), settings | {"training": False}, type(value).forward.__code__]
    return [type(value).__qualname__, *(each.__code__ for each in methods), getattr(value, "__dict__", None)]


def _is_beside(other: Any, function: Any) -> bool:
    return not inspect.isfunction(other) or other.__module__ == function.__module__
