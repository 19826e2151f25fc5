"""Write examples/loans.csv: synthetic applicants, of whom those from the north and the young repay less often.

python -m scripts.make_example examples/loans.csv
"""

import csv
import sys
from pathlib import Path

import numpy as np

ROWS = 6000


def main(path):
    rng = np.random.default_rng(0)
    region = rng.choice(["north", "south", "west"], ROWS, p=[0.3, 0.45, 0.25])
    sex = rng.choice(["female", "male"], ROWS)
    age = rng.integers(19, 70, ROWS)
    job = rng.choice(["employed", "self-employed", "student", "retired"], ROWS, p=[0.6, 0.2, 0.1, 0.1])
    income = np.exp(rng.normal(3.5 - 0.25 * (region == "north") + 0.1 * (sex == "male"), 0.4)).round(1)
    debt = rng.beta(2, 5, ROWS).round(2)
    score = 3 * np.log(income / 33) - 6 * (debt - 0.3) + 0.02 * (age - 44) - (job == "student")
    repaid = np.where(score + rng.logistic(size=ROWS) > 0, "yes", "no")
    stated = np.where(rng.random(ROWS) < 0.03, "", income.astype(str))
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["region", "sex", "age", "job", "income", "debt", "repaid"])
        writer.writerows(zip(region, sex, age, job, stated, debt, repaid, strict=True))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
