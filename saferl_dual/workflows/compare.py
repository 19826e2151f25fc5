"""Compare two policies, under one specification."""

import secrets
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from saferl_dual.envs.registry import EnvSource
from saferl_dual.envs.seeds import Purpose
from saferl_dual.envs.signals import signal_name
from saferl_dual.errors import InputError
from saferl_dual.evaluation.comparison import Comparison, comparison_of
from saferl_dual.evaluation.episodes import Progress
from saferl_dual.evaluation.policies import Policy
from saferl_dual.evaluation.specification import Specification, differing_values
from saferl_dual.files.disk import check_new
from saferl_dual.rl.requirements import DEFAULT_DELTA, Chance, Requirement
from saferl_dual.workflows.certify import File, write_csv
from saferl_dual.workflows.policies import open_policy
from saferl_dual.workflows.specification.changes import Changes, named_changes
from saferl_dual.workflows.specification.question import Question, specify
from saferl_dual.workflows.specification.stored import stored_specification


def compare(
    a: Any,
    b: Any,
    env: EnvSource,
    episodes: int | None = None,
    seed: int | None = None,
    *,
    requirements: Mapping[str, Requirement] | None = None,
    confidence: float | None = None,
    action_mode: str | None = None,
    engine: str | None = None,
    csv: File | None = None,
    on_progress: Progress | None = None,
) -> Comparison:
    """Run two policies on the same episode seeds, and bound the differences, b minus a, in return and in risk.

    The arguments are as for `certify`. What is left out is as the policies were stored, and they must agree on the
    conditions. The seeds are none that a certificate uses, so the better one can be certified.

    :param requirements: whose risks are compared; by default those of a and of b, or else the chance of any cost.
    """
    changes = named_changes(
        env, requirements=requirements, confidence=confidence, action_mode=action_mode, engine=engine
    )
    return compare_policies((open_policy(a), open_policy(b)), changes, episodes, seed, csv, on_progress)


def compare_policies(
    policies: tuple[Policy, Policy],
    changes: Changes,
    episodes: int | None,
    seed: int | None,
    csv: File | None,
    on_progress: Progress | None,
) -> Comparison:
    question = shared_question(policies, changes)
    if seed is None:
        seed = secrets.randbits(32)
    settings = question.episodes(episodes, False, seed, Purpose.COMPARISON)
    if settings.episodes < 2:
        raise InputError("A comparison takes at least 2 episodes.")
    if csv:
        check_new(Path(csv))
    comparison = comparison_of(policies, question.specification, question.changes, settings, seed, on_progress)
    if csv:
        comparison = replace(comparison, warnings=(*comparison.warnings, *write_csv(Path(csv), comparison.table)))
    return comparison


def shared_question(policies: tuple[Policy, Policy], changes: Changes) -> Question:
    """That of the first policy which knows its task, with the requirements of both."""
    known = [each for each in map(stored_specification, policies) if each]
    # Two policies may come from different tasks, and a comparison gives no verdict.
    changes = replace(changes, transfer=True)
    if len(known) == 2 and changes.requirements is None:
        _check_names_agree(known[0].stated, known[1].stated)
    if not known:
        return replace(specify(policies[0], changes, _joined(Specification(), [])), stored=None)

    starts = [each for each in known if each.task] or known[:1]
    first, *others = [specify(policies[0], changes, _joined(each, known)) for each in starts]
    for other in others:
        for key, values in differing_values(_setting(first), _setting(other)).items():
            raise InputError(
                f"The two policies were stored with different values of {key}: {values['stored']} and "
                f"{values['judged']}. Name the one to compare them at, with --env, --map, --action-mode or --set."
            )
    return first


def _check_names_agree(a: Mapping[str, Requirement], b: Mapping[str, Requirement]) -> None:
    for name in a.keys() & b.keys():
        if (a[name].kind, signal_name(a[name].cost)) != (b[name].kind, signal_name(b[name].cost)):
            raise InputError(
                f"Both policies have a requirement {name}, and the two measure different things. Give the requirements "
                "to compare: in Python, as requirements={...}."
            )


def _joined(stored: Specification, both: list[Specification]) -> Specification:
    """With the requirements that only the other policy has."""
    stated = dict(stored.stated)
    requirements = dict(stored.requirements)
    for other in both:
        for name, each in other.stated.items():
            stated.setdefault(name, each)
            requirements.setdefault(name, each)
    return replace(stored, stated=stated, requirements=requirements or {"collision": Chance(DEFAULT_DELTA)})


def _setting(question: Question) -> dict[str, Any]:
    specification = question.specification
    return {
        "task": specification.task,
        **specification.conditions,
        "env_kwargs": specification.env_kwargs,
        "action_mode": specification.action_mode,
    }
