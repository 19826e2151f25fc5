"""The arguments of a user's factory, as a run's config holds them."""

import tomllib
from collections.abc import Mapping
from typing import Any

import tomli_w

from saferl_dual.errors import InputError


def as_stored(env_kwargs: Any) -> dict[str, Any]:
    """Returns them as they will be read back, so that training, a resumed run and a certificate get equal values."""
    if not isinstance(env_kwargs, Mapping):
        raise InputError(f"env_kwargs must hold the factory's arguments by name, not {env_kwargs!r}.")
    stored: dict[str, Any] = {}
    for name, value in env_kwargs.items():
        try:
            stored |= tomllib.loads(tomli_w.dumps({name: value}))
        except (TypeError, tomllib.TOMLDecodeError):
            raise InputError(
                f"env_kwargs.{name} is {value!r}, which a run's config cannot hold. Give Python's own numbers, text, "
                "booleans, lists or dicts, or set it inside the factory."
            ) from None
    return stored
