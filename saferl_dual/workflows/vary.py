"""Certificates under changed conditions, which hold together."""

import tomllib
from collections.abc import Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

from saferl_dual.errors import InputError, unknown
from saferl_dual.evaluation.actor import Disturbance
from saferl_dual.evaluation.certificate import Certification
from saferl_dual.evaluation.episodes import EvaluationSettings, opened
from saferl_dual.recipes.config import without_none
from saferl_dual.recipes.loading import engine_of, parse_setting, with_flags, with_paths_from, without_bound
from saferl_dual.stats.verdicts import each_confidence

_MAX_CONDITIONS = 100
_DISTURBANCES = [entry.name for entry in fields(Disturbance)]


def conditions_of(texts: Sequence[str]) -> list[tuple[str, Any]]:
    """From KEY=V,V. Each key is changed by itself, with the others as they were."""
    conditions = []
    for text in texts:
        key, _, listed = (part.strip() for part in text.partition("="))
        try:
            values = tomllib.loads(f"values = [{listed}]")["values"]
        except tomllib.TOMLDecodeError:
            values = [parse_setting(f"{key}={each}")[1] for each in listed.split(",")]
        if not (key and values):
            raise InputError(f"Write --vary KEY=V,V, such as observation_noise=0,0.1,0.2, not {text!r}.")
        conditions += [(key, value) for value in values]
    if len(conditions) > _MAX_CONDITIONS:
        raise InputError(f"--vary takes at most {_MAX_CONDITIONS} values in all. Give fewer.")
    return conditions


def _changed(settings: EvaluationSettings, key: str, value: Any) -> EvaluationSettings:
    engine = settings.engine
    if key in _DISTURBANCES:
        return replace(settings, disturbance=Disturbance(**{key: value}))
    if not engine.is_built_in:
        return replace(settings, engine=engine.with_argument(key, value, _DISTURBANCES))
    if key.partition(".")[0] not in engine.tables or "." not in key:
        tables = " or ".join(f"[{name}]" for name in engine.tables)
        raise unknown("key to vary", key, _DISTURBANCES, f"Choose {', '.join(_DISTURBANCES)}, or a key of {tables}.")
    given: dict[str, Any] = {name: asdict(table, dict_factory=without_none) for name, table in engine.tables.items()}
    given |= {"task": engine.task, "engine": engine.name, "arrival": engine.arrival}
    return replace(
        settings, engine=engine_of(without_bound(with_paths_from(Path(), with_flags(given, **{key: value}))))
    )


def varied(plan: Certification, conditions: Sequence[tuple[str, Any]]) -> list[Certification]:
    """One for each condition, at a confidence at which all hold together. Each is tried before any is run."""
    plans = []
    for key, value in conditions:
        settings = _changed(plan.settings, key, value)
        with opened(plan.policy, replace(settings, episodes=1)) as envs:
            settings.disturbance.check(envs.observation_space, envs.action_space)
            plan.policy.start(envs, sample=False)
        confidence = each_confidence(plan.confidence, len(conditions))
        plans.append(replace(plan, settings=settings, confidence=confidence, conditions={key: value}))
    return plans
