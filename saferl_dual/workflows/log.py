"""A verdict on a log of real episodes."""

from bisect import bisect_left
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from saferl_dual.errors import InputError, check_confidence
from saferl_dual.evaluation.certificate import Verdicts
from saferl_dual.rl.requirements import CONFIDENCE, Chance
from saferl_dual.stats.binomial import judge_probability
from saferl_dual.stats.sequential import SequentialTest
from saferl_dual.stats.verdicts import TestResult
from saferl_dual.storage.tables.cells import Column
from saferl_dual.storage.tables.reading import Table, folded, read_table

ASSUMPTION = (
    "It assumes that the episodes are independent, that the controller was the same, and that none was left out."
)
# As spreadsheets and people write them.
_YES = ("true", "t", "yes", "y", "wahr", "ja", "vrai", "oui", "verdadero", "sí", "si", "vero", "waar")
_NO = ("false", "f", "no", "n", "falsch", "nein", "faux", "non", "falso", "onwaar", "nee")
_SUMMARIES = {"total", "totals", "grand total", "subtotal", "sum", "mean", "average", "count", "summe", "gesamt"}
_EPISODE_NAMES = {"episode", "episode id", "episode number", "ep", "trial", "run", "run id"}
_STEP_NAMES = {"step", "t", "timestep", "time step", "frame", "tick"}
_MOST_EPISODES = 10**12


@dataclass(frozen=True)
class LogCertificate(Verdicts):
    """What a log shows, with a `Certificate`'s `verdict`, `estimate`, `lower` and `upper`.

    `more_episodes` is how many further episodes with no collision would make it "met".
    """

    cost: str
    episodes: int
    collisions: int
    confidence: float
    sequential: bool
    constraints: dict[str, TestResult]
    more_episodes: int
    warnings: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | self._verdicts()


def certify_log(
    log: Any,
    delta: float,
    cost: str = "cost",
    *,
    confidence: float = CONFIDENCE,
    sequential: bool = False,
    encoding: str | None = None,
) -> LogCertificate:
    """Test whether P(a collision in an episode) ≤ delta, on episodes that were run elsewhere.

    It assumes that they are independent, and that none was left out.

    :param log: the path of a CSV file, a data frame, or a dict of columns, with a row for each episode.
    :param cost: the column that tells of a collision: TRUE or FALSE, yes or no, or a cost, of which any above 0 is one.
    :param sequential: a test that stays valid however often the log is judged as it grows. It takes more episodes.
    :param encoding: the file's, if it is none of UTF-8, UTF-16 and Windows-1252.
    """
    requirement = Chance(delta)
    check_confidence(confidence)
    table = read_table(Path(log), [cost], encoding) if isinstance(log, str | PathLike) else _table_of(log)
    is_episode, notes = _episode_rows(table)
    collided = _collisions(Column.of(table, cost), is_episode)
    events, count = int(collided.sum()), len(collided)

    def judge(episodes: int) -> TestResult:
        if sequential:
            return SequentialTest(delta, (0.0, 1.0), confidence).judge(
                np.array([1.0, 0.0]), np.array([events, episodes - events])
            )
        return judge_probability(events, episodes, float(requirement.bound), confidence)

    more = bisect_left(range(_MOST_EPISODES), True, key=lambda extra: judge(count + extra).verdict == "met")
    if more and not sequential:
        notes.append(
            "Judging a log again and again as it grows voids the confidence. For that, use the sequential test."
        )
    return LogCertificate(
        cost, count, events, float(confidence), sequential, {"collision": judge(count)}, more, (ASSUMPTION, *notes)
    )


def _table_of(frame: Any) -> Table:
    """As text, so that a frame means what its file would."""
    if not hasattr(frame, "columns") and not hasattr(frame, "keys"):
        raise InputError(
            f"A log is the path of a CSV file, a data frame or a dict of columns, not a {type(frame).__name__}."
        )
    names = list(frame.columns if hasattr(frame, "columns") else frame)
    columns = [np.array([str(cell) for cell in frame[name]], np.dtypes.StringDType()) for name in names]
    if len({len(each) for each in columns}) != 1 or not len(columns[0]):
        raise InputError("The log needs at least one row, and as many in each of its columns.")
    return Table(Path("the log"), list(map(str, names)), columns, np.arange(len(columns[0])) + 1, ",", True)


def _is_summary(table: Table, row: int) -> bool:
    """Its first word says so, and is no value of that column, as "average" may be of a difficulty."""
    column = next((column for column in table.columns if column[row].strip()), table.columns[0])
    return folded(column[row]).rstrip(":") in _SUMMARIES and column[row] not in column[:row]


def _episode_rows(table: Table) -> tuple[np.ndarray, list[str]]:
    """Which rows are episodes. A row for each step, or a row twice, would count one episode many times."""
    is_episode, notes = np.ones(len(table), bool), []
    for row in reversed(range(1, len(table))):
        if not _is_summary(table, row):
            break
        is_episode[row] = False
        notes.append(f"Line {table.lines[row]} sums up the others, and was left out.")
    names = [folded(name.replace("_", " ")) for name in table.names]
    for index in (index for index, name in enumerate(names) if name in _EPISODE_NAMES):
        if len(set(table.columns[index][is_episode].tolist())) < is_episode.sum():
            repeats = f"The column {table.names[index]!r} of {table.path} names an episode more than once"
            if _STEP_NAMES & set(names) or len(set(table.rows())) < len(table):
                raise InputError(f"{repeats}. Give one row for each episode, with its total cost, and each row once.")
            notes.append(f"{repeats}. The verdict holds only if every row is an episode of its own.")
    return is_episode, notes


def _collisions(column: Column, rows: np.ndarray) -> np.ndarray:
    """A cell that is empty or not understood is an error, never 0."""
    words = dict.fromkeys(_YES, 1.0) | dict.fromkeys(_NO, 0.0)
    said = np.array([words.get(folded(cell), np.nan) for cell in column.cells])[column.codes]
    costs = np.where(np.isnan(said), column.numbers, said)
    if (bad := rows & ~(costs >= 0)).any():
        raise InputError(
            f"Cannot tell whether there was a collision from {column.where(bad)}. Every episode needs TRUE or FALSE, "
            "yes or no, or a cost of 0 or more."
        )
    return costs[rows] > 0
