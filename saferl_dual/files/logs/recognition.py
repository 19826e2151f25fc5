"""Whether a log's rows are steps or episodes.

Steps that are counted as episodes can give a false "met", so where the data allows both, the log is taken for steps.
"""

import math
from collections.abc import Iterator

import numpy as np

from saferl_dual.files.logs.columns import LogColumn, combined_codes
from saferl_dual.files.logs.names import Role, is_step_data, words_of

_IDS = (Role.EPISODE, Role.RUN)
_LABELS = (Role.EPISODE, Role.RUN, Role.WORKER, Role.SETTING, Role.DATE)
_MOST_INTERLEAVINGS = 6
_DEFAULT_ENVIRONMENT_COUNTS = (*range(2, 33), 48, 50, 64, 100, 128, 256, 512, 1024, 2048, 4096)
# In seconds. Rows that follow each other faster than the first are steps, and slower than the second need not be.
_FAST_PERIOD = 1.0
_SLOW_PERIOD = 30.0


def sign_of_steps(columns: list[LogColumn], cost: LogColumn) -> str | None:
    """Say what suggests that the rows are steps. Return None if they are episodes."""
    others = [column for column in columns if column is not cost]
    if _ids_tell_rows_apart(others):
        return None
    totals = {column.role for column in others if _is_episode_total(column)}
    for column in others:
        is_renumbered = bool(totals) and column.restarts and not column.is_clustered
        if column.role is Role.EPISODE and not is_renumbered and len(column.cells) < len(column.codes):
            return f"{column.label} names an episode more than once"

    for ordered in _orderings(others):
        signs = [_strong_sign(column, Role.TOTAL in totals) for column in ordered]
        if not totals:
            signs += [_weak_sign(column) for column in ordered]
        if any(signs):
            return next(filter(None, signs))
    if totals:
        return None
    return next(filter(None, _other_signs(others, cost)), None)


def _other_signs(columns: list[LogColumn], cost: LogColumn) -> Iterator[str | None]:
    """Yield the signs that count only in a log with no episode totals, the most telling first."""
    yield _sign_of_ids(columns)
    yield _sign_of_ends(columns, cost)
    yield _sign_of_bursts(columns, cost)
    yield _sign_of_turns(columns)
    yield _sign_of_names(columns)


def end_columns(columns: list[LogColumn]) -> list[LogColumn]:
    """Return the columns whose name and values say that they mark an episode's last step."""
    named = [column for column in columns if column.role in (Role.DONE, Role.ENDING)]
    return [column for column in named if column.flags is not None]


def is_evenly_marked(column: LogColumn) -> bool:
    """Tell whether a flag is set now and then, at gaps far more even than those of independent events."""
    if len(column.cells) > 3 or column.flags is None or not 0 < column.flags.mean() <= 1 / 3:
        return False
    # Environments that end together give several marks in a row, so only the unmarked stretches are measured.
    gaps = np.diff(np.flatnonzero(column.flags), prepend=-1) - 1
    gaps = gaps[gaps > 0]
    if len(gaps) < 2 or gaps.mean() == 1:
        return False
    # Independent events have geometric gaps, with this standard deviation.
    by_chance = math.sqrt(gaps.mean() * (gaps.mean() - 1))
    score = (1 - gaps.std() / by_chance) * math.sqrt(len(gaps) - 1)
    # A mark on the very last row is evidence in itself.
    if column.flags[-1]:
        return bool(score > 1.3)
    return bool(score > 3)


def interleaving_columns(columns: list[LogColumn]) -> list[LogColumn]:
    """Return the columns that may tell apart environments or episodes whose rows alternate."""
    found = []
    for column in columns:
        repeats = 2 <= len(column.cells) <= len(column.codes) / 3
        alternates = np.count_nonzero(np.diff(column.codes)) > len(column.codes) / 2
        if (
            repeats
            and alternates
            and column.role not in (Role.STEP, Role.TIME)
            and (column.is_whole or not column.is_numeric)
        ):
            found.append(column)
    found.sort(key=lambda column: (column.role is not Role.WORKER, column.period is None, len(column.cells)))
    return found[:_MOST_INTERLEAVINGS]


def _ids_tell_rows_apart(columns: list[LogColumn]) -> bool:
    """Tell whether each row has an episode id or a seed of its own, at least within its run, robot or map."""
    if not columns:
        return False
    rows = len(columns[0].codes)
    ids = [column for column in columns if column.role in _IDS and (column.is_whole or not column.is_numeric)]
    if any(len(column.cells) == rows for column in ids):
        return True
    if not any(len(column.cells) > 1 for column in ids):
        return False
    labels = [column for column in columns if column.role in _LABELS or _is_sorted_category(column)]
    labels = [column for column in labels if column.role is not Role.DATE or column.is_sorted]
    shared = [column for column in labels if len(column.cells) <= rows / 2 and column.seconds is None]
    return combined_codes([*ids, *shared], rows).max() + 1 == rows


def _is_sorted_category(column: LogColumn) -> bool:
    return not column.has_digit.any() and len(column.cells) > 1 and column.is_sorted


def _is_episode_total(column: LogColumn) -> bool:
    """Tell whether it is a length, a return or a duration that jumps between rows, as it could not between steps."""
    if column.role not in (Role.TOTAL, Role.DURATION) or not column.is_numeric:
        return False
    is_large = np.nanmedian(abs(column.numbers)) > 1
    return bool(is_large and column.turns >= 0.3 * len(column.codes) and not column.is_gradual and not column.restarts)


def _orderings(columns: list[LogColumn]) -> Iterator[list[LogColumn]]:
    """Yield the columns in the log's own order, and then in each order that would undo an interleaving."""
    yield columns
    # Any reordering would cut an orderly column into stretches that seem to restart.
    unsorted = [column for column in columns if _has_no_order(column)]
    for key in interleaving_columns(columns):
        if key.role not in (Role.TOTAL, Role.DURATION, Role.SETTING):
            order = np.argsort(key.codes, kind="stable")
            yield [column.take(order) for column in unsorted if column is not key]


def _has_no_order(column: LogColumn) -> bool:
    return column.is_numeric and column.turns > 0 and not column.is_gradual and not column.restarts


def _strong_sign(column: LogColumn, has_lengths: bool) -> str | None:
    """Return a sign of steps that counts even beside a column of episode totals."""
    if column.role in (Role.STEP, Role.TIME) and column.restarts:
        return f"{column.label} counts up and starts again"
    if not has_lengths and _clock_period(column) <= _FAST_PERIOD:
        return f"{column.label} is a clock that ticks every {_clock_period(column):.3g} s"
    if column.role not in _LABELS and column.period is None and column.is_gradual:
        return f"{column.label} changes gradually from row to row"
    return None


def _clock_period(column: LogColumn) -> float:
    """Return the median time between rows, or infinity if the column is not a clock."""
    times = column.seconds
    if times is None and column.role is Role.TIME and column.is_numeric:
        times = column.numbers
    if times is None:
        return math.inf
    changes = np.diff(times[np.isfinite(times)])
    changes = changes[changes != 0]
    if len(changes) < 2 or 0.1 < (changes > 0).mean() < 0.9:
        return math.inf
    return float(np.median(abs(changes)))


def _weak_sign(column: LogColumn) -> str | None:
    if column.role in (Role.EPISODE, Role.RUN, Role.SETTING):
        return None
    if column.restarts:
        return f"{column.label} counts up and starts again"
    if column.seconds is not None:
        gaps = abs(np.diff(column.seconds))
        period = _clock_period(column)
        is_clock = period < _SLOW_PERIOD and (abs(gaps - period) < 0.05 * period).mean() >= 0.9
        if is_clock:
            return f"{column.label} is a clock that ticks every {period:.3g} s"
        return None
    if column.role is Role.STEP and column.only_rises:
        return f"{column.label} counts steps"
    is_row_number = column.period == 1 and column.role is Role.UNKNOWN
    is_slow = column.role is Role.TIME and _clock_period(column) >= _SLOW_PERIOD
    is_ticking = column.only_rises and column.period is not None and len(column.cells) >= 8
    if is_ticking and not is_row_number and not is_slow and column.role not in _LABELS and _fills_rows(column):
        return f"{column.label} rises by {column.period:.3g} at a time, like a clock"
    if column.period is not None and column.is_gradual:
        return f"{column.label} changes gradually from row to row"
    return None


def _fills_rows(column: LogColumn) -> bool:
    """Tell whether most rows have a value of their own, as under a clock. A swept setting stays for many rows."""
    return len(column.cells) > len(column.codes) / 2


def _sign_of_ids(columns: list[LogColumn]) -> str | None:
    for column in columns:
        if column.role in (Role.SETTING, Role.DATE, Role.WORKER, Role.TOTAL, Role.DURATION):
            continue
        # A few round numbers, such as 5, 10 and 20 obstacles, are a setting.
        is_numbered = column.role is Role.RUN or len(column.cells) >= 8 or column.period == 1 or not column.is_numeric
        if column.could_be_id and is_numbered and column.is_clustered:
            return f"{column.label} repeats each of its values over a stretch of rows, like an episode's id"
    return None


def _sign_of_ends(columns: list[LogColumn], cost: LogColumn) -> str | None:
    ends = end_columns([*columns, cost])
    if any(column is not cost for column in ends):
        is_end = np.any([column.flags for column in ends if column.flags is not None], axis=0)
        is_complete = len(ends) > 1 or ends[0].role is Role.DONE
        if is_end.mean() <= 1 / 3 and is_complete:
            return f"{ends[0].label} marks only some rows as an episode's end"
    for column in columns:
        if is_evenly_marked(column) and not np.array_equal(column.codes, cost.codes):
            return f"{column.label} is set at even gaps, like a mark on each episode's last step"
    return None


def _sign_of_bursts(columns: list[LogColumn], cost: LogColumn) -> str | None:
    """Look for collisions that last several rows, as contacts do. Episodes sorted by a setting have such bursts too."""
    if any(column.role in (Role.SETTING, Role.DATE) or _is_sorted_category(column) for column in columns):
        return None
    collided = cost.flags
    if collided is None:
        collided = cost.numbers > 0
    bursts = np.count_nonzero(np.diff(collided.astype(int), prepend=0) == 1)
    if bursts >= 4 and collided.mean() < 0.25 and collided.sum() >= 3 * bursts:
        return f"the collisions in {cost.label} last for several rows each"
    return None


def _sign_of_turns(columns: list[LogColumn]) -> str | None:
    """Look for environments with no id that take turns, so that every n-th row belongs to the same one."""
    for column in columns:
        if column.role in _LABELS or column.is_serial or len(column.cells) < 5 or not _has_no_order(column):
            continue
        for count in _DEFAULT_ENVIRONMENT_COUNTS:
            rows = np.arange(0, min(len(column.codes), 2000 * count), count)
            if column.take(rows).is_gradual:
                return f"{column.label} changes gradually over rows {count} apart, as if environments took turns"
    return None


def _sign_of_names(columns: list[LogColumn]) -> str | None:
    """Look at the names alone, since steps in a random order, as from a replay buffer, show no pattern."""
    for column in columns:
        if is_step_data(column.name) and len(column.cells) > 1:
            return f"{column.label} is named for what a single step has"
        is_named_as_id = words_of(column.name)[-1:] in (["id"], ["uuid"]) and column.role in (Role.RUN, Role.UNKNOWN)
        if is_named_as_id and 1 < len(column.cells) <= len(column.codes) / 2:
            return f"{column.label} is named as an id, and has the same value in several rows"
    return None
