"""Batches of observations and actions, and the checks of which spaces are supported."""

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
# The least side, in pixels, that the strides of SB3's CNN allow. A smaller image is read as a flat vector.
_MIN_CNN_SIDE = 36
_SEVERAL_AXES = "it has several axes. Make it flat"


def parts_of(value: Any) -> list[Any]:
    """Return the values of a Dict observation or space. Anything else is its own only part."""
    if isinstance(value, (dict, spaces.Dict)):
        return list(value.values())
    return [value]


def map_observation(function: Callable[..., Any], first: Observation, *others: Observation) -> Observation:
    """Apply a function to the matching parts of some observations. The first may be a space."""
    # The test for a tensor comes first because it is quicker.
    if isinstance(first, Tensor) or not isinstance(first, (dict, spaces.Dict)):
        return function(first, *others)
    result = {}
    for key, part in first.items():
        other_parts = [other[key] for other in others]
        result[key] = function(part, *other_parts)
    return result


def to_numpy(value: Observation) -> Any:
    """Return a copy of an observation, or of any tensor or array, as arrays."""
    return map_observation(_array_copy, value)


def _array_copy(part: Any) -> np.ndarray:
    if torch.is_tensor(part):
        part = part.cpu().numpy()
    return np.array(part)


def to_tensor(value: Any) -> Tensor:
    """Return a tensor as it is, and a copy of anything else as a tensor."""
    if isinstance(value, Tensor):
        return value
    return torch.from_numpy(np.array(value))


def choose_rows(chosen: Tensor, first: Observation, second: Observation) -> Observation:
    """Return the rows of `first` where `chosen`, [N], is true, and those of `second` elsewhere."""

    def choose(first_rows: Tensor, second_rows: Tensor) -> Tensor:
        other_axes = (1,) * (first_rows.ndim - 1)
        return torch.where(chosen.view(-1, *other_axes), first_rows, second_rows)

    return map_observation(choose, first, second)


@cache
def _torch_type(kind: np.dtype) -> torch.dtype:
    return getattr(torch, kind.name)


def batch_of(space: spaces.Space, values: Any, count: int, device: torch.device, what: str) -> Observation:
    """Return a copy of `count` values, as tensors with the space's shape and type. `what` names them in an error."""

    def convert(part: spaces.Space, rows: Any) -> Tensor:
        if isinstance(rows, Tensor):
            rows = rows.to(device, _torch_type(part.dtype), copy=True)
        else:
            # NumPy copies a few numbers more quickly than torch does.
            rows = torch.from_numpy(np.array(rows, part.dtype)).to(device)
        shape = (count, *(part.shape or ()))
        if rows.shape == shape:
            return rows
        # Only axes of size 1 may be added or dropped.
        if rows.squeeze().shape != tuple(size for size in shape if size != 1):
            raise ValueError(f"{count} of them have the shape {tuple(rows.shape)}")
        return rows.reshape(shape)

    try:
        return map_observation(convert, space, values)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise InputError(f"The {what}s do not fit the {what}_space, {space}: {error}.") from error


def choices_of(space: Any) -> Any:
    """Return how many values each entry of a discrete action can take."""
    if isinstance(space, spaces.MultiBinary):
        return 2
    if isinstance(space, spaces.Discrete):
        return space.n
    return space.nvec


def is_channels_last(space: Any) -> bool:
    return is_image_space(space) and not is_image_space_channels_first(space)


def suits_cnn(space: Any) -> bool:
    """Return whether it is an image, channels first, that is large enough for SB3's CNN."""
    return is_image_space(space) and min(space.shape[1:]) >= _MIN_CNN_SIDE


def has_large_image(space: spaces.Space) -> bool:
    return any(map(suits_cnn, parts_of(network_space(space))))


def network_space(space: spaces.Space) -> spaces.Space:
    """Return the space as SB3's networks take it, with an image's channels first."""
    parts = map_observation(_channels_first, space)
    if isinstance(parts, dict):
        # As a list, so that Dict keeps the order of the keys.
        return spaces.Dict(list(parts.items()))
    return parts


def _channels_first(space: Any) -> spaces.Space:
    if is_channels_last(space):
        return VecTransposeImage.transpose_space(space)
    return space


def check_spaces(observations: spaces.Space, actions: spaces.Space) -> None:
    """Refuse spaces whose values cannot be held in tensors."""
    if isinstance(observations, spaces.Dict):
        for key, part in observations.items():
            _check_observation_part(part, f"The observation's part {key!r}", "FilterObservation, to drop it")
    else:
        _check_observation_part(observations, "The observation", "TransformObservation")
    if not isinstance(actions, _ARRAYS):
        raise InputError(
            f"The action is a {type(actions).__name__}, which is not supported. Offer a Box, Discrete or "
            "MultiDiscrete through gymnasium.wrappers.TransformAction."
        )


def _check_observation_part(part: spaces.Space, name: str, wrapper: str) -> None:
    if isinstance(part, _ARRAYS):
        return
    if isinstance(part, spaces.Tuple | spaces.Dict):
        wrapper = "FlattenObservation"
    raise InputError(
        f"{name} is a {type(part).__name__}, which is not supported. Wrap it in gymnasium.wrappers.{wrapper}."
    )


def check_learnable(observations: spaces.Space, actions: spaces.Space) -> None:
    """Refuse spaces that a network would misread, or would answer with actions outside their space."""
    check_spaces(observations, actions)
    for part in parts_of(observations):
        fault = _observation_fault(part)
        if fault is not None:
            raise _not_learnable("observation", part, fault, "FlattenObservation")
    fault = _action_fault(actions)
    if fault is not None:
        raise _not_learnable("action", actions, fault, "TransformAction")


def _not_learnable(what: str, space: spaces.Space, fault: str, wrapper: str) -> InputError:
    return InputError(f"The {what} space {space} is not supported: {fault}, through gymnasium.wrappers.{wrapper}.")


def _observation_fault(space: Any) -> str | None:
    if np.any(getattr(space, "start", 0)):
        return "it does not start at 0. Count from 0"
    if isinstance(space, spaces.MultiDiscrete) and len(space.shape) > 1:
        return _SEVERAL_AXES
    return None


def _action_fault(space: Any) -> str | None:
    """An action space has the limits of an observation space, and some more."""
    if isinstance(space, spaces.MultiBinary) and len(space.shape) > 1:
        return _SEVERAL_AXES
    return _observation_fault(space)
