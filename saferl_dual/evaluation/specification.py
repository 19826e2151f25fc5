"""The specification: everything that a verdict is about, as one frozen value."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from saferl_dual.envs.own_environment import GymnasiumEngine
from saferl_dual.errors import InputError, check_choice, check_confidence
from saferl_dual.evaluation.episodes import ACTION_MODES
from saferl_dual.evaluation.min_return import RETURN, MinReturn
from saferl_dual.rl.requirements import CONFIDENCE, KINDS, Requirement
from saferl_dual.stats.verdicts import each_confidence

SPECIFICATION_FORMAT = 2
# Format 2 adds `env_kwargs`, which a reader of format 1 would drop. Without them, that reader is still right.
_FORMAT_WITHOUT_ENV_KWARGS = 1


@dataclass(frozen=True)
class Specification:
    """The policy, the task with all its conditions, the requirements, the confidence and the action mode.

    :param policy: its hash. A stored specification has none, since it lies in the policy's own files.
    :param task: its name. That of a stored specification is None if the policy does not know it, and so is `engine`.
    :param wrapped_task: the name of this package's task, if `task` is a user's wrapper around one.
    :param conditions: what `Task.conditions` gives.
    :param env_kwargs: the arguments of a user's factory.
    :param variation: the noise, delay or argument of a factory that `--vary` has added.
    :param stated: the requirements that the user gave. If there are none, δ is only a yardstick.
    :param requirements: those that are judged: the stated ones, with any cost range that the task knows, and its own.
    :param files: the paths of the files that `conditions` names, by dotted config key, if they are at hand.
    """

    policy: str | None = None
    task: str | None = None
    engine: str | None = None
    wrapped_task: str | None = None
    conditions: Mapping[str, Any] = field(default_factory=dict)
    env_kwargs: Mapping[str, Any] = field(default_factory=dict)
    variation: Mapping[str, Any] = field(default_factory=dict)
    stated: Mapping[str, Requirement] = field(default_factory=dict)
    requirements: Mapping[str, Requirement] = field(default_factory=dict)
    min_return: MinReturn | None = None
    confidence: float = CONFIDENCE
    action_mode: str = "mean"
    files: Mapping[str, tuple[str, ...]] = field(default_factory=dict, compare=False)

    def __post_init__(self) -> None:
        check_confidence(self.confidence)
        check_choice("action mode", self.action_mode, ACTION_MODES)
        if self.min_return and RETURN in self.requirements:
            raise InputError(f'min_return is the requirement named "{RETURN}". Give yours another name.')

    @property
    def has_bound(self) -> bool:
        return bool(self.stated)

    @property
    def course(self) -> dict[str, Any] | None:
        """The conditions as a certificate holds them: those of the table "course" stand at the top."""
        return dict(self.conditions.get("course", self.conditions)) or None

    @property
    def each_confidence(self) -> float:
        """For each requirement, so that their bounds hold together."""
        return each_confidence(self.confidence, len(self.requirements) + bool(self.min_return))

    @property
    def described_env_kwargs(self) -> dict[str, Any]:
        """As a certificate lists them, with any value that `--vary` has set."""
        return _as_json({key: self.variation.get(key, value) for key, value in self.env_kwargs.items()})

    def differences(self, stored: "Specification") -> dict[str, dict[str, Any]]:
        """By dotted key, each value that differs from the stored one: {"stored": ..., "judged": ...}."""
        old = stored._values()
        new = self._values()
        if stored.task is None:
            old["task"] = self.task
        if stored.engine is None:
            old["engine"] = self.engine
        # A user's own environment keeps its conditions in its code, where they cannot be compared.
        is_stored_known = stored.conditions or (stored.task and stored.engine != GymnasiumEngine.name)
        is_judged_known = self.conditions or self.engine != GymnasiumEngine.name
        if is_stored_known and is_judged_known:
            old |= stored.conditions
            new |= self.conditions
        return differing_values(_as_json(old), _as_json(new))

    def _values(self) -> dict[str, Any]:
        # A range that the task supplies is no change that anybody made.
        requirements = self.described_requirements() | {name: each.to_dict() for name, each in self.stated.items()}
        return {
            "task": self.task,
            "engine": self.engine,
            "env_kwargs": self.env_kwargs,
            **self.variation,
            "requirements": requirements,
            "confidence": float(self.confidence),
            "action_mode": self.action_mode,
        }

    def to_json(self) -> str:
        """For a policy's own file, so without its hash, and with no path of this machine."""
        stored = {
            "format": SPECIFICATION_FORMAT if self.env_kwargs else _FORMAT_WITHOUT_ENV_KWARGS,
            "task": self.task,
            "engine": self.engine,
            "wrapped_task": self.wrapped_task,
            "conditions": self.conditions,
            "env_kwargs": self.env_kwargs,
            "stated": {name: _requirement_to_dict(each) for name, each in self.stated.items()},
            "requirements": {name: _requirement_to_dict(each) for name, each in self.requirements.items()},
            "min_return": self.min_return and self.min_return.to_dict(),
            "confidence": float(self.confidence),
            "action_mode": self.action_mode,
        }
        return json.dumps(_as_json(stored))

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Specification":
        """From what `to_json` wrote, once that is parsed."""
        min_return = stored["min_return"]
        return cls(
            task=stored["task"],
            engine=stored["engine"],
            wrapped_task=stored["wrapped_task"],
            conditions=stored["conditions"],
            env_kwargs=stored.get("env_kwargs", {}),
            stated={name: _requirement_from(each) for name, each in stored["stated"].items()},
            requirements={name: _requirement_from(each) for name, each in stored["requirements"].items()},
            min_return=min_return and MinReturn(min_return["bound"], min_return.get("worst_return")),
            confidence=stored["confidence"],
            action_mode=stored["action_mode"],
        )

    def described_requirements(self) -> dict[str, dict[str, Any]]:
        """As a certificate lists them, the least return included."""
        described = {name: each.to_dict() for name, each in self.requirements.items()}
        if self.min_return:
            described[RETURN] = self.min_return.to_dict()
        return described


def differing_values(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> dict[str, dict[str, Any]]:
    """Tables are compared key by key. A value that one side lacks is None there."""
    found: dict[str, dict[str, Any]] = {}
    for key in {**old, **new}:
        before = old.get(key)
        after = new.get(key)
        if isinstance(before, Mapping) and isinstance(after, Mapping):
            found |= differing_values(before, after, f"{prefix}{key}.")
        elif _as_json(before) != _as_json(after):
            found[f"{prefix}{key}"] = {"stored": before, "judged": after}
    return found


def _as_json(value: Any) -> Any:
    """With lists for tuples and Python's numbers for NumPy's, so that a value equals its stored form."""
    return json.loads(json.dumps(value, default=_for_json))


def _for_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return str(value)


class _LostFunction:
    """Stands for a cost function, which no file holds. A key of `info` with its name could be anything else."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, *step: Any) -> NoReturn:
        raise InputError(
            f"This policy's cost was the function {self.__name__}, and its file holds no code. Give the requirements "
            "again in Python, or name a key of info with --cost."
        )


def _requirement_to_dict(requirement: Requirement) -> dict[str, Any]:
    return requirement.to_dict() | {"cost_is_function": callable(requirement.cost)}


def _requirement_from(stored: Mapping[str, Any]) -> Requirement:
    arguments = dict(stored)
    kind = KINDS[arguments.pop("kind")]
    if arguments.pop("cost_is_function"):
        arguments["cost"] = _LostFunction(arguments["cost"])
    return kind(**arguments)
