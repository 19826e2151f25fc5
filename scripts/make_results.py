"""Run the measurements that have no result file yet, and fill in the tables of the Markdown pages.

    python -m scripts.make_results results --data DATA
    python -m scripts.make_results results --only "^suite/hopper"
    python -m scripts.make_results results --tables-only

A job's name is the path of its JSON file in the results folder. Times mean something only on a quiet machine.
"""

import argparse
import re
from pathlib import Path

from saferl_dual.files.disk import to_json, write_output
from scripts.tables import pages


def all_jobs(results, data):
    """Yield each job's name, and the function that returns its result."""
    # The jobs import torch, the simulators and the peer libraries, which the tables do not need.
    from scripts.jobs import applied, budget, depot, memory, navigation, safety_gym, supervised, third_party

    yield from safety_gym.jobs(results)
    yield from third_party.jobs(results)
    yield from memory.jobs()
    yield from applied.jobs()
    yield from budget.jobs()
    yield from navigation.jobs(results, data)
    yield from depot.jobs(results, data)
    yield from supervised.jobs(results, data)


def run_missing(results, jobs, pattern):
    """Run each job whose name matches the pattern, unless its file exists."""
    for name, job in jobs:
        path = results / f"{name}.json"
        if re.search(pattern, name) and not path.exists():
            print(f"== {name}", flush=True)
            path.parent.mkdir(parents=True, exist_ok=True)
            write_output(path, to_json(job()))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path, help="the folder of the JSON files and their pages")
    parser.add_argument("--data", type=Path, default="data", help="the maps and data sets: see results/README.md")
    parser.add_argument("--only", default="", metavar="PATTERN", help="a regular expression for the jobs to run")
    parser.add_argument("--tables-only", action="store_true", help="run no job")
    arguments = parser.parse_args()

    results = arguments.results.resolve()
    if not arguments.tables_only:
        run_missing(results, all_jobs(results, arguments.data.resolve()), arguments.only)
    for page in pages.with_tables(results):
        page.write_text(pages.filled(page, results), encoding="utf-8")


if __name__ == "__main__":
    main()
