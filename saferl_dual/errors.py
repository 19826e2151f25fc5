"""The errors that reach users as one message, and the checks that several layers share."""

import math
from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from numbers import Integral, Real
from typing import Any

MAX_SEED = 2**32 - 1


class InputError(ValueError):
    """Bad input. The message names the cause and the fix; the command line prints it and exits with 2."""


class WorkerError(RuntimeError):
    """A process that ran environments crashed or hung. The command line prints the message and exits with 1."""


class TrainingWarning(UserWarning):
    """A diagnosis of a problem that does not stop the training or the evaluation."""


class RangeWarning(TrainingWarning):
    """A requirement cannot be met until the user states the worst that an episode can do."""


def unknown(what: str, name: object, known: Iterable[str], otherwise: str = "") -> InputError:
    """Return the error for a name that is not among `known`, with the nearest one if it looks like a misspelling."""
    names = {option.lower(): option for option in known}
    nearest = get_close_matches(str(name).lower(), names, n=1)
    if nearest:
        advice = f"Did you mean {names[nearest[0]]!r}?"
    elif otherwise:
        advice = otherwise
    else:
        advice = f"Choose from: {', '.join(names.values())}."
    return InputError(f"Unknown {what} {name!r}. {advice}")


def check_choice(what: str, name: object, known: Iterable[str]) -> None:
    options = list(known)
    if name not in options:
        raise unknown(what, name, options)


def check_probability(name: str, value: Any) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"{name} must be a probability strictly between 0 and 1 (0.05 means 5%), not {value!r}.")


def check_count(name: str, value: Any, most: int, least: int = 1) -> None:
    is_whole_number = isinstance(value, Integral) and not isinstance(value, bool)
    if not is_whole_number or not least <= int(value) <= most:
        raise InputError(f"{name} must be a whole number from {least:,} to {most:,}, not {value!r}.")


def check_seed(seed: Any) -> None:
    check_count("seed", seed, MAX_SEED, least=0)


def check_format(file: object, found: object, latest: int) -> None:
    if isinstance(found, int) and found > latest:
        raise InputError(f"{file} has format {found}, from a later saferl-dual. Upgrade this one.")


def import_extra(module: str, purpose: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(f"{purpose} needs the {extra} extra. Install it with:\n  pip install {module}") from error


def check_amount(name: str, value: Any, positive: bool = False) -> None:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    is_amount = is_number and 0 <= float(value) < math.inf
    if positive and (not is_amount or value == 0):
        raise InputError(f"{name} must be a finite number, above 0, not {value!r}.")
    if not is_amount:
        raise InputError(f"{name} must be a finite number, 0 or more, not {value!r}.")


def check_confidence(confidence: Any) -> None:
    if not isinstance(confidence, Real) or not 0.5 <= float(confidence) < 1:
        raise InputError(f"confidence must be 0.5 or more, and under 1 (0.95 means 95%), not {confidence!r}.")
