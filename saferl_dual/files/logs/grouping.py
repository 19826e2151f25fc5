"""Groups the rows of a log into episodes, where each row is a step."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from saferl_dual.errors import InputError
from saferl_dual.files.logs.columns import LogColumn, combined_codes, first_and_last_rows
from saferl_dual.files.logs.names import Role
from saferl_dual.files.logs.recognition import end_columns, interleaving_columns, is_evenly_marked
from saferl_dual.files.tables.reading import Table

_MOST_TRIED = 30
# A few environments that step together look just like episodes of a few steps. Only names tell them apart.
_LEAST_UNNAMED_LENGTH = 10


class MixedEpisodes(InputError):
    """A grouping that would join different episodes or split one. The message is a clause that says why."""


@dataclass(frozen=True)
class Grouping:
    """Rows that agree in `group_by` are one episode, up to a row where `done` is set or before `step` falls back."""

    group_by: tuple[LogColumn, ...] = ()
    done: tuple[LogColumn, ...] = ()
    step: LogColumn | None = None

    @property
    def splits_groups(self) -> bool:
        return bool(self.done) or self.step is not None

    @property
    def is_named(self) -> bool:
        """Whether the columns' names agree with their use."""
        has_id = any(column.role is Role.EPISODE for column in self.group_by)
        has_ends = any(column.role in (Role.DONE, Role.ENDING) for column in self.done)
        has_counter = self.step is not None and self.step.role in (Role.STEP, Role.TIME)
        return has_id or has_ends or has_counter

    def __str__(self) -> str:
        flags = [f"--group-by {shlex.quote(column.name)}" for column in self.group_by]
        flags += [f"--done {shlex.quote(column.name)}" for column in self.done]
        if self.step is not None:
            flags.append(f"--step {shlex.quote(self.step.name)}")
        return " ".join(flags)


def episode_of_each_row(table: Table, columns: list[LogColumn], grouping: Grouping) -> np.ndarray:
    """Return each row's episode. Episodes are numbered from 0, in the order of their first rows."""
    groups = combined_codes(grouping.group_by, len(table))
    order = np.argsort(groups, kind="stable")
    is_group_start = np.diff(groups[order], prepend=-1) != 0
    lines = table.lines[order]
    if grouping.step is not None:
        is_start = is_group_start | _restarts(grouping.step.take(order), is_group_start, lines)
    elif grouping.done:
        is_start = is_group_start | _after_ends(_marks(grouping.done)[order], is_group_start, lines, grouping)
    else:
        is_start = is_group_start

    episodes = np.empty(len(table), int)
    episodes[order] = np.cumsum(is_start) - 1
    others = [column.take(order) for column in columns if column not in grouping.group_by]
    _check_ids(others, is_start, lines, grouping)
    if grouping.step is None:
        _check_counters(others, is_start, lines, grouping)
    _check_ends(others, is_start, lines, grouping)
    if not grouping.splits_groups:
        _check_ids_are_not_reused(episodes, others, is_start, table)
    first_rows = first_and_last_rows(episodes)[0]
    return np.argsort(np.argsort(first_rows))[episodes]


def likely_grouping(table: Table, columns: list[LogColumn], cost: LogColumn) -> Grouping | None:
    """Return the first grouping that the columns suggest and that passes every check."""
    for grouping in islice(_candidates([column for column in columns if column.name], cost), _MOST_TRIED):
        try:
            episodes = episode_of_each_row(table, columns, grouping)
        except MixedEpisodes:
            continue
        mean_length = len(table) / (episodes.max() + 1)
        least_length = 2 if grouping.is_named else _LEAST_UNNAMED_LENGTH
        if mean_length >= least_length:
            return grouping
    return None


def finished_episodes(
    episodes: np.ndarray, collided: np.ndarray, columns: list[LogColumn], grouping: Grouping
) -> tuple[np.ndarray, bool]:
    """Return whether the log has each episode's end, and whether the last one's end is only assumed."""
    lengths = np.bincount(episodes)
    ends = grouping.done
    if not ends:
        ends = tuple(end_columns(columns))
    is_marked = np.zeros(len(lengths), bool)
    if ends:
        is_marked[episodes[_marks(ends)]] = True
    if grouping.done:
        return is_marked, False

    is_longest = lengths == lengths.max()
    has_ended = is_marked | (is_longest & (is_longest.sum() > 1))
    # If most episodes end with no mark, the column marks only one way to end, such as a fall.
    if is_marked.any() and (has_ended | collided)[:-1].sum() > 0.8 * (len(lengths) - 1):
        return has_ended, False

    last_round = _last_round(episodes)
    is_finished = np.ones(len(lengths), bool)
    is_finished[last_round] = has_ended[last_round]
    last = last_round[0]
    if len(last_round) > 1 or has_ended[last]:
        return is_finished, False
    clean_lengths = lengths[is_finished & ~collided]
    is_finished[last] = len(clean_lengths) > 0 and lengths[last] >= clean_lengths.min()
    return is_finished, bool(is_finished[last])


def _last_round(episodes: np.ndarray) -> list[int]:
    """Return the episodes that still ran as the log ended: those seen, from the end, before one is seen twice."""
    seen: dict[int, None] = {}
    for episode in episodes[::-1]:
        if episode in seen:
            break
        seen[episode] = None
    is_interleaved = np.count_nonzero(np.diff(episodes)) > episodes.max()
    if is_interleaved:
        return list(seen)
    return [episodes[-1]]


def _marks(ends: tuple[LogColumn, ...]) -> np.ndarray:
    marks = np.zeros(len(ends[0].codes), bool)
    for column in ends:
        if column.flags is None:
            raise MixedEpisodes(f"{column.label} holds other values than TRUE and FALSE, or 1 and 0")
        marks |= column.flags
    return marks


def _restarts(step: LogColumn, is_group_start: np.ndarray, lines: np.ndarray) -> np.ndarray:
    if np.isnan(step.numbers).any():
        raise MixedEpisodes(f"line {lines[np.isnan(step.numbers).argmax()]} has no number in {step.label}")
    restarts = step.falls & ~is_group_start
    rises = step.changes[step.changes > 0]
    if len(rises) <= restarts.sum():
        raise MixedEpisodes(f"{step.label} does not count up")
    falls_partway = restarts & (step.numbers > step.numbers.min() + 1.5 * np.median(rises))
    if falls_partway.any():
        raise MixedEpisodes(f"{step.label} falls on line {lines[falls_partway.argmax()]}, but not to its start")
    return restarts


def _after_ends(is_end: np.ndarray, is_group_start: np.ndarray, lines: np.ndarray, grouping: Grouping) -> np.ndarray:
    """Mark the rows that start an episode after an end.

    Two ends in a row are an episode of one step, or padding after an episode. Only an id can tell which.
    """
    follows_end = np.roll(is_end, 1) & ~is_group_start
    is_second_end = follows_end & is_end
    has_episode_ids = any(column.role is Role.EPISODE for column in grouping.group_by)
    if is_second_end.any() and not has_episode_ids:
        raise MixedEpisodes(f"line {lines[is_second_end.argmax()]} ends an episode right after another end")
    return follows_end & ~is_end


def _check_ids(others: list[LogColumn], is_start: np.ndarray, lines: np.ndarray, grouping: Grouping) -> None:
    for column in grouping.group_by:
        if column.role is Role.STEP or (column.role is Role.TIME and column.restarts):
            raise MixedEpisodes(f"{column.label} counts steps")
        if column.role in (Role.DONE, Role.ENDING) or is_evenly_marked(column):
            raise MixedEpisodes(f"{column.label} marks the ends of episodes, and does not name them")
    has_episode_ids = any(column.role is Role.EPISODE for column in grouping.group_by)
    for column in others:
        is_id = column.role is Role.EPISODE and column.could_be_id
        # Several robots may take part in one episode, but then the episode has an id.
        is_worker = column.role is Role.WORKER and column.could_be_id and not has_episode_ids and grouping.splits_groups
        if not is_id and not is_worker:
            continue
        changes = (np.diff(column.codes, prepend=-1) != 0) & ~is_start
        # A vector environment's logger may write the next episode's number on the last step.
        if changes.sum() > 0 and not (grouping.splits_groups and np.roll(is_start, -1)[changes].all()):
            raise MixedEpisodes(f"{column.label} changes within an episode, on line {lines[changes.argmax()]}")


def _check_counters(others: list[LogColumn], is_start: np.ndarray, lines: np.ndarray, grouping: Grouping) -> None:
    """Refuse episodes within which the step counter restarts.

    One counter may do so, as a gait's phase does, if another restarts only between episodes.
    """
    if grouping.done:
        for column in others:
            falls = column.falls & ~is_start
            if column.role is Role.STEP and falls.any():
                raise MixedEpisodes(f"{column.label} falls within an episode, on line {lines[falls.argmax()]}")
    counters = [column for column in others if column.restarts and column.is_at_start[is_start].mean() > 0.5]
    named = [column for column in counters if column.role in (Role.STEP, Role.TIME)]
    if named:
        counters = named
    falls_within = [column.falls & ~is_start for column in counters]
    if falls_within and all(falls.any() for falls in falls_within):
        column = counters[0]
        raise MixedEpisodes(f"{column.label} starts again within an episode, on line {lines[falls_within[0].argmax()]}")


def _check_ends(others: list[LogColumn], is_start: np.ndarray, lines: np.ndarray, grouping: Grouping) -> None:
    ends = tuple(end_columns(others))
    if not ends or grouping.step is not None:
        return
    is_end = _marks(ends)
    is_new_end = is_end & (is_start | ~np.roll(is_end, 1))
    episodes = np.cumsum(is_start)[is_new_end]
    is_second = np.diff(episodes, prepend=0) == 0
    if is_second.any():
        names = " or ".join(repr(column.name) for column in ends)
        raise MixedEpisodes(f"{names} marks a second end of one episode, on line {lines[is_new_end][is_second][0]}")


def _check_ids_are_not_reused(
    episodes: np.ndarray, others: list[LogColumn], is_start: np.ndarray, table: Table
) -> None:
    """Refuse an id that returns after whole stretches of other ids: it is a new episode, unless a counter goes on."""
    stretch_starts = np.flatnonzero(np.diff(episodes, prepend=-1))
    if len(stretch_starts) == episodes.max() + 1 or len(stretch_starts) > len(table) / 3:
        return
    for column in others:
        if column.restarts or (column.role is Role.STEP and column.period):
            rises = np.diff(column.numbers)[~is_start[1:]]
            is_steady = (rises >= 0) & (rises <= 1.5 * (column.period or 0))
            if is_steady.all() and (rises > 0).mean() >= 0.25:
                return
    first_rows = first_and_last_rows(episodes)[0]
    row = np.setdiff1d(stretch_starts, first_rows)[0]
    raise MixedEpisodes(
        f"line {table.lines[row]} has the id of the episode on line {table.lines[first_rows[episodes[row]]]}"
    )


def _candidates(columns: list[LogColumn], cost: LogColumn) -> Iterator[Grouping]:
    """Yield the groupings that the columns suggest, the likeliest first."""
    repeating = [column for column in columns if column is not cost and len(column.cells) <= len(column.codes) / 2]
    workers = [column for column in repeating if column.role is Role.WORKER and len(column.cells) > 1]
    yield from _candidates_by_id(repeating, workers)
    yield from _candidates_by_end_or_counter(columns, cost, repeating, workers)


def _candidates_by_id(repeating: list[LogColumn], workers: list[LogColumn]) -> Iterator[Grouping]:
    varied = [column for column in repeating if len(column.cells) > 1]
    clustered = [column for column in varied if column.could_be_id and column.is_clustered]
    clustered.sort(key=lambda column: -len(column.cells))
    ids = [column for column in repeating if column.role is Role.EPISODE]
    if not ids:
        ids = [column for column in clustered if column.role not in (Role.STEP, Role.TIME)]
    batches = [column for column in varied if column.role in (Role.RUN, Role.WORKER, Role.SETTING, Role.DATE)]
    for column in ids[:3]:
        if workers and workers[0] is not column:
            yield Grouping((workers[0], column))
        else:
            yield Grouping((column,))
        for batch in [*batches, *clustered][:5]:
            if batch is not column:
                yield Grouping((batch, column))


def _candidates_by_end_or_counter(
    columns: list[LogColumn], cost: LogColumn, repeating: list[LogColumn], workers: list[LogColumn]
) -> Iterator[Grouping]:
    ends = end_columns(columns)
    if not ends:
        ends = [column for column in repeating if is_evenly_marked(column)][:1]
    not_counters = (Role.EPISODE, Role.RUN, Role.WORKER, Role.SETTING)
    counters = [column for column in columns if column is not cost and column.role not in not_counters]
    counters = [column for column in counters if not column.only_rises]
    if not workers:
        workers = _unnamed_workers(repeating, counters)

    groups: list[tuple[LogColumn, ...]] = [(worker,) for worker in workers]
    groups.append(())
    for group_by in groups:
        if ends:
            yield Grouping(group_by, done=tuple(ends))
        order = np.argsort(combined_codes(group_by, len(cost.codes)), kind="stable")
        for column in counters:
            if column not in group_by and column.take(order).restarts:
                yield Grouping(group_by, step=column)


def _unnamed_workers(repeating: list[LogColumn], counters: list[LogColumn]) -> list[LogColumn]:
    """Find at most one column whose values take turns, and by which sorting the rows reveals a step counter."""
    for column in interleaving_columns(repeating):
        order = np.argsort(column.codes, kind="stable")
        if any(counter.take(order).restarts and not counter.restarts for counter in counters):
            return [column]
    return []
