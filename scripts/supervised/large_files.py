"""The time and the memory of `fair` and `classify` on a million rows."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from scripts.measuring import command

ROWS = 10**6
MEASUREMENTS = 20
ADULT_FLAGS = ["--label", "income_gt_50k", "--drop", "uci_split", "--group", "sex"]


def write_adult(path, data):
    """Adult's rows, drawn with replacement. One more column, of noise, keeps them from being copies."""
    head, *rows = pd.read_csv(data / "adult.csv.gz").to_csv(index=False).splitlines(keepends=True)
    with path.open("w") as out:
        out.write(f"noise,{head}")
        drawn = np.random.default_rng(0).integers([1000, len(rows)], size=(ROWS, 2))
        out.writelines(f"{noise},{rows[row]}" for noise, row in drawn)


def write_measurements(path):
    """Normal features with six decimals, so that nearly every cell differs, and a label that is rare."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(ROWS, MEASUREMENTS))
    y = X[:, :5].sum(1) + rng.logistic(size=ROWS) > 4
    header = ",".join([*(f"x{index}" for index in range(MEASUREMENTS)), "sick"])
    np.savetxt(path, np.c_[X, y], ["%.6f"] * MEASUREMENTS + ["%d"], ",", header=header, comments="")


def measured(write, name, *flags):
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "rows.csv")
        write(path)
        result = command(name, path, *flags)
    return {key: result[key] for key in ("rows", "cpu_seconds", "megabytes", "verdict")}


def fair(data):
    return measured(lambda path: write_adult(path, data), "fair", *ADULT_FLAGS, "--bound", 0.02, "--tighten")


def classify_adult(data):
    requirements = ["--require", "recall >= 0.8 for each group", "--require", "precision >= 0.55"]
    return measured(lambda path: write_adult(path, data), "classify", *ADULT_FLAGS, *requirements)


def classify_measurements():
    return measured(write_measurements, "classify", "--label", "sick", "--require", "recall >= 0.95")
