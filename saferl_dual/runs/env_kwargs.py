"""The arguments of a user's factory, as a run's config holds them."""

from collections.abc import Mapping
from typing import Any

from saferl_dual.envs.arguments import is_storable, split_factory, stored_form
from saferl_dual.errors import InputError


def as_stored(env_kwargs: Any) -> dict[str, Any]:
    """Returns them as they will be read back, so that training, a resumed run and a certificate get equal values."""
    if not isinstance(env_kwargs, Mapping):
        raise InputError(f"env_kwargs must hold the factory's arguments by name, not {env_kwargs!r}.")
    for name, value in env_kwargs.items():
        if not is_storable({name: value}):
            raise InputError(
                f"env_kwargs.{name} is {value!r}, which a run's config cannot hold. Give numbers, text, booleans, "
                "lists or dicts, or set it inside the factory."
            )
    return stored_form(env_kwargs)


def of_partial(source: Any) -> dict[str, Any]:
    """Returns those that a `functools.partial` gives and a config can hold. Any other source has none."""
    return stored_form(split_factory(source).storable)


def check_are_stored(source: Any, stored: Mapping[str, Any]) -> None:
    """Refuses to resume a run on a partial that gives other arguments than the run has."""
    for name, value in of_partial(source).items():
        if stored.get(name) != value:
            raise InputError(
                f"This run's env_kwargs do not have {name} = {value!r}, as this partial does. Give the factory "
                "without it: the run's own arguments are passed again."
            )
