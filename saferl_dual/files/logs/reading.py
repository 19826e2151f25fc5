"""The one place where a log is checked and becomes episodes. Whatever is unclear is refused, with its cause."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from saferl_dual.errors import InputError
from saferl_dual.files.logs.columns import LogColumn, columns_of, combined_codes, costs_of, first_and_last_rows
from saferl_dual.files.logs.frames import table_of
from saferl_dual.files.logs.grouping import (
    Grouping,
    MixedEpisodes,
    episode_of_each_row,
    finished_episodes,
    likely_grouping,
)
from saferl_dual.files.logs.names import Role, words_of
from saferl_dual.files.logs.recognition import sign_of_steps
from saferl_dual.files.logs.repeats import repeated_row
from saferl_dual.files.logs.summaries import possible_summary, summary_rows
from saferl_dual.files.tables.cells import Column
from saferl_dual.files.tables.reading import Table, read_table

_ROW_PER_EPISODE = "--row-per-episode (in Python, row_per_episode=True)"
_OR_SAY_SO = f"If each row is a whole episode of its own, give {_ROW_PER_EPISODE}."
_GIVE_DIFFERENCES = "Give each row's own cost, which is its difference from the row before."
_WHOLE_EPISODE_WORDS = {"episode", "episodic", "ep", "total", "sum", "cum", "cumulative", "any", "ever"}


@dataclass(frozen=True)
class Layout:
    """What the user says about the log's rows. See `certify_log`."""

    group_by: Sequence[str] = ()
    done: Sequence[str] = ()
    step: str | None = None
    row_per_episode: bool = False

    @property
    def has_steps(self) -> bool:
        return bool(self.group_by or self.done or self.step)


@dataclass(frozen=True)
class Episodes:
    """A log's episodes, in the order of their starts. An outcome is known once the episode has ended or collided."""

    collided: np.ndarray
    is_known: np.ndarray
    may_hide_collisions: bool
    notes: list[str]


@dataclass
class _Log:
    """The rows that are left once the summaries are out."""

    table: Table
    columns: list[LogColumn]
    cost: LogColumn
    costs: np.ndarray
    notes: list[str] = field(default_factory=list)

    def column(self, name: str) -> LogColumn:
        return self.columns[self.table.index(name)]


def read_log(source: Any, cost: str, layout: Layout, encoding: str | None = None) -> Episodes:
    if layout.has_steps and layout.row_per_episode:
        raise InputError("--group-by, --done and --step are for a log of steps. Leave them or --row-per-episode out.")
    if isinstance(source, str | PathLike):
        table = read_table(Path(source), [cost], encoding)
    else:
        table = table_of(source, cost)
    if _is_monitor(table) and not table.has(cost) and len(table.names) == 3:
        raise InputError(
            f"{table.path} is from Stable-Baselines3's Monitor, and has no column {cost!r}. Put the episode's total "
            'cost in info["episode_cost"], and record it with Monitor(..., info_keywords=("episode_cost",)).'
        )
    log = _checked_rows(table, cost)
    if layout.has_steps:
        return _from_steps(log, layout)
    return _from_episodes(log, layout.row_per_episode)


def _is_monitor(table: Table) -> bool:
    return all(table.has(name) for name in ("r", "l", "t"))


def _checked_rows(table: Table, cost: str) -> _Log:
    place = table.index(cost)
    columns = columns_of(table)
    _check_empty_rows(table, columns)
    is_summary = summary_rows(table, columns, columns[place], costs_of(Column.of(table, cost)))
    notes = []
    if is_summary.all():
        raise InputError(f"{table.path} has only summary rows. Give a row for each episode.")
    if is_summary.any():
        lines = ", ".join(map(str, table.lines[is_summary][:10]))
        if is_summary.sum() > 10:
            lines += " and more"
        notes.append(f"Left out as a summary of other rows: line {lines}.")
        table = table.take(~is_summary)
        columns = columns_of(table)

    cells = Column.of(table, cost)
    costs = costs_of(cells)
    is_unclear = ~(costs >= 0)
    if is_unclear.any():
        raise InputError(
            f"Cannot tell whether there was a collision from {cells.where(is_unclear)}. Every row needs TRUE or "
            "FALSE, yes or no, or a cost of 0 or more."
        )
    return _Log(table, columns, columns[place], costs, notes)


def _check_empty_rows(table: Table, columns: list[LogColumn]) -> None:
    """Refuse a blank row, which may be an episode that was not filled in, unless episodes have numbers or times."""
    if _is_monitor(table) or any(column.role is Role.EPISODE or column.period is not None for column in columns):
        return
    lines = list(table.empty_rows)
    if len(columns) == 1:
        # Here a blank line is a blank cell, but for the one that an editor may leave at the end.
        is_stray = table.blank_lines == (table.lines[-1] + 1,)
        if not is_stray:
            lines += table.blank_lines
    if lines:
        raise InputError(
            f"Line {min(lines)} of {table.path} is blank, so it may be an episode whose outcome is missing. "
            "Fill it in, or delete the line if it is no episode."
        )


def _from_episodes(log: _Log, is_stated: bool) -> Episodes:
    for sign, advice in _doubts(log):
        if not is_stated:
            raise InputError(f"{sign} {advice} {_OR_SAY_SO}")
        log.notes.append(f"{sign} Each row was still taken for an episode, as stated.")

    is_total = not _WHOLE_EPISODE_WORDS.isdisjoint(words_of(log.cost.name))
    may_hide_collisions = _is_monitor(log.table) and not is_total and not is_stated
    if may_hide_collisions:
        log.notes.append(
            f"Monitor records only the last step's info, so {log.cost.label} may miss earlier collisions, and the "
            f"risk has no upper bound. If it covers the whole episode, or a collision ends the episode, give "
            f"{_ROW_PER_EPISODE}."
        )
    return Episodes(log.costs > 0, np.ones(len(log.table), bool), may_hide_collisions, log.notes)


def _doubts(log: _Log) -> Iterator[tuple[str, str]]:
    """Yield each sign that the rows are not one episode each, with the fix. The likeliest comes first."""
    path = log.table.path
    steps = None
    if not _is_monitor(log.table):
        steps = sign_of_steps(log.columns, log.cost)
    grouping = None
    are_repeats_explained = False
    if steps:
        grouping = likely_grouping(log.table, log.columns, log.cost)
        # Steps often agree in every column. Rows that were written twice are far fewer.
        distinct_rows = combined_codes(log.columns, len(log.table)).max() + 1
        are_repeats_explained = grouping is not None or len(log.table) > 3 * distinct_rows
    if not are_repeats_explained:
        repeat = repeated_row(log.table, log.columns, log.cost)
        if repeat:
            yield f"In {path}, {repeat}, so an episode may be there more than once.", "Give each once."
    if steps:
        yield f"The rows of {path} look like steps, not episodes: {steps}.", _advice(grouping)
    summary = possible_summary(log.table, log.columns, log.cost, log.costs)
    if summary:
        yield f"A row of {path} may not be an episode: {summary}.", "Delete it if it sums up others."
    rises = np.diff(log.costs)
    if (rises >= 0).all() and 2 <= np.count_nonzero(rises) < np.count_nonzero(log.costs) / 2:
        yield _running_total(log), _GIVE_DIFFERENCES


def _advice(grouping: Grouping | None) -> str:
    if grouping is None:
        return (
            "Name the episode's id with --group-by COLUMN, its last step with --done COLUMN, or its step counter "
            "with --step COLUMN (in Python, group_by=, done=, step=)."
        )
    advice = f"Group them into episodes, probably with {grouping}"
    if grouping.splits_groups:
        advice += ", or else with --group-by and an episode's id (in Python, done=, step=, group_by=)."
    else:
        advice += " (in Python, group_by=)."
    if not grouping.is_named:
        advice += " That is a guess from the values alone, so check that it gives whole episodes."
    return advice


def _running_total(log: _Log) -> str:
    return f"In {log.table.path}, {log.cost.label} looks like a running total that goes on across episodes."


def _from_steps(log: _Log, layout: Layout) -> Episodes:
    grouping = Grouping(
        group_by=tuple(map(log.column, layout.group_by)),
        done=tuple(map(log.column, layout.done)),
        step=log.column(layout.step) if layout.step else None,
    )
    for column in grouping.group_by:
        if column.is_blank.any():
            line = log.table.lines[column.is_blank.argmax()]
            raise InputError(f"Line {line} of {log.table.path} is blank in {column.label}. Give every row its id.")
        is_word = ~column.has_digit
        if column.is_numeric and is_word.any():
            line = log.table.lines[is_word.argmax()]
            raise InputError(
                f"Line {line} of {log.table.path} has no number in {column.label}. Delete it if it sums up others."
            )
    try:
        episodes = episode_of_each_row(log.table, log.columns, grouping)
        if episodes.max() + 1 > len(log.table) / 1.5:
            _check_not_still_steps(log, episodes)
        collided = np.bincount(episodes, log.costs > 0) > 0
        is_finished, is_assumed = finished_episodes(episodes, collided, log.columns, grouping)
    except MixedEpisodes as error:
        advice = _advice(likely_grouping(log.table, log.columns, log.cost))
        raise InputError(f"{grouping} does not give the episodes of {log.table.path}: {error}. {advice}") from None
    _check_costs_reset(log, episodes)
    _check_no_episode_repeats(log, episodes, grouping)

    is_known = is_finished | collided
    if episodes.max() + 1 == len(log.table) and not grouping.done:
        is_known[:] = True
    if not is_known.any():
        raise InputError(f"With {grouping}, no episode of {log.table.path} has ended. Give a log of whole episodes.")
    log.notes.append(f"{len(log.table):,} rows were grouped into {len(collided):,} episodes, with {grouping}.")
    if not is_known.all():
        log.notes.append(f"Unfinished, and so not counted as free of collisions: {(~is_known).sum():,} of them.")
    if is_assumed and not collided[episodes[-1]]:
        log.notes.append("Nothing marks the last episode's end. It is as long as others, and was taken to be whole.")
    return Episodes(collided, is_known, may_hide_collisions=False, notes=log.notes)


def _check_not_still_steps(log: _Log, episodes: np.ndarray) -> None:
    """Refuse a grouping, such as by a row number or a time, that leaves each step an episode."""
    columns = columns_of(log.table.take(first_and_last_rows(episodes)[0]))
    sign = sign_of_steps(columns, columns[log.columns.index(log.cost)])
    if sign:
        raise MixedEpisodes(f"most groups have one row, and {sign}")


def _check_costs_reset(log: _Log, episodes: np.ndarray) -> None:
    """Refuse a running total that goes on across episodes: it would make every later episode a collision."""
    order = np.argsort(episodes, kind="stable")
    changes = np.diff(log.costs[order])[np.diff(episodes[order]) == 0]
    if (changes < 0).any() or not (changes > 0).any():
        return
    first_rows, last_rows = first_and_last_rows(episodes)
    is_carried_over = log.costs[first_rows] > 0
    if is_carried_over.sum() >= max(2, np.count_nonzero(log.costs[last_rows]) / 2):
        raise InputError(f"{_running_total(log)} {_GIVE_DIFFERENCES}")


def _check_no_episode_repeats(log: _Log, episodes: np.ndarray, grouping: Grouping) -> None:
    """Refuse repeated episodes. Where ids may recur, a part of the log that was pasted twice would count twice."""
    longest = np.bincount(episodes).max()
    measured = [column for column in log.columns if column.name and column not in grouping.group_by]
    is_varied = any(len(column.cells) > 2 * longest and not column.is_whole for column in measured)
    if not grouping.splits_groups or not is_varied:
        return
    rows = combined_codes([column for column in log.columns if column.name], len(episodes))
    order = np.argsort(episodes, kind="stable")
    first_lines: dict[bytes, int] = {}
    for steps in np.split(order, np.flatnonzero(np.diff(episodes[order])) + 1):
        line = log.table.lines[steps[0]]
        first_line = first_lines.setdefault(rows[steps].tobytes(), line)
        if first_line != line and len(steps) > 1:
            raise InputError(
                f"In {log.table.path}, the episode on line {line} repeats the one on line {first_line}. Give each once."
            )
