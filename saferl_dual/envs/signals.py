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
# Where `ActionRepeat` leaves the infos and the observations of the steps that it joined.
HELD_INFOS, HELD_OBSERVATIONS = "held_infos", "held_observations"
_NOT_THE_USERS = ("TimeLimit.truncated", "terminal_observation", HELD_INFOS, HELD_OBSERVATIONS)


def signal_name(signal: Signal) -> str:
    return signal if isinstance(signal, str) else getattr(signal, "__name__", type(signal).__name__)


def checked_cost(value: Any, source: str) -> float:
    try:
        cost = float(value.item() if isinstance(value, np.ndarray) else value)
    except (TypeError, ValueError):
        cost = math.nan
    if not 0 <= cost < math.inf:
        raise InputError(f"{source} must be one finite number, 0 or more, not {value!r}.")
    return cost


def keys_of(name: str) -> tuple[str, str]:
    """Safety-Gymnasium's way of naming a part of the cost works too."""
    return name, f"cost_{name}"


def clearance_key(name: str) -> str:
    return "clearance" if name == "cost" else f"clearance_{name.removeprefix('cost_')}"


def read_cost(info: Mapping[str, Any], name: str = "cost", terminated: bool = False) -> float:
    """The cost of one decision. A missing one is an error, never 0: that would certify anything."""
    for key in keys_of(name):
        if key in info:
            cost = checked_cost(info[key], f'info["{key}"]')
            return _over_held_steps(info[HELD_INFOS], key, cost) if HELD_INFOS in info else cost
    if name == TERMINATED:
        return float(terminated)
    raise missing_cost(info, name)


def _over_held_steps(held: Sequence[Mapping[str, Any]], key: str, reported: float) -> float:
    """`ActionRepeat` reports the sum of "cost", and the last of any other key. A wrapper around it may rescale them."""
    total = sum(read_cost(each, key) for each in held) if any(key in each for each in held) else None
    if total is None or (reported and not total):
        raise unseen_steps(f'info["{key}"] is set by a wrapper outside ActionRepeat')
    return reported if key == "cost" else max(total, reported)


def unseen_steps(cause: str) -> InputError:
    return InputError(
        f"{cause}, so the steps in between two decisions would go unseen, with any collision in them. Make "
        "ActionRepeat the outermost wrapper."
    )


def last_step(info: dict[str, Any]) -> dict[str, Any]:
    """An environment that resets by itself describes the reset in its info, and the step under "final_info"."""
    final = info.get("final_info")
    return info | dict(final) if isinstance(final, Mapping) else info


def function_cost(function: Callable[..., Any], seen: Any, action: Any, after: Any, info: dict[str, Any]) -> float:
    """The cost of one decision, over every step for which its action was held."""
    steps = [(after, info)]
    if HELD_OBSERVATIONS in info:
        steps = [(each, info | own) for each, own in zip(info[HELD_OBSERVATIONS], info[HELD_INFOS], strict=True)]
        if not _is_same(steps[-1][0], after):
            raise unseen_steps("A wrapper outside ActionRepeat changes the observations that a cost function reads")
    total = 0.0
    for each, own in steps:
        total, seen = total + checked_cost(function(seen, action, each, own), f"The cost {signal_name(function)}"), each
    return total


def _is_same(first: Any, second: Any) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_is_same(first[key], second[key]) for key in first)
    is_alike = not isinstance(first, dict) and not isinstance(second, dict) and np.shape(first) == np.shape(second)
    return is_alike and np.allclose(first, second, rtol=1e-3)


def missing_cost(info: Mapping[str, Any], name: str) -> InputError:
    keys = sorted(str(key) for key in info if key not in _NOT_THE_USERS and not str(key).startswith("_"))
    nearest = get_close_matches(name, [key.removeprefix("cost_") for key in keys], n=1)
    hint = (
        f"Did you mean {nearest[0]!r}?"
        if nearest
        else (f'If a termination is the failure, give --fail-on terminated, or in Python cost="{TERMINATED}".')
    )
    return InputError(
        f"The environment gives no {'cost' if name == 'cost' else f'cost named {name!r}'}. Every step must set "
        f'info["{name}"]: 0 when it is safe, above 0 when it is not. This step\'s info has the keys {keys}. {hint}'
    )
