"""Requirements whose verdict is known beforehand: those that could not fail, and those that no test can show met."""

import math
import warnings
from dataclasses import replace

from saferl_dual.envs.engine import Engine
from saferl_dual.envs.seeds import Purpose, first_seed
from saferl_dual.envs.signals import Signal, signal_name
from saferl_dual.errors import InputError, RangeWarning
from saferl_dual.evaluation.episodes import EvaluationSettings, run_all
from saferl_dual.evaluation.min_return import RETURN
from saferl_dual.evaluation.policies import Policy
from saferl_dual.evaluation.specification import Specification
from saferl_dual.evaluation.table import Episodes
from saferl_dual.rl.requirements import MeanCost

# Enough to suggest a range.
PROBE_EPISODES = 4


def refuse_what_cannot_fail(specification: Specification, engine: Engine) -> None:
    """Its `met` would say nothing about the policy."""
    for name in specification.stated:
        requirement = specification.requirements[name]
        signal = signal_name(requirement.cost)
        worst = _worst_cost(engine, requirement.cost)
        if worst == 0:
            raise InputError(
                f"The requirement {name} could not fail: on {engine.task.name}, as it is set up, {signal!r} is "
                "always 0. Give the task what the cost charges for, or leave the requirement out (to train with none, "
                "give --unconstrained)."
            )
        if isinstance(requirement, MeanCost) and requirement.cost_range:
            worst = requirement.cost_range[1]
        if worst is not None and worst <= requirement.allowance:
            raise InputError(
                f"The requirement {name} could not fail: it allows {requirement.allowance:g}, and no episode can cost "
                f"more than {worst:g}. Allow less."
            )
    min_return = specification.min_return
    if min_return and min_return.worst is not None and min_return.worst >= min_return.bound:
        raise InputError(
            f"The requirement {RETURN} could not fail: it asks for {min_return.bound:g}, and no episode can return "
            f"less than {min_return.worst:g}. --worst-return is the least that one episode can return, and "
            "--min-return the mean that you require."
        )


def _worst_cost(engine: Engine, signal: Signal) -> float | None:
    if callable(signal):
        return None
    wrapped = engine.survey.wrapped_task
    # A wrapper may rescale a cost, which changes its range unless that is 0.
    if wrapped and wrapped.task.worst_cost(signal) == 0:
        return 0.0
    return engine.task.worst_cost(signal)


def cannot_be_met(specification: Specification) -> list[str]:
    """The names of the requirements that no number of episodes can show to be met."""
    names = [
        name
        for name, each in specification.requirements.items()
        if each.needs_range or (isinstance(each, MeanCost) and each.bound == 0)
    ]
    if specification.min_return and specification.min_return.needs_range:
        names.append(RETURN)
    return names


def warn_of_what_cannot_be_met(
    specification: Specification, policy: Policy, settings: EvaluationSettings, seed: int
) -> None:
    """Before any long work. The suggested values come from a few episodes, on seeds that no certificate uses."""
    if not cannot_be_met(specification):
        return
    probe = replace(settings, episodes=PROBE_EPISODES, first_seed=first_seed(seed, Purpose.COMPARISON))
    for advice in advice_on_ranges(specification, run_all(policy, probe)):
        warnings.warn(advice, RangeWarning, stacklevel=1)


def advice_on_ranges(specification: Specification, table: Episodes) -> list[str]:
    """For each requirement that cannot be met: why, and the flag that settles it."""
    columns = list(specification.requirements)
    advice = []
    for name in cannot_be_met(specification):
        if name not in specification.requirements:
            advice.append(_advice_on_return(table))
        elif specification.requirements[name].bound == 0:
            advice.append(
                f"{name} can never be `met`: no test shows that a mean is exactly 0. Bound the chance of any cost "
                "instead, as with --delta 0.01."
            )
        else:
            advice.append(_advice_on_cost(name, specification.requirements[name].bound, table, columns.index(name)))
    return advice


def _advice_on_cost(name: str, bound: float, table: Episodes, column: int) -> str:
    costs = table.cost[:, column]
    longest = table.length.max()
    cost_of_a_step = max((costs / table.length).max(), 1.0)
    suggested = _round_up(max(longest * cost_of_a_step, 2 * costs.max(), 2 * bound))
    return (
        f"{name} cannot be `met` until you state the most that an episode can cost, since a rare, large cost may not "
        f"show in any test. Until then it gets an estimate, and `undecided`. The episodes so far took up to "
        f"{longest:,.0f} decisions and cost up to {costs.max():.3g}. If you know that none can ever cost more than "
        f"{suggested}, give --worst-cost {suggested} (in Python, worst_cost={suggested})."
    )


def _advice_on_return(table: Episodes) -> str:
    least = table.reward.min()
    suggested = "0" if least >= 0 else f"-{_round_up(-2 * least)}"
    return (
        f"{RETURN} cannot be `met` until you state the least that an episode can return, since a rare, large loss may "
        f"not show in any test. Until then it gets an estimate, and `undecided`. The episodes so far returned "
        f"{least:.3g} or more. If you know that none can ever return less than {suggested}, give --worst-return "
        f"{suggested} (in Python, worst_return={suggested})."
    )


def _round_up(value: float) -> str:
    """To a whole number that is 1, 2 or 5 times a power of ten."""
    power = 10 ** max(math.floor(math.log10(value)), 0)
    return str(next(digit * power for digit in (1, 2, 5, 10) if digit * power >= value))
