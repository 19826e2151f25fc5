"""Targets that training cannot reach: what it does then, and whether rows are too few or requirements conflict."""

from collections.abc import Sequence

import numpy as np

from saferl_dual.supervised.classification.ceilings import LEAST_SHARE_OF_GAP_BOUND, Ceilings
from saferl_dual.supervised.classification.measures import Measure
from saferl_dual.supervised.classification.requirements import Requirement
from saferl_dual.supervised.classification.thresholds import Choice
from saferl_dual.supervised.classification.training import Problem, Trained

TOO_FEW = "The rows are too few to make a verdict of met likely"
_MOST_NAMES = 5
# Easier targets are kept if they leave less than this share of the errors.
_WORTH_EASING = 0.95
# Chances of "met". Their estimates are a few points too high.
_LIKELY = 0.95
_WARN_BELOW = 0.88


def holds(trained: Trained, ceilings: Ceilings) -> bool:
    """Return whether the rates that training measured are within their bounds."""
    return trained.choice is None or bool((trained.choice.values <= ceilings.bounds).all())


def train_within_reach(problem: Problem, ceilings: Ceilings, favoured: int | None) -> Trained:
    """Train towards the targets. If they are out of reach, train again towards easier ones.

    A target that is out of reach has an endless price, and gives up any number of errors to come a little nearer.
    """
    trained = problem.train(ceilings, favoured)
    if ceilings.audit is None or trained.choice is None or trained.choice.violation == 0:
        return trained
    if not holds(trained, ceilings):
        return problem.train(ceilings.eased(ceilings.bounds), favoured)
    eased = problem.train(ceilings.eased(trained.choice.values), favoured)
    if eased.choice and holds(eased, ceilings) and eased.choice.cost < _WORTH_EASING * trained.choice.cost:
        return eased
    return trained


def at_fault(problem: Problem, measures: Sequence[Measure]) -> list[Requirement]:
    """Given requirements that cannot hold together, return some that cannot, of which none can be left out."""
    suspects = list(dict.fromkeys(each.requirement for each in measures))
    for requirement in suspects.copy():
        others = [each for each in suspects if each != requirement]
        if not others:
            break
        ceilings = Ceilings([each for each in measures if each.requirement in others], problem.cells, None)
        if not holds(problem.train(ceilings, None), ceilings):
            suspects = others
    return suspects


def conflict_in_words(requirements: Sequence[Requirement]) -> str:
    names = " and ".join(f'"{each}"' for each in requirements)
    advice = "add features, or try hidden layers"
    if len(requirements) == 1:
        return f"{names} is out of reach: training found no classifier that keeps it. Loosen it, {advice}."
    return f"{names} conflict: training can keep the rest if any one is left out, but not all. Loosen one, {advice}."


def small_groups(ceilings: Ceilings) -> str | None:
    """Before training, name the groups that are too small for their gap to be met."""
    if ceilings.audit is None or not ceilings.is_gap.any():
        return None
    # The smallest bound at which each target would still be above its floor.
    usable_scales = np.maximum(ceilings.gap_scales - LEAST_SHARE_OF_GAP_BOUND, LEAST_SHARE_OF_GAP_BOUND)
    least_bounds = ceilings.gap_margins / usable_scales
    # A margin falls with the square root of the number of rows.
    needed = np.ceil(ceilings.rows * (least_bounds / ceilings.bounds) ** 2)
    small = dict.fromkeys(
        f"{measure.group} would need about {enough:,.0f} and has {rows:,.0f}"
        for measure, enough, rows in zip(ceilings.measures, needed, ceilings.rows, strict=True)
        if enough > rows
    )
    if not small:
        return None
    return (
        f"{TOO_FEW}: of training rows, {'; '.join(small)}, with the test rows in proportion. As they are, the least "
        f"bound is about {least_bounds.max():.3g}. Loosen the bound, merge groups, or gather rows."
    )


def too_few_rows(ceilings: Ceilings, choice: Choice, row_count: int) -> str | None:
    """After training, say how many rows would make "met" likely, if these do not."""
    if ceilings.audit is None:
        return None
    chances = ceilings.met_chances(choice.values, choice.rows)
    if chances.prod() >= _WARN_BELOW:
        return None
    least_likely = [ceilings.measures[index].name for index in np.argsort(chances) if chances[index] < _LIKELY]
    need = "far more rows"
    for growth in np.geomspace(1, 1e3, 140):
        if ceilings.met_chances(choice.values, choice.rows, growth).prod() >= _LIKELY:
            needed = growth * row_count
            need = f"about {_rounded(needed):,} to train on and {_rounded(needed * ceilings.audit.share):,} to test"
            break
    return (
        f"{TOO_FEW} for the {_listed(least_likely) or 'requirements together'}. There are {row_count:,} to train on, "
        f"and it would take {need}. Loosen a bound, or gather rows."
    )


def without_rows(measures: Sequence[Measure], ceilings: Ceilings) -> str | None:
    trained = set(ceilings.measures)
    names = [each.name for each in measures if each not in trained]
    if not names:
        return None
    return f"No training row counts for the {_listed(names)}, so training ignores it. Merge groups, or gather rows."


def _rounded(rows: float) -> int:
    return int(float(f"{rows:.2g}"))


def _listed(names: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(names))
    listed = ", ".join(distinct[:_MOST_NAMES])
    if len(distinct) > _MOST_NAMES:
        listed += f" and {len(distinct) - _MOST_NAMES} more"
    return listed
