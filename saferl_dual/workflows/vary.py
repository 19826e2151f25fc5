"""Certificates under changed conditions, which hold together."""

import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NoReturn

from saferl_dual.envs.own_environment import GymnasiumEngine
from saferl_dual.envs.seeds import Purpose, first_seed
from saferl_dual.errors import InputError, unknown
from saferl_dual.evaluation.certificate import Certificate
from saferl_dual.evaluation.certification import Certification
from saferl_dual.evaluation.episodes import run_all
from saferl_dual.files.schema import keys_at
from saferl_dual.files.settings import parse_value
from saferl_dual.runs.task_configs import config_type_of
from saferl_dual.stats.verdicts import each_confidence
from saferl_dual.workflows.specification.changes import Changes
from saferl_dual.workflows.specification.question import DISTURBANCES, Question, is_disturbance, specify

_MAX_CONDITIONS = 100
_PROBE_EPISODES = 8

Condition = tuple[str, Any]


def conditions_of(texts: Sequence[str]) -> list[Condition]:
    """From KEY=V,V. Each key is changed by itself, with the others as they were."""
    conditions = []
    for text in texts:
        key, _, listed = text.partition("=")
        values = _values_of(listed)
        if not (key.strip() and values):
            raise InputError(f"Write --vary KEY=V,V, such as observation_noise=0,0.1,0.2, not {text!r}.")
        conditions += [(key.strip(), value) for value in values]
    if len(conditions) > _MAX_CONDITIONS:
        raise InputError(f"--vary takes at most {_MAX_CONDITIONS} values in all. Give fewer.")
    return conditions


def _values_of(listed: str) -> list[Any]:
    try:
        return tomllib.loads(f"values = [{listed}]")["values"]
    except tomllib.TOMLDecodeError:
        return [parse_value(word) for word in _words_of(listed) if word.strip()]


def _words_of(listed: str) -> list[str]:
    """Split at the commas outside brackets. With semicolons between the values, a comma is a decimal mark."""
    if ";" in listed:
        return listed.replace(",", ".").split(";")
    words: list[str] = []
    for piece in listed.split(","):
        if words and words[-1].count("[") > words[-1].count("]"):
            words[-1] += f",{piece}"
        else:
            words.append(piece)
    return words


def varied(
    question: Question, changes: Changes, plan: Certification, conditions: Sequence[Condition]
) -> list[Certification]:
    """One for each condition, at a confidence at which all hold together. Each is tried before any is run.

    `question` and `plan` are those of the `changes` alone.
    """
    confidence = each_confidence(question.specification.confidence, len(conditions))
    plans = []
    for key, value in conditions:
        with _blaming_the_value(question, key, value):
            changed = specify(question.policy, _with_condition(question, changes, key, value), question.stored)
            each = changed.certification(plan.settings.episodes, plan.sequential, plan.seed)
            _try_an_episode(each)
        each = replace(each, specification=replace(each.specification, confidence=confidence), varied={key: value})
        each.check()
        plans.append(each)
    for key in dict(conditions):
        _refuse_ignored(plan, key)
    return plans


def _with_condition(question: Question, changes: Changes, key: str, value: Any) -> Changes:
    if not question.engine.traits.is_built_in:
        # With the engine as it is, a user's environment need not be opened once more to see what it is.
        return replace(changes.with_env_read(), env=question.engine, variation={key: value})
    if key in DISTURBANCES:
        return replace(changes, variation={key: value})
    config_type = config_type_of(question.engine.task.name)
    tables = [name for name in config_type.specification_keys if keys_at(config_type, [name])]
    table, dot, _ = key.partition(".")
    if table not in tables or not dot:
        listed = " or ".join(f"[{name}]" for name in tables)
        raise unknown("key to vary", key, DISTURBANCES, f"Choose {', '.join(DISTURBANCES)}, or a key of {listed}.")
    return changes.with_settings(**{key: value})


@contextmanager
def _blaming_the_value(question: Question, key: str, value: Any) -> Iterator[None]:
    """A user's factory may fail in any way on a value that it does not expect."""
    try:
        yield
    except (TypeError, ValueError, AssertionError, ArithmeticError) as error:
        if isinstance(error, InputError) or question.engine.traits.is_built_in or is_disturbance(question.engine, key):
            raise
        raise InputError(
            f"{question.engine.task.name} fails with {key} = {value!r}: {error}. Give a value that it takes. "
            "Numbers have no unit, and commas stand between them."
        ) from error


def _try_an_episode(plan: Certification) -> None:
    run_all(plan.policy, replace(plan.settings, episodes=1, first_seed=first_seed(plan.seed, Purpose.COMPARISON)))


class _Tripwire:
    """A value that fails wherever it is used, but can be passed on, stored and printed."""

    def _trip(self, *_: Any) -> NoReturn:
        raise TypeError("The value is used.")

    __eq__ = __ne__ = __bool__ = __str__ = __format__ = __hash__ = __array__ = _trip


def _refuse_ignored(plan: Certification, key: str) -> None:
    """A factory with **kwargs takes any key, even a misspelt one. If it reads this one, a tripwire makes it fail."""
    engine = plan.settings.engine
    if is_disturbance(engine, key) or not isinstance(engine, GymnasiumEngine) or key in engine.named_arguments():
        return
    settings = replace(
        plan.settings,
        engine=engine.with_argument(key, _Tripwire(), DISTURBANCES),
        episodes=_PROBE_EPISODES,
        first_seed=first_seed(plan.seed, Purpose.COMPARISON),
    )
    try:
        run_all(plan.policy, settings)
    except Exception:
        return
    known = [*DISTURBANCES, *engine.named_arguments()]
    nearest = unknown("key to vary", key, known, "If it is meant, make it a named argument of the factory.")
    raise InputError(f"{engine.task.name} takes {key!r} among its **kwargs, but was not seen to use it. {nearest}")


def unchanged_by(certificates: Sequence[Certificate]) -> list[str]:
    """The keys whose values all gave the very same episodes."""
    outcomes: dict[str, list[Any]] = {}
    for each in certificates:
        [key] = each.conditions or {}
        outcomes.setdefault(key, []).append((each.episodes, each.mean_return, each.return_std, each.constraints))
    return [key for key, found in outcomes.items() if len(found) > 1 and all(each == found[0] for each in found)]
