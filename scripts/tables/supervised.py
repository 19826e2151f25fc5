"""The tables of results/supervised/README.md."""

import re
from collections import defaultdict
from statistics import mean, median

from scripts.experiments import EQUATIONS, PDE_WEIGHTS, WATER_FILLING
from scripts.tables.common import joined, read, read_all, read_seeds, table

FINDINGS = ("clean_error", "relative_error", "power", "constant_power", "duality_gap", "accuracy", "test_error")
IMAGE_METHODS = {
    "plain": "plain training",
    "adversarial": "adversarial training",
    "trades": "TRADES, β = ",
    "loss": "adversarial loss ≤ ",
    "divergence": "divergence ≤ ",
}


def speed(results):
    rows = [
        [name, f"{times['ours']:,.0f}", f"{times['cooper']:,.0f}", f"{times['ours'] / times['cooper']:.2g}"]
        for name, times in read(results, "supervised/speed").items()
    ]
    return table(["A whole step with", "Ours, µs", "Cooper 1.0, µs", "Ratio"], rows)


def slopes(results):
    rows = [[name, f"{gaps['slope']:.2f}"] for name, gaps in read(results, "supervised/pacc").items()]
    return table(["Gap", "Slope"], rows)


def fairness_table(results, data_set):
    methods = read(results, f"supervised/fairness/{data_set}")
    peer_seconds = [split["seconds"] for split in methods["fairlearn"]]
    rows = []
    for method, splits in methods.items():
        accuracy = mean(split["test_accuracy"] for split in splits)
        training_gap = max(split["train_gap"] for split in splits)
        test_gaps = joined([split["test_gap"] for split in splits], ".3f")
        seconds = [split["seconds"] for split in splits]
        shares = [f"{sum(seconds) / sum(peer_seconds):.2f}", f"{median(seconds) / median(peer_seconds):.2f}"]
        rows.append([method, f"{accuracy:.4f}", f"{training_gap:.4f}", test_gaps, *shares])
    header = ["", "Mean test accuracy", "Largest training gap", "Test gaps"]
    return table([*header, "CPU time, as a share of fairlearn's", "Of the median split"], rows)


def compas(results):
    return fairness_table(results, "compas")


def adult(results):
    return fairness_table(results, "adult")


def million_rows(results):
    rows = []
    for name, run in read_all(results, "supervised/million/*").items():
        command, _, file = name.partition("_")
        cells = [f"{run['rows']:,}", f"{run['cpu_seconds']:.0f}", f"{run['megabytes']:,}", run["verdict"]]
        rows.append([f"`{command}`", file, *cells])
    return table(["Command", "File", "Rows", "CPU seconds", "Peak MB", "Verdict"], rows)


def rates_table(results, name, by_split, others):
    """Return a row for each method. The first column is shown for each split, and the `others` as means."""
    splits = read(results, f"supervised/rates/adult_{name}")
    rows = []
    for method in splits[0]:
        runs = [split[method] for split in splits]
        row = [method, f"{sum(run['met'] for run in runs)} of {len(runs)}"]
        found = [run for run in runs if by_split in run]
        if found:
            row.append(joined([run[by_split] for run in found], ".3f"))
            row += [f"{mean(run[key] for run in found):.4f}" for key in (by_split, *others)]
        else:
            row.append("none keeps the requirements")
        rows.append(row)
    titles = [key.replace("_", " ").capitalize() for key in (by_split, *others)]
    return table(["", "`met`", f"{titles[0]}, by split", "Its mean", *titles[1:]], rows)


def precision_floor(results):
    return rates_table(results, "precision", "recall", ["precision"])


def recall_floor(results):
    return rates_table(results, "recall", "false_positive_rate", ["recall"])


def floors_and_churn(results):
    return rates_table(results, "groups", "accuracy", ["least_recall", "churn"])


def rate_verdicts(results):
    rows = []
    for case in read_all(results, "supervised/rates/draws_*").values():
        requirements = ", ".join(f"`{each}`" for each in case["requirements"])
        for test, counts in case["tests"].items():
            cells = [counts["draws"], f"{counts['room']:.4f}", counts["met"], counts["false_met"]]
            rows.append([requirements, test, *cells])
    return table(["Requirements", "Test", "Draws", "The truth's mean room", "`met`", "False `met`"], rows)


def fairness_verdicts(results):
    rows = [
        [name, counts["draws"], counts["over"], counts["met"], counts["false_met"]]
        for name, counts in read(results, "supervised/fairness/draws").items()
    ]
    return table(["", "Draws", "True gap over the bound", "`met`", "False `met`"], rows)


def fine_tuning(results):
    rows = []
    for run in read(results, "supervised/fine_tune"):
        # Before fine-tuning there is only a loss.
        cells = [f"{run[key]:.3f}" for key in ("new_loss", "rise", "multiplier") if key in run]
        rows.append([run["method"], *cells])
    return table(["", "Loss on the new text", "Rise on the other", "Last λ"], rows)


def large_kernel(results):
    run = read(results, "supervised/kernels")
    row = [f"{run['points']:,}", f"{run['cpu_seconds']:.0f}", f"{run['megabytes']:,}", f"{run['missed']:.0e}"]
    return table(["Points", "CPU seconds", "Peak MB", "Largest error at a hard point"], [row])


def solve(results):
    rows = []
    for name, run in read_all(results, "supervised/solve/*").items():
        findings = ", ".join(f"`{key}` {run[key]:.3g}" for key in FINDINGS if run.get(key) is not None)
        link = f"[{name}]({name}.png)"
        rows.append([link, f"{run['cpu_seconds']:.0f}", run["verdict"], f"{run['objective']:.4g}", findings])
    return table(["Config and its plot", "CPU seconds", "Verdict", "Objective", "Found"], rows)


def price_table(results, problem):
    rows = []
    for name, status in read(results, f"supervised/solve/{problem}")["constraints"].items():
        cells = [f"{status[key]:.3g}" for key in ("bound", "value", "multiplier", "relaxation")]
        rows.append([name, *cells])
    return table(["", "Bound", "Value", "λ", "Relaxation"], rows)


def invariance(results):
    return price_table(results, "invariance")


def resilience(results):
    return price_table(results, "resilience")


def seed_table(results, problem, columns):
    """Return a row for each seed. `columns` has the title for each key of a result."""
    rows = []
    for name, run in read_all(results, f"supervised/seeds/{problem}*").items():
        cells = [f"{run[key]:.4f}" for key in columns]
        rows.append([name.removeprefix(problem), *cells])
    return table(["Seed", *columns.values()], rows)


def two_gaussians(results):
    return seed_table(results, "robustness", {"clean_error": "Clean error", "error_under_attack": "Under attack"})


def two_moons(results):
    return seed_table(results, "manifold", {"accuracy": "Accuracy"})


def bounded_value_cell(run):
    status = "satisfied" if run["satisfied"] else "not satisfied"
    return f"{run['value']:.3f}, {status}, λ {run['multiplier']:.2g}"


def images(results):
    runs_by_method = defaultdict(list)
    for name, run in read_all(results, "supervised/images/*").items():
        kind, number = re.match(r"([a-z]+)([\d.]*)", name).groups()
        runs_by_method[IMAGE_METHODS[kind] + number].append(run)
    rows = []
    for method in sorted(runs_by_method, key=lambda method: -runs_by_method[method][0]["clean"]):
        runs = runs_by_method[method]
        clean = joined([run["clean"] for run in runs], ".1%")
        attacked = joined([run["attacked"] for run in runs], ".1%")
        bounded_values = "; ".join(bounded_value_cell(run) for run in runs if "multiplier" in run)
        rows.append([method, clean, attacked, bounded_values])
    return table(["", "Clean accuracy, by seed", "Under Foolbox's attack", "The bounded value in training"], rows)


def errors_cell(runs):
    return joined([1e4 * run["relative_error"] for run in runs], ",.3g")


def equations(results):
    rows = []
    for name in EQUATIONS:
        dual_runs = read_seeds(results, f"supervised/pde/{name}_dual").values()
        row = [name, errors_cell(dual_runs)]
        for weight in PDE_WEIGHTS:
            row.append(errors_cell(read_seeds(results, f"supervised/pde/{name}_weight{weight}").values()))
        residuals = [
            f"{run['constraints']['residual']['value']:.3f} / {run['worst_residual_found']:.3f}" for run in dual_runs
        ]
        rows.append([*row, ", ".join(residuals)])
    weights = [f"Weight {weight}" for weight in PDE_WEIGHTS]
    return table(["", "Dual", *weights, "Dual's largest residual: on its points / found elsewhere"], rows)


def water_filling(results):
    rows = []
    for bits, (best_power, best_multiplier) in WATER_FILLING.items():
        run = read(results, f"supervised/water/bits{bits}")
        power_gap = run["power"] / best_power - 1
        multiplier_gap = run["constraints"]["rate_1"]["multiplier"] / best_multiplier - 1
        rows.append([bits, f"{power_gap:+z.1%}", f"{multiplier_gap:+z.1%}", f"{run['fresh_rates'][0]:.4f}"])
    return table(["Bits", "Power, against water-filling", "λ, likewise", "Rate on fresh channels"], rows)


def gunpoint(results):
    def cell(fit):
        return f"{fit['accuracy']:.1%} on {fit['support']:.2f}"

    rows = [
        [run["bound"], cell(run["ours"]), cell(run["l1"]), f"{run['ours']['gap']:.1e}"]
        for run in read(results, "supervised/gunpoint")
    ]
    header = ["Bound on the support", "Ours: accuracy and support", "L1 logistic regression", "Our duality gap"]
    return table(header, rows)
