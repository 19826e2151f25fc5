"""What the problems share: their common settings, their outcome, and the reading of a user's points."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from matplotlib.figure import Figure

from saferl_dual.errors import MAX_SEED, InputError
from saferl_dual.files.fields import Number, Table, Whole, between
from saferl_dual.files.tables.cells import Column
from saferl_dual.files.tables.reading import read_table
from saferl_dual.stats.verdicts import TestResult
from saferl_dual.supervised.labels import choose_classes, labels_of
from saferl_dual.supervised.requirements import Status
from saferl_dual.supervised.solution import Check, HeldOut

SOLVE_FORMAT = 1
SATISFIED = "satisfied"
Progress = Callable[[object], None]


@dataclass(frozen=True)
class Common(Table):
    problem: str
    format: Annotated[Whole, between(1, SOLVE_FORMAT)] = SOLVE_FORMAT
    seed: Annotated[Whole, between(0, MAX_SEED)] = 0
    relax: Annotated[Number, between(0, 10**9)] = 0.0


@dataclass(frozen=True)
class Outcome:
    """A solved problem. `findings` are its own entries in the result, and `held_out` is its test on fresh rows."""

    objective: float
    constraints: Mapping[str, Status]
    findings: dict[str, Any]
    figure: Figure
    held_out: HeldOut | None = None

    @property
    def verdict(self) -> str | None:
        """Only a held-out test gives "met". Without one, "satisfied" is about the training points alone."""
        if self.held_out is not None:
            return self.held_out.verdict
        if all(each.satisfied for each in self.constraints.values()):
            return SATISFIED
        return "not_met"


def held_out_as_json(held_out: HeldOut) -> dict[str, Any]:
    return {
        "verdict": held_out.verdict,
        "confidence": held_out.confidence,
        "constraints": {name: _result_as_json(each) for name, each in held_out.constraints.items()},
        "reasons": list(held_out.reasons),
    }


def _result_as_json(result: TestResult) -> dict[str, Any]:
    """JSON has no infinity, so a bound that the test does not give is null."""
    numbers = {key: value if math.isfinite(value) else None for key, value in asdict(result).items()}
    return numbers | {"verdict": result.verdict}


def draw_checks(axes: Sequence[Any], checks: Sequence[Check]) -> None:
    """Plot the requirements against their bounds on the first of two axes, and their λ on the second."""
    left, right = axes
    steps = [check.step for check in checks]
    for name, last in checks[-1].constraints.items():
        [line] = left.plot(steps, [check.constraints[name].value for check in checks], label=name)
        left.axhline(last.bound, color=line.get_color(), linestyle="--", linewidth=1)
        right.plot(steps, [check.constraints[name].multiplier for check in checks])
    left.set(title="Values, and bounds dashed", xlabel="Steps")
    right.set(title="λ", xlabel="Steps")
    left.legend()


def read_points(path: str, label: str) -> tuple[np.ndarray, np.ndarray]:
    """Read a CSV file of numbers. Return the points, and their labels as 0 or 1, or −1 where the cell is empty."""
    table = read_table(Path(path), [label])
    label_column = Column.of(table, label)
    labels = labels_of(label_column, choose_classes(label_column, None), on_note=lambda _: None)
    columns = [Column.of(table, name) for name in table.names if name and name != label_column.name]
    for column in columns:
        is_missing = np.isnan(column.numbers)
        if is_missing.any():
            raise InputError(f"A number is needed, not {column.where(is_missing)}.")
    if not columns:
        raise InputError(f"{path} needs columns of numbers beside its label.")
    return np.column_stack([each.numbers for each in columns]), labels
