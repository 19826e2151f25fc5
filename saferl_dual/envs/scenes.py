"""Replaying an episode from its seed and its actions, and the interface through which a task draws it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np

from saferl_dual.envs.signals import read_cost
from saferl_dual.errors import InputError


class Moment(NamedTuple):
    """The state after a step. `view` is a picture that the environment rendered, or what its `Drawing` takes."""

    view: Any
    reward: float = 0.0
    cost: float = 0.0


class Canvas(Protocol):
    """Draws the moments of one episode, all in the same frame."""

    def draw(self, now: int, whole_path: bool = False) -> Any:
        """Return a Pillow image of the moment with this index."""


class Overview(NamedTuple):
    """Many episodes in a few pictures: a legend, and each PNG by its caption."""

    legend: str
    pictures: Mapping[str, bytes]


class Drawing(ABC):
    """How a task's episodes look from above."""

    legend: str
    has_overview = False

    @abstractmethod
    def canvas(self, episode: Sequence[Moment]) -> Canvas: ...

    def collisions(self, signals: Sequence[str]) -> Sequence[str]:
        """Return the signals to draw as collisions. Their sum must count no cost twice."""
        return signals

    def overview(self, passed: Sequence[Sequence[Moment]], failed: Sequence[Sequence[Moment]]) -> Overview:
        """Draw many episodes together. It is called only if `has_overview` is set."""
        raise NotImplementedError


def picture_of(env: gym.Env) -> np.ndarray:
    """Render the environment as [height, width, 3] of uint8."""
    try:
        picture: Any = env.render()
    except NotImplementedError:
        picture = None
    except Exception as error:
        raise InputError(f"The environment cannot render: {type(error).__name__}: {error}") from error
    if not (isinstance(picture, np.ndarray) and picture.ndim == 3 and picture.shape[2] in (3, 4)):
        raise InputError(
            "The environment gives no picture. Let its render() return an RGB array, [height, width, 3] of uint8, "
            'when its render_mode is "rgb_array".'
        )
    is_float_or_bool = picture.dtype.kind in "fb"
    if is_float_or_bool and picture.max() <= 1:
        picture = 255.0 * picture
    return picture[..., :3].clip(0, 255).astype(np.uint8)


def replayed(
    env: gym.Env, view: Callable[[gym.Env], Any], signals: Sequence[str], seed: int, actions: Sequence[Any]
) -> Iterator[Moment]:
    """Yield the moment after the reset, and then one after each action. This closes the environment."""
    with closing(env):
        env.reset(seed=seed)
        yield Moment(view(env))
        for action in actions:
            _, reward, terminated, truncated, info = env.step(action)
            cost = sum(read_cost(info, name, terminated) for name in signals)
            yield Moment(view(env), float(reward), cost)
            if terminated or truncated:
                return
