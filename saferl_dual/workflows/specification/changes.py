"""The changes to a stored specification that a user has named: by arguments, flags, a config or a map."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

from saferl_dual.envs.registry import EnvSource
from saferl_dual.envs.wrapped_task import unwrapped_task
from saferl_dual.errors import InputError, unknown
from saferl_dual.files.settings import merged
from saferl_dual.rl.requirements import Requirement
from saferl_dual.runs.settings import REQUIREMENT_KEYS, names_file, on_map, read_settings, with_flags, with_paths_from
from saferl_dual.runs.task_configs import specification_keys

_CERTIFICATE_KEYS = ("certificate.engine", "certificate.confidence", "certificate.action_mode")


@dataclass(frozen=True)
class Changes:
    """What is left out stays as it was stored.

    :param env: where the policy is to act; by default on its own task.
    :param settings: config keys, such as {"delta": 0.01, "certificate": {"confidence": 0.99}}.
    :param env_settings: the keys that `env` names, as a config does. The others take precedence over these.
    :param requirements: they take the place of all the stated ones.
    :param cost: the signal that takes the place of `info["cost"]`.
    :param variation: noise, delay or an argument of the factory, as in {"action_noise": 0.1}.
    :param transfer: allow a task other than the stored one.
    :param processes: whether copies of a user's own environment run in other processes.
    """

    env: EnvSource = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    env_settings: Mapping[str, Any] = field(default_factory=dict)
    requirements: Mapping[str, Requirement] | None = None
    cost: str | None = None
    variation: Mapping[str, Any] = field(default_factory=dict)
    transfer: bool = False
    processes: bool | None = None

    def with_settings(self, **keys: Any) -> "Changes":
        """A key may have dots, as in certificate.confidence. One whose value is None is not named."""
        return replace(self, settings=with_paths_from(Path(), with_flags(self.settings, **keys)))

    @property
    def all_settings(self) -> dict[str, Any]:
        return merged(self.env_settings, self.settings)

    def with_env_read(self) -> "Changes":
        """A config, a map or an environment that this package has made becomes its task, and the keys that it names."""
        made = unwrapped_task(self.env)
        if made:
            settings = made.settings
        elif names_file(self.env):
            settings = read_settings(self.env)
        elif self.env is None and "task" in self.settings:
            settings = {"task": self.settings["task"]}
        else:
            return self
        if "task" not in settings:
            raise InputError(f'{self.env} names no task. Begin it with a line such as task = "Pendulum-v1".')
        return replace(self, env=settings["task"], env_settings=settings)


def named_changes(
    env: EnvSource = None,
    *,
    maps: list[str] | None = None,
    engine: str | None = None,
    confidence: float | None = None,
    action_mode: str | None = None,
    requirements: Mapping[str, Requirement] | None = None,
    cost: str | None = None,
    transfer: bool = False,
    processes: bool | None = None,
    **bounds: float | None,
) -> Changes:
    """From the arguments that `certify` and `compare` share with their commands. `bounds` are config keys."""
    changes = Changes(
        str(env) if isinstance(env, PathLike) else env,
        settings=on_map({}, maps),
        requirements=requirements,
        cost=cost,
        transfer=transfer,
        processes=processes,
    )
    return changes.with_settings(
        **bounds,
        **{
            "certificate.engine": engine,
            "certificate.confidence": confidence,
            "certificate.action_mode": action_mode,
        },
    )


def check_is_specified(key: str) -> None:
    """A key of the training, such as ppo.gamma, would change nothing."""
    known = (*specification_keys(), "env_kwargs", *REQUIREMENT_KEYS)
    if key.partition(".")[0] not in known and key not in _CERTIFICATE_KEYS:
        raise unknown("key of a specification", key, [*known, *_CERTIFICATE_KEYS])
