"""The arguments of a user's factory. Worker processes import this, so it loads no torch."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

# A batched factory is given these anew for each training and each evaluation.
SET_FOR_BATCHES = ("num_envs", "seed")


@dataclass(frozen=True)
class WithArguments:
    """Like a `functools.partial`, but each call gets its own copy of any list or dict, which it may then change."""

    factory: Callable[..., Any]
    arguments: Mapping[str, Any]

    def __call__(self, **more: Any) -> Any:
        return self.factory(**deepcopy(dict(self.arguments)) | more)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(partial(self.factory, **self.arguments))


def is_storable(value: Any) -> bool:
    """Whether a config can hold it: a number, a text or a boolean, or a list, tuple or dict of those."""
    if type(value) in (list, tuple):
        return all(map(is_storable, value))
    if type(value) is dict:
        return all(type(key) is str and is_storable(each) for key, each in value.items())
    return type(value) in (bool, int, float, str) or isinstance(value, np.bool_ | np.integer | np.floating)


def stored_form(value: Any) -> Any:
    """Return a storable value as it is read back: with lists for tuples, and Python's numbers for NumPy's."""
    if isinstance(value, list | tuple):
        return [stored_form(each) for each in value]
    if isinstance(value, Mapping):
        return {key: stored_form(each) for key, each in value.items()}
    if isinstance(value, np.generic):
        return value.item()
    return value


class SplitFactory(NamedTuple):
    """`factory(**storable)` makes the environment. `unstorable` names the arguments that `factory` still holds."""

    factory: Callable[..., Any]
    storable: dict[str, Any]
    unstorable: list[str]


def split_factory(source: Callable[..., Any]) -> SplitFactory:
    """Take the arguments that can be stored out of a `functools.partial`."""
    if not isinstance(source, partial):
        return SplitFactory(source, {}, [])
    parameters: Mapping[str, inspect.Parameter] = {}
    # A function that is written in C may have no signature.
    with suppress(ValueError):
        parameters = inspect.signature(source.func).parameters
    names = [name for name, each in parameters.items() if each.kind == each.POSITIONAL_OR_KEYWORD]
    has_positional_only = any(each.kind == each.POSITIONAL_ONLY for each in parameters.values())
    arguments = dict(source.keywords)
    positional = source.args
    unstorable = []
    if positional and (has_positional_only or len(positional) > len(names)):
        unstorable.append("args")
    else:
        arguments = dict(zip(names, positional, strict=False)) | arguments
        positional = ()

    storable = {}
    held = {}
    for name, value in arguments.items():
        if name in SET_FOR_BATCHES and "num_envs" in parameters:
            # Only a default, and no condition of the task.
            held[name] = value
        elif is_storable(value):
            storable[name] = value
        else:
            held[name] = value
            unstorable.append(name)
    if positional or held:
        return SplitFactory(partial(source.func, *positional, **held), storable, unstorable)
    return SplitFactory(source.func, storable, unstorable)
