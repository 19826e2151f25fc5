"""Which spaces are supported, and batches of their values."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.vec_env import VecTransposeImage
from torch import Tensor

from saferl_dual.envs.batched import Observation
from saferl_dual.errors import InputError

_ARRAYS = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
# Beyond this a limit stands for "none", and squares overflow float32.
_WIDEST_ACTION = 1e15


def parts_of(value: Any) -> list[Any]:
    """Of an observation or of its space."""
    return list(value.values()) if isinstance(value, (dict, spaces.Dict)) else [value]


def map_observation(function: Callable[..., Any], first: Observation, *others: Observation) -> Observation:
    """The first may be a space."""
    if not isinstance(first, Tensor) and isinstance(first, (dict, spaces.Dict)):
        return {key: function(part, *(other[key] for other in others)) for key, part in first.items()}
    return function(first, *others)


def to_numpy(value: Observation) -> Any:
    return map_observation(lambda part: np.array(part.cpu().numpy() if torch.is_tensor(part) else part), value)


def to_tensor(value: Any) -> Tensor:
    """A tensor stays where it is, and anything else is copied."""
    return value if isinstance(value, Tensor) else torch.from_numpy(np.array(value))


def choose_rows(chosen: Tensor, first: Observation, second: Observation) -> Observation:
    """The rows of `first` where `chosen`, [N], and of `second` elsewhere."""
    return map_observation(lambda a, b: torch.where(chosen.view(-1, *[1] * (a.ndim - 1)), a, b), first, second)


@cache
def _torch_type(kind: np.dtype) -> torch.dtype:
    return getattr(torch, kind.name)


def batch_of(space: spaces.Space, values: Any, count: int, device: torch.device, what: str) -> Observation:
    """A copy of `count` values, as tensors with the space's shape and type."""

    def convert(part: spaces.Space, rows: Any) -> Tensor:
        # An array is copied by numpy, which is quicker on few numbers.
        is_tensor, shape = isinstance(rows, Tensor), (count, *(part.shape or ()))
        rows = (
            rows.to(device, _torch_type(part.dtype), copy=True)
            if is_tensor
            else torch.from_numpy(np.array(rows, part.dtype)).to(device)
        )
        if rows.shape != shape and rows.squeeze().shape != tuple(size for size in shape if size != 1):
            raise ValueError(f"{count} of them have the shape {tuple(rows.shape)}")
        return rows if rows.shape == shape else rows.reshape(shape)

    try:
        return map_observation(convert, space, values)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise InputError(f"The {what}s do not fit the {what}_space, {space}: {error}.") from error


def is_channels_last(space: Any) -> bool:
    return is_image_space(space) and not is_image_space_channels_first(space)


def network_space(space: spaces.Space) -> spaces.Space:
    """As SB3's networks take it, with an image's channels first."""
    parts = map_observation(
        lambda part: VecTransposeImage.transpose_space(part) if is_channels_last(part) else part, space
    )
    return spaces.Dict(list(parts.items())) if isinstance(parts, dict) else parts


def check_spaces(observations: spaces.Space, actions: spaces.Space) -> None:
    """Refuse what cannot be held in tensors."""
    is_dict = isinstance(observations, spaces.Dict)
    for key, part in observations.items() if isinstance(observations, spaces.Dict) else [("", observations)]:
        if not isinstance(part, _ARRAYS):
            if isinstance(part, spaces.Tuple | spaces.Dict):
                remedy = "gymnasium.wrappers.FlattenObservation"
            else:
                remedy = f"gymnasium.wrappers.{'FilterObservation, to drop it' if is_dict else 'TransformObservation'}"
            where = f"The observation's part {key!r}" if is_dict else "The observation"
            raise InputError(f"{where} is a {type(part).__name__}, which is not supported. Wrap it in {remedy}.")
    if not isinstance(actions, _ARRAYS):
        raise InputError(
            f"The action is a {type(actions).__name__}, which is not supported. Offer a Box, Discrete or "
            "MultiDiscrete through gymnasium.wrappers.TransformAction."
        )


def check_learnable(observations: spaces.Space, actions: spaces.Space) -> None:
    """Refuse what a network would misread, or would answer with actions outside their space."""
    check_spaces(observations, actions)
    for what, space in [*(("observation", part) for part in parts_of(observations)), ("action", actions)]:
        if fault := _fault_of(space, is_action=what == "action"):
            wrapper = "FlattenObservation" if what == "observation" else "TransformAction"
            raise InputError(
                f"The {what} space {space} is not supported: {fault}, through gymnasium.wrappers.{wrapper}."
            )


def _fault_of(space: Any, is_action: bool) -> str | None:
    if np.any(getattr(space, "start", 0)):
        return "it does not start at 0. Count from 0"
    if len(space.shape) > 1 and isinstance(space, (spaces.MultiDiscrete, *[spaces.MultiBinary] * is_action)):
        return "it has several axes. Make it flat"
    if is_action and isinstance(space, spaces.Box):
        if space.dtype.kind != "f":
            return "it holds whole numbers. Offer a MultiDiscrete"
        if max(np.abs(space.low).max(), np.abs(space.high).max()).item() > _WIDEST_ACTION:
            return "it needs finite limits. Offer a Box over the range that is of use"
    return None
