"""From a policy and the changes that a user has named, to the specification that is judged.

Every entry point comes through `specify`, so nothing else decides what a verdict is about.
"""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from saferl_dual.envs.engine import Engine
from saferl_dual.envs.own_environment import GymnasiumEngine, with_env_kwargs
from saferl_dual.envs.seeds import Purpose
from saferl_dual.errors import InputError, unknown
from saferl_dual.evaluation.certification import Certification
from saferl_dual.evaluation.counts import certificate_episodes
from saferl_dual.evaluation.episodes import EvaluationSettings
from saferl_dual.evaluation.policies import Policy
from saferl_dual.evaluation.runner import Disturbance
from saferl_dual.evaluation.specification import Specification
from saferl_dual.files.settings import merged
from saferl_dual.rl.requirement_sets import rarest, with_known_ranges
from saferl_dual.runs.models import training_envs
from saferl_dual.workflows.specification.bounds import judged_requirements, return_requirement, stated_requirements
from saferl_dual.workflows.specification.changes import Changes
from saferl_dual.workflows.specification.conditions import changed_engine, judged_env_kwargs, judged_task
from saferl_dual.workflows.specification.stored import stored_specification

DISTURBANCES = [entry.name for entry in fields(Disturbance)]


@dataclass(frozen=True)
class Question:
    """A specification with what runs it: the policy, the engine, and any noise or delay between the two."""

    policy: Policy
    specification: Specification
    stored: Specification | None
    engine: Engine
    disturbance: Disturbance

    @property
    def changes(self) -> dict[str, dict[str, Any]]:
        """Each value in which the judged specification differs from the stored one."""
        return self.specification.differences(self.stored) if self.stored else {}

    def episodes(self, count: int | None, sequential: bool, seed: int, purpose: Purpose) -> EvaluationSettings:
        requirements = self.specification.requirements
        if count is None:
            count = certificate_episodes(self.engine, rarest(requirements), sequential)
        settings = EvaluationSettings.of(
            self.engine, requirements, count, seed, purpose, self.specification.action_mode
        )
        return replace(settings, disturbance=self.disturbance)

    def certification(self, episodes: int | None, sequential: bool, seed: int | None) -> Certification:
        """By default on the engine's default number of episodes, with a seed that is drawn."""
        if seed is None:
            seed = secrets.randbits(32)
        settings = self.episodes(episodes, sequential, seed, Purpose.CERTIFICATE)
        return Certification(self.policy, self.specification, settings, sequential, int(seed), self.changes)


def specify(policy: Policy, changes: Changes, stored: Specification | None = None) -> Question:
    """Apply the changes to `stored`, which is by default the specification that the policy was stored with."""
    stored = stored or stored_specification(policy)
    start = stored or Specification()
    changes = changes.with_env_read()
    engine = changed_engine(start, changes, batch_size=policy.config and training_envs(policy.config))
    env_kwargs = judged_env_kwargs(start, changes, engine)
    engine, disturbance = _with_variation(with_env_kwargs(engine, env_kwargs), changes.variation)
    task = judged_task(start, changes, engine)
    wrapped = engine.survey.wrapped_task
    # The stored specification already has the settings of the run's own factory, as training's flags overrode them.
    # Only another factory's settings count as changes.
    is_own_factory = isinstance(changes.env, str | Engine) and engine.task.name == start.task
    if wrapped and not is_own_factory:
        changes = replace(changes, env_settings=merged(wrapped.settings, changes.env_settings))

    stated = stated_requirements(start, changes)
    if not (stated or start.requirements):
        raise InputError("This policy has no δ of its own. Give one, as delta=0.05 or --delta 0.05.")
    requirements = judged_requirements(start, changes, stated, task)
    certificate = changes.all_settings.get("certificate", {})
    specification = Specification(
        policy=policy.identity(),
        task=engine.task.name,
        wrapped_task=wrapped.task.name if wrapped else None,
        engine=engine.name,
        conditions=task.conditions(),
        env_kwargs=env_kwargs,
        variation=changes.variation,
        stated=stated,
        requirements=with_known_ranges(requirements, engine.task.worst_cost),
        min_return=return_requirement(start, changes),
        confidence=certificate.get("confidence", start.confidence),
        action_mode=certificate.get("action_mode", start.action_mode),
    )

    return Question(policy, specification, stored, engine, disturbance)


def is_disturbance(engine: Engine, key: str) -> bool:
    """Whether varying this key adds noise or delay. A factory's own argument of that name takes precedence."""
    if isinstance(engine, GymnasiumEngine) and engine.has_argument(key):
        return False
    return key in DISTURBANCES


def _with_variation(engine: Engine, variation: Mapping[str, Any]) -> tuple[Engine, Disturbance]:
    disturbance = Disturbance()
    for key, value in variation.items():
        if is_disturbance(engine, key):
            disturbance = replace(disturbance, **{key: value})
        elif isinstance(engine, GymnasiumEngine):
            engine = engine.with_argument(key, value, DISTURBANCES)
        else:
            raise unknown("key to vary", key, DISTURBANCES)
    return engine, disturbance
