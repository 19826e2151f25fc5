"""Reading a step's costs from its info. Worker processes import this, so it loads no torch."""

import math
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np

from saferl_dual.errors import InputError

# A key of `info`, or a function of (observation, action, next_observation, info).
Signal = str | Callable[[Any, Any, Any, dict[str, Any]], float]
# The signal that is 1 on a step that terminates its episode. It needs no key in `info`.
TERMINATED = "terminated"
# The keys under which `ActionRepeat` keeps the infos and the observations of all steps for which it held an action.
HELD_INFOS = "held_infos"
HELD_OBSERVATIONS = "held_observations"
_INTERNAL_KEYS = ("TimeLimit.truncated", "terminal_observation", HELD_INFOS, HELD_OBSERVATIONS)


def signal_name(signal: Signal) -> str:
    if isinstance(signal, str):
        return signal
    return getattr(signal, "__name__", type(signal).__name__)


def checked_cost(value: Any, source: str) -> float:
    """Return the value as a float, or refuse it by the name `source` if it is not a valid cost."""
    try:
        cost = float(value.item() if isinstance(value, np.ndarray) else value)
    except (TypeError, ValueError):
        cost = math.nan
    if not 0 <= cost < math.inf:
        raise InputError(f"{source} must be one finite number, 0 or more, not {value!r}.")
    return cost


def keys_of(name: str) -> tuple[str, str]:
    """Return the keys of `info` that may hold this cost. Many environments name a part of the cost cost_NAME."""
    return name, f"cost_{name}"


def clearance_key(name: str) -> str:
    if name == "cost":
        return "clearance"
    return f"clearance_{name.removeprefix('cost_')}"


def read_cost(info: Mapping[str, Any], name: str = "cost", terminated: bool = False) -> float:
    """Return a step's cost. A missing cost is an error: read as 0, it would certify anything."""
    for key in keys_of(name):
        if key in info:
            cost = checked_cost(info[key], f'info["{key}"]')
            if HELD_INFOS in info:
                return _over_held_steps(info[HELD_INFOS], key, cost)
            return cost
    if name == TERMINATED:
        return float(terminated)
    raise missing_cost(info, name)


def _over_held_steps(held_infos: Sequence[Mapping[str, Any]], key: str, reported: float) -> float:
    """Return the cost over all the steps of a repeated action.

    `ActionRepeat` reports the sum for "cost", and the last value for any other key. A wrapper around it may have
    rescaled what was `reported`.
    """
    is_set_inside = any(key in info for info in held_infos)
    total = 0.0
    if is_set_inside:
        total = sum(read_cost(info, key) for info in held_infos)
    if not is_set_inside or (reported > 0 and total == 0):
        raise unseen_steps(f'info["{key}"] is set by a wrapper outside ActionRepeat')
    if key == "cost":
        return reported
    return max(total, reported)


def unseen_steps(cause: str) -> InputError:
    return InputError(
        f"{cause}, so the steps in between two decisions would go unseen, with any collision in them. Make "
        "ActionRepeat the outermost wrapper."
    )


def last_step(info: dict[str, Any]) -> dict[str, Any]:
    """Return the info of the step itself. An environment that has just reset itself keeps that in "final_info"."""
    final_info = info.get("final_info")
    if isinstance(final_info, Mapping):
        return info | dict(final_info)
    return info


def function_cost(function: Callable[..., Any], before: Any, action: Any, after: Any, info: dict[str, Any]) -> float:
    """Return a cost function's sum over every step for which an action was held."""
    observations = [after]
    infos = [info]
    if HELD_OBSERVATIONS in info:
        observations = info[HELD_OBSERVATIONS]
        infos = [info | held_info for held_info in info[HELD_INFOS]]
        if not _is_same(observations[-1], after):
            raise unseen_steps("A wrapper outside ActionRepeat changes the observations that a cost function reads")
    total = 0.0
    for observation, step_info in zip(observations, infos, strict=True):
        cost = function(before, action, observation, step_info)
        total += checked_cost(cost, f"The cost {signal_name(function)}")
        before = observation
    return total


def _is_same(first: Any, second: Any) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_is_same(first[key], second[key]) for key in first)
    if isinstance(first, dict) or isinstance(second, dict):
        return False
    return np.shape(first) == np.shape(second) and np.allclose(first, second, rtol=1e-3)


def missing_cost(info: Mapping[str, Any], name: str) -> InputError:
    keys = sorted(str(key) for key in info if key not in _INTERNAL_KEYS and not str(key).startswith("_"))
    nearest = get_close_matches(name, [key.removeprefix("cost_") for key in keys], n=1)
    if nearest:
        hint = f"Did you mean {nearest[0]!r}?"
    else:
        hint = f'If a termination is the failure, give --fail-on terminated, or in Python cost="{TERMINATED}".'
    what = "cost" if name == "cost" else f"cost named {name!r}"
    return InputError(
        f'The environment gives no {what}. Every step must set info["{name}"]: 0 when it is safe, above 0 when it is '
        f"not. This step's info has the keys {keys}. {hint}"
    )
