"""The controller that a user gives to `train`: opening it, checking that it can act, and knowing it again."""

from dataclasses import dataclass, replace
from os import PathLike, fspath
from typing import Any

import numpy as np

from saferl_dual.envs.engine import Engine
from saferl_dual.envs.factories import name_of
from saferl_dual.envs.seeds import Purpose
from saferl_dual.envs.step_count import OutOfSteps
from saferl_dual.errors import InputError
from saferl_dual.evaluation.certification import Certification
from saferl_dual.evaluation.choosing import Choosing, pair_count
from saferl_dual.evaluation.episodes import EvaluationSettings, Source, run_all
from saferl_dual.evaluation.memory_check import has_memory
from saferl_dual.evaluation.policies import Policy
from saferl_dual.runs.config import Config
from saferl_dual.runs.folder import RunFolder
from saferl_dual.runs.metrics import read_metrics
from saferl_dual.runs.weights import read_weights
from saferl_dual.workflows.check import refuse_fatal_faults
from saferl_dual.workflows.policies import open_policy


@dataclass(frozen=True)
class OwnController:
    """`name` is the one that the user gave, or else the object's module:name."""

    name: str
    policy: Policy

    @classmethod
    def open(cls, given: Any, trust: bool, device: str | None) -> "OwnController":
        policy = open_policy(given, trust, device or "auto")
        if isinstance(given, str | PathLike):
            return cls(fspath(given), policy)
        return cls(name_of(given), policy)

    def recorded_in(self, config: Config, engine: Engine) -> Config:
        """Check that it can act, and return the config with its hash. One whose hash changes as it acts gets none."""
        if not config.has_bound:
            raise InputError("A controller is compared under a requirement. Give --delta or --cost-limit.")
        if config.augmented:
            raise InputError("An augmented run cannot start from a controller. Train one run for each bound.")
        before = self._hash()
        self.try_out(config, engine)
        if self._hash() != before:
            return replace(config, controller_hash=None)
        return replace(config, controller_hash=before)

    def policy_settings(self, config: Config, engine: Engine) -> dict[str, Any]:
        """Return the keys of `[policy]` that a clone of it needs."""
        settings: dict[str, Any] = {}
        if has_memory(self.policy, self._one_episode(config, engine)):
            settings["memory"] = True
        if self.policy.action_repeat:
            settings["action_repeat"] = self.policy.action_repeat
        return settings

    def check_is_recorded(self, config: Config) -> None:
        """Refuse another controller than the one that the run began with."""
        if not config.controller:
            raise InputError("This run began with no controller. Leave it out, or train a new run.")
        if config.controller_hash:
            is_same = self._hash() == config.controller_hash
        else:
            is_same = self.name == config.controller
        if not is_same:
            raise InputError(
                f"This run began with the controller {config.controller}, and {self.name} is another one, or has "
                "changed since. Give the first one again, or train a new run."
            )

    def choosing(self, plan: Certification, run: RunFolder, config: Config, source: Source) -> Choosing:
        """Set it beside the trained policy of the `run`, whose certification is the `plan`."""
        training_steps = read_metrics(run)["steps"].max(initial=0)
        _, description = read_weights(run)
        # The stored length counts the decisions before the last.
        longest_episode = (description["longest_episode"] + 1) * config.policy.action_repeat
        pairs = pair_count(plan, training_steps, longest_episode)
        return Choosing(plan, self.policy, self.name, config.controller_hash, pairs, source)

    def _hash(self) -> str:
        self.policy.forget()
        return self.policy.identity()

    def _one_episode(self, config: Config, engine: Engine) -> EvaluationSettings:
        action_mode = config.certificate.action_mode
        return EvaluationSettings.of(engine, config.all_requirements, 1, config.seed, Purpose.COMPARISON, action_mode)

    def try_out(self, config: Config, engine: Engine) -> tuple[int, np.ndarray]:
        """Check that it can act for an episode, and return that episode's steps and costs."""
        settings = self._one_episode(config, engine)
        try:
            table = run_all(self.policy, settings)
        except OutOfSteps:
            raise
        except Exception as error:
            if not engine.traits.is_fast:
                # The fault may be the environment's.
                refuse_fatal_faults(engine, list(settings.signals))
            cause = str(error)
            if not isinstance(error, InputError):
                cause = f"{type(error).__name__}: {error}"
            raise InputError(f"The controller {self.name} cannot act in {config.task}. {cause}") from error
        return int(table.length[0]) * table.action_repeat, table.cost[0]


def check_is_given(name: str | None, controller: OwnController | None) -> None:
    """A config holds only the `name` of a controller, and never causes an import."""
    if name and controller is None:
        raise InputError(
            f"This run has the controller {name}, and its files hold only that name. If you trust it, give it again "
            "with --controller (in Python, controller=...)."
        )
