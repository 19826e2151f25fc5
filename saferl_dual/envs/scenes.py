"""An episode again, from its seed and its actions, and the interface through which a task draws it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np

from saferl_dual.envs.signals import read_cost
from saferl_dual.errors import InputError


class Moment(NamedTuple):
    """After a decision. The view is a picture that the environment has rendered, or what its task's `Drawing` takes."""

    view: Any
    reward: float = 0.0
    cost: float = 0.0


class Canvas(Protocol):
    """One window for a whole episode."""

    def draw(self, now: int, whole_path: bool = False) -> Any:
        """A Pillow image of the moment with this index."""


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
        """Those of the signals that are marked as collisions. Their sum counts no cost twice."""
        return signals

    def overview(self, passed: Sequence[Sequence[Moment]], failed: Sequence[Sequence[Moment]]) -> Overview:
        """Only with `has_overview`."""
        raise NotImplementedError


def picture_of(env: gym.Env) -> np.ndarray:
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
    if picture.dtype.kind in "fb" and picture.max() <= 1:
        picture = 255.0 * picture
    return picture[..., :3].clip(0, 255).astype(np.uint8)


def replayed(
    env: gym.Env, view: Callable[[gym.Env], Any], signals: Sequence[str], seed: int, actions: Sequence[Any]
) -> Iterator[Moment]:
    """The start, and then one for each action."""
    with closing(env):
        env.reset(seed=seed)
        yield Moment(view(env))
        for action in actions:
            _, reward, terminated, truncated, info = env.step(action)
            yield Moment(view(env), float(reward), sum(read_cost(info, name, terminated) for name in signals))
            if terminated or truncated:
                return
