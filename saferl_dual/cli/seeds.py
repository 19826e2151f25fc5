"""The results of `train --seeds`, as text for the terminal."""

from collections.abc import Mapping
from typing import Any

from saferl_dual.cli.shared import aligned, harmless
from saferl_dual.viz.sentences import claim_of, label_of, quantity
from saferl_dual.workflows.seeds import Seeds

# With fewer seeds than this, a bootstrap interval covers the truth clearly less often than it says.
_FEW_SEEDS = 10


def describe_seeds(seeds: Seeds) -> str:
    summary = seeds.summary
    lines = [aligned(_table(summary)), "", *_aggregates(summary)]
    if summary["runs"][0]["verdict_if_picked"]:
        lines += ["", *_recommendation(seeds)]
    warned = [str(run.certificate.seed) for run in seeds.runs if run.certificate.diagnoses or run.certificate.warnings]
    if warned:
        lines.append(f"Seeds with warnings in their certificate.json: {', '.join(warned)}.")
    return harmless("\n".join(lines))


def _table(summary: Mapping[str, Any]) -> list[list[str]]:
    """A column that no run fills is left out."""
    runs = summary["runs"]
    columns = {"Seed": [str(run["seed"]) for run in runs], "Return": [f"{run['mean_return']:.4g}" for run in runs]}
    for name in summary["requirements"]:
        suffix = f" ({name})" if len(summary["requirements"]) > 1 else ""
        columns[f"Risk{suffix}"] = [f"{run['risk'][name]:.3g}" for run in runs]
        columns[f"Failures in training{suffix}"] = [f"{run['training_failures'][name]:,}" for run in runs]
    columns["Episodes"] = [f"{run['episodes']:,}" for run in runs]
    for heading, key in (("Verdict", "verdict"), ("If picked", "verdict_if_picked"), ("Controller", "conclusion")):
        columns[heading] = [(run[key] or "").replace("_", " ") for run in runs]
    filled = [[heading, *cells] for heading, cells in columns.items() if any(cells)]
    return [list(row) for row in zip(*filled, strict=True)]


def _aggregates(summary: Mapping[str, Any]) -> list[str]:
    count = len(summary["runs"])
    values = {"Return": summary["mean_return"]}
    for name, requirement in summary["requirements"].items():
        values[quantity(name, requirement)] = summary["risk"][name]
        values[f"Failures in training ({label_of(name, requirement)})"] = summary["training_failures"][name]
    lines = [f"Interquartile means of {count} seeds, with {100 * summary['confidence']:g}% bootstrap intervals:"]
    for label, each in values.items():
        lines.append(f"  {label}: {each['iqm']:.4g} ({each['lower']:.4g} to {each['upper']:.4g})")
    if count < _FEW_SEEDS:
        lines.append(f"  With fewer than {_FEW_SEEDS} seeds, such intervals are too narrow.")
    return lines


def _recommendation(seeds: Seeds) -> list[str]:
    summary = seeds.summary
    lines = [
        f'A verdict holds for its own seed. "If picked" tests each at {100 * summary["each_confidence"]:.6g}%, so it '
        "holds for whichever you choose."
    ]
    run = seeds.recommended
    if run is None:
        return [*lines, "No seed is `met` if picked. To use one, evaluate it once, with a new --seed."]
    certificate = run.certificate
    assert certificate.if_picked
    lines.append(f"Of those that are `met` if picked, seed {certificate.seed} has the highest return: {run.path}")
    for name, found in certificate.if_picked.constraints.items():
        requirement = certificate.requirements[name]
        lines.append(f"  {claim_of(quantity(name, requirement), requirement['kind'], found, certificate.confidence)}.")
    if certificate.choice:
        lines.append(f"  {certificate.choice.advice}")
    return lines + [f"  Warning: {each}" for each in (*certificate.diagnoses, *certificate.warnings)]
