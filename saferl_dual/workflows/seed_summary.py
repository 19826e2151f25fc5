"""What the runs of several seeds show together: interquartile means, curves, and the seed to use."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from saferl_dual.evaluation.certificate import Certificate, stated_verdict
from saferl_dual.files.disk import write_output
from saferl_dual.runs.config import Config
from saferl_dual.runs.curves import curve_of, curves_csv
from saferl_dual.runs.folder import RunFolder
from saferl_dual.runs.metrics import read_metrics, suffixes
from saferl_dual.stats.aggregate import aggregate
from saferl_dual.stats.verdicts import worst
from saferl_dual.viz.charts import Panel, seeds_chart
from saferl_dual.viz.figures import to_png
from saferl_dual.viz.sentences import label_of, quantity
from saferl_dual.workflows.train import Run

CURVES = "curves.csv"
PICTURE = "curves.png"


def summary_of(runs: Sequence[Run], config: Config) -> dict[str, Any]:
    """The results in seeds.json. `config` is that of any of the runs."""
    entries = [_entry(run, config) for run in runs]
    confidence = config.certificate.confidence

    def over_seeds(values: Sequence[float]) -> dict[str, float]:
        return aggregate(np.array(values, float), confidence)._asdict()

    names = config.all_requirements
    certified = [each for each in entries if each["verdict"] == each["verdict_if_picked"] == "met"]
    best = max(certified, key=lambda each: each["mean_return"], default=None)
    picked = runs[0].certificate.if_picked
    assert picked
    return {
        "verdict": worst(each["verdict"] for each in entries),
        "recommended": best and best["seed"],
        "confidence": confidence,
        "each_confidence": picked.each_confidence,
        "budget_of_each": config.budget,
        "requirements": {name: each.to_dict() for name, each in names.items()},
        "mean_return": over_seeds([each["mean_return"] for each in entries]),
        "risk": {name: over_seeds([each["risk"][name] for each in entries]) for name in names},
        "training_failures": {
            name: over_seeds([each["training_failures"][name] for each in entries]) for name in names
        },
        "runs": entries,
    }


def _entry(run: Run, config: Config) -> dict[str, Any]:
    certificate: Certificate = run.certificate
    assert certificate.if_picked
    verdict_if_picked = None
    if config.has_bound:
        verdict_if_picked = certificate.if_picked.verdict
    return {
        "seed": certificate.seed,
        "run": f"runs/{run.path.name}",
        "verdict": stated_verdict(certificate, config.has_bound),
        "verdict_if_picked": verdict_if_picked,
        "conclusion": certificate.choice and certificate.choice.conclusion,
        "episodes": certificate.episodes,
        "mean_return": certificate.mean_return,
        "risk": {name: certificate.constraints[name].estimate for name in config.all_requirements},
        "training_failures": certificate.training_failures,
        "simulator_steps": certificate.simulator_steps,
    }


def write_curves(folder: Path, runs: Sequence[Run], config: Config) -> None:
    metrics = [read_metrics(RunFolder.open(run.path)) for run in runs]
    confidence = config.certificate.confidence
    curves = {"return": curve_of(metrics, "return", confidence)}
    panels = [Panel("Return in training", *curves["return"])]
    for name, suffix in suffixes(config).items():
        requirement = config.all_requirements[name].to_dict()
        risk = curve_of(metrics, f"risk{suffix}", confidence)
        failures = curve_of(metrics, f"failures{suffix}", confidence, is_total=True)
        curves |= {f"risk{suffix}": risk, f"failures{suffix}": failures}
        bound = requirement["bound"] if config.has_bound else None
        panels.append(Panel(quantity(name, requirement), *risk, bound))
        panels.append(Panel(f"Failed episodes so far: {label_of(name, requirement)}", *failures))
    write_output(folder / CURVES, curves_csv(curves, [run.certificate.seed for run in runs]))
    write_output(folder / PICTURE, to_png(seeds_chart(config.task, panels, confidence)))
