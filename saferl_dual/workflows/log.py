"""A verdict on a log of real episodes."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from saferl_dual.errors import InputError, check_confidence, check_count, check_probability
from saferl_dual.evaluation.results import Verdicts
from saferl_dual.files.logs.reading import Episodes, Layout, read_log
from saferl_dual.rl.requirements import CONFIDENCE
from saferl_dual.stats.binomial import lower_bound, upper_bound
from saferl_dual.stats.sequential import SequentialTest
from saferl_dual.stats.verdicts import TestResult

ASSUMPTION = (
    "It assumes that the episodes are independent, that the controller was the same, and that none was left out."
)
_MOST_EPISODES = 10**12


@dataclass(frozen=True)
class LogCertificate(Verdicts):
    """What a log shows, with a `Certificate`'s `verdict`, `estimate`, `lower` and `upper`.

    `episodes` counts those whose outcome is known. `more_episodes` is how many further episodes with no collision
    would make it "met", or None if no number would.
    """

    cost: str
    episodes: int
    collisions: int
    confidence: float
    sequential: bool
    constraints: dict[str, TestResult]
    more_episodes: int | None
    warnings: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | self._verdicts()


def certify_log(
    log: Any,
    delta: float,
    cost: str = "cost",
    *,
    confidence: float = CONFIDENCE,
    episodes: int | None = None,
    sequential: bool = False,
    group_by: str | Sequence[str] | None = None,
    done: str | Sequence[str] | None = None,
    step: str | None = None,
    row_per_episode: bool = False,
    encoding: str | None = None,
) -> LogCertificate:
    """Test whether P(a collision in an episode) ≤ delta, on episodes that were run elsewhere.

    It assumes that they are independent, and that none was left out. The test stays valid however often the log is
    judged as it grows. A log whose rows look like steps is refused, unless `group_by`, `done` or `step` groups them.

    :param log: the path of a CSV file, a data frame, a Series, a dict of columns or a list of records.
    :param cost: the column that tells of a collision: TRUE or FALSE, yes or no, or a cost, of which any above 0 is one.
    :param episodes: the number of episodes, if it was fixed before the first was run. The test is then the exact
        binomial one, which needs fewer.
    :param sequential: the test that is valid at any length. It is the default, unless `episodes` is given.
    :param group_by: the column or columns that name the episode to which a row belongs.
    :param done: the column or columns that mark an episode's last step.
    :param step: a step counter or a clock, which falls back to its start with each episode.
    :param row_per_episode: states that each row is a whole episode of its own, where the data leaves that open.
    :param encoding: the file's, if it is none of UTF-8, UTF-16 and Windows-1252.
    """
    check_probability("delta", delta)
    check_confidence(confidence)
    if episodes is not None:
        check_count("episodes", episodes, _MOST_EPISODES)
        if sequential:
            raise InputError("The sequential test has no fixed number of episodes. Give --episodes or --sequential.")
    for name, value in (("cost", cost), ("step", step or "")):
        if not isinstance(value, str):
            raise InputError(f"{name} must be the name of one column, not {value!r}.")
    layout = Layout(_names("group_by", group_by), _names("done", done), step, row_per_episode)
    found = read_log(log, cost, layout, encoding)

    count = int(found.is_known.sum())
    collisions = int(found.collided.sum())
    notes = [ASSUMPTION, *found.notes]
    if episodes is None:
        lower, upper, more = _sequential_test(found, float(delta), confidence)
    else:
        lower, upper, more = _fixed_count_test(found, float(delta), confidence, episodes)
        notes.append(f"The test holds only if the count of {episodes:,} was fixed before the first episode was run.")
        if count < episodes:
            notes.append(f"The bounds allow for any outcome of the {episodes - count:,} that are still missing.")
    if found.may_hide_collisions:
        upper = 1.0
        more = None
    return LogCertificate(
        cost=cost,
        episodes=count,
        collisions=collisions,
        confidence=float(confidence),
        sequential=episodes is None,
        constraints={"collision": TestResult(collisions / count, lower, upper, float(delta))},
        more_episodes=more,
        warnings=tuple(notes),
    )


def _names(option: str, value: Any) -> list[str]:
    if value is None:
        return []
    if isinstance(value, str):
        return [value]
    if not isinstance(value, Sequence) or not all(isinstance(name, str) for name in value):
        raise InputError(f"{option} must be a column's name or a list of names, not {value!r}.")
    return list(value)


def _sequential_test(found: Episodes, delta: float, confidence: float) -> tuple[float, float, int | None]:
    """Return the lower and upper bound, and the further clean episodes that "met" would take.

    The bounds hold for the first n episodes to start, for every n at once. Just leaving out the unfinished ones would
    favour short episodes. So the upper bound either stops before the first of them, or counts them as collisions.
    """
    test = SequentialTest(delta, (0.0, 1.0), confidence)

    def judge(collisions: int, clean: int) -> TestResult:
        return test.judge(np.array([1.0, 0.0]), np.array([collisions, clean]))

    collisions = int(found.collided.sum())
    is_clean = found.is_known & ~found.collided
    clean = int(is_clean.sum())
    unfinished = np.flatnonzero(~found.is_known[: _last_known(found)])
    lower = judge(collisions, clean + len(unfinished)).lower
    upper = judge(collisions + len(unfinished), clean).upper
    if len(unfinished) and is_clean[: unfinished[0]].any():
        upper = min(upper, judge(collisions, int(is_clean[: unfinished[0]].sum())).upper)
    if upper <= delta:
        return lower, upper, 0

    def is_met_after(extra: int) -> bool:
        return judge(collisions, clean + extra).upper <= delta

    enough = math.ceil((collisions + 1) / delta)
    while enough < _MOST_EPISODES and not is_met_after(enough):
        enough *= 2
    if enough >= _MOST_EPISODES:
        return lower, upper, None
    more = bisect_left(range(enough), True, key=is_met_after)
    return lower, upper, max(more, len(unfinished))


def _fixed_count_test(found: Episodes, delta: float, confidence: float, count: int) -> tuple[float, float, int | None]:
    """Return what `_sequential_test` does. For a short log, each bound is the worst that the whole log could give."""
    if _last_known(found) > count:
        raise InputError(
            f"The log has {_last_known(found):,} episodes, but the count that was fixed is {count:,}. Give only the "
            f"first {count:,} that were run. If no count was fixed beforehand, leave --episodes out."
        )
    collisions = int(found.collided.sum())
    missing = count - int(found.is_known.sum())
    lower = lower_bound(collisions, count, confidence)
    upper = upper_bound(collisions + missing, count, confidence)

    def is_met_after(clean: int) -> bool:
        return upper_bound(collisions + missing - clean, count, confidence) <= delta

    if not is_met_after(missing):
        return lower, upper, None
    return lower, upper, bisect_left(range(missing), True, key=is_met_after)


def _last_known(found: Episodes) -> int:
    """Count the episodes up to the last one whose outcome is known."""
    return int(np.flatnonzero(found.is_known)[-1]) + 1
