"""The `Task` interface: what is to be done, under which conditions, and which simulators can run it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from saferl_dual.envs.scenes import Drawing


class OwnRequirement(NamedTuple):
    """P(an episode has any `cost`) ≤ `bound`, which a task requires of every policy."""

    bound: float
    cost: str


class StoredFile(NamedTuple):
    """A copy, for a run's folder, of the files that a config key names."""

    name: str
    content: bytes


@dataclass(frozen=True)
class Task(ABC):
    """A subclass adds its conditions as fields, and writes `names` and `engine_types`. The rest is optional.

    Making one is cheap: it reads no file, and imports nothing of the user's.
    """

    # The cost that is 1 in an episode which ends without reaching its goal, if the task has such a cost.
    missed_goal_cost: ClassVar[str | None] = None

    name: str

    @classmethod
    @abstractmethod
    def names(cls) -> Collection[str]:
        """Those by which users ask for it."""

    @classmethod
    def refuse_unsupported(cls, name: str) -> None:
        """Raise for a name that looks like one of its own, to say why that is not supported."""
        return

    @abstractmethod
    def engine_types(self) -> Sequence[type[Any]]:
        """The subclasses of `Engine` that can run it, the fastest first."""

    @classmethod
    def engine_around(cls, env: Any) -> Any:
        """The `Engine` for an environment that a user has made of this task's simulator; otherwise None."""
        return None

    def conditions(self) -> dict[str, Any]:
        """What a specification holds beside the name, as JSON would."""
        return {}

    def own_requirements(self, delta: float) -> Mapping[str, OwnRequirement]:
        """By name, beside those that the user states. `delta` is the user's bound on collisions."""
        return {}

    def worst_cost(self, signal: str) -> float | None:
        """The most that an episode can cost on this signal, where the task knows that."""
        return None

    def time_limit(self) -> int | None:
        """The most simulator steps that an episode can have, where the task knows that."""
        return None

    def stored_files(self) -> Mapping[str, StoredFile]:
        """By dotted config key."""
        return {}

    def notes(self) -> Sequence[str]:
        """What a user should hear before the work begins."""
        return ()

    @property
    def measured_costs(self) -> tuple[str, ...]:
        """The costs that `measures` and `diagnoses` read."""
        return ()

    @property
    def measures_every_episode(self) -> bool:
        """Whether `measures` needs all of a certificate's episodes, and not only the first few hundred."""
        return False

    def measures(self, length: np.ndarray, goals: np.ndarray, costs: np.ndarray) -> Mapping[str, float]:
        """What else a certificate reports, from the totals of episodes."""
        return {}

    def diagnoses(self, length: np.ndarray, goals: np.ndarray, costs: np.ndarray) -> Sequence[str]:
        """Why the episodes fail, from the same totals. It is asked only if a requirement is not shown to be met."""
        return ()

    @classmethod
    def describe(cls, course: Mapping[str, Any], measures: Mapping[str, float]) -> Sequence[str]:
        """A certificate's `course` and `measures` in sentences, if they are of this task's form."""
        return ()

    def drawing(self) -> Drawing | None:
        """None leaves pictures to the environment's own rendering."""
        return None
