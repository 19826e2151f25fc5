"""Formats plans, progress and results as text for the terminal."""

from collections.abc import Mapping, Sequence

from saferl_dual.cli.shared import aligned
from saferl_dual.evaluation.certificate import Certificate
from saferl_dual.evaluation.certification import Certification
from saferl_dual.evaluation.comparison import Comparison
from saferl_dual.rl.requirements import Requirement
from saferl_dual.runs.config import Config
from saferl_dual.runs.metrics import suffixes
from saferl_dual.viz.conditions import describe_changes, describe_conditions
from saferl_dual.viz.sentences import bound_in_words, label_of, quantity, verdict_line
from saferl_dual.workflows.check import CheckResult


def describe_plan(config: Config, seconds: float | None) -> str:
    aims = [
        f"{quantity(name, each.to_dict())} of {each.target:.3g} for {bound_in_words(each.kind, each.bound)}"
        for name, each in config.all_requirements.items()
    ]
    method = f"aiming at {'; '.join(aims)}"
    if config.augmented:
        method = "with λ as an input, from {:g} to {:g}".format(*config.dual.range)
    elif config.penalty is not None:
        method = f"with λ held at {config.penalty:g}"
    length = f"for {config.steps:,} steps"
    if config.fill_budget:
        length = f"for about {config.steps:,} steps"
    if config.stop_early:
        length = f"while it gains, for up to {config.steps:,} steps"
    lines = [f"Training on {config.task} ({config.engine} engine, seed {config.seed}) {length}, {method}."]
    if config.controller:
        lines.append(f"It starts from your controller, {config.controller}, and will be compared with it.")
    if seconds is not None:
        lines.append(f"At the speed measured just now, expect {_duration(seconds)} in all.")
    fine_tuning = config.fine_tuning()
    if fine_tuning:
        lines.append(f"It will then fine-tune for {fine_tuning.summary} (finish.steps).")
    if config.certificate.engine != config.engine:
        lines.append(f"The certificate will be taken on the {config.certificate.engine} engine.")
    return "\n".join(lines)


def _duration(seconds: float) -> str:
    if seconds < 45:
        return "under a minute"
    return f"about {round(seconds / 60)} min"


def _describe_risk(name: str, requirement: Requirement, value: float) -> str:
    label = "risk"
    if name != "collision":
        label = label_of(name, requirement.to_dict())
    limit = "limit"
    if requirement.kind == "chance":
        limit = "δ"
    if value <= requirement.bound:
        return f"{label} {value:.3g} ≤ {limit} {requirement.bound:g}"
    return f"{label} {value:.3g} > {limit} {requirement.bound:g}"


def describe_row(row: Mapping[str, float], config: Config) -> str:
    """Describe a row of the training's metrics in one line."""
    if "return" in row:
        parts = [f"return {row['return']:.4g}"]
    else:
        parts = ["waiting for whole episodes"]
    for name, suffix in suffixes(config).items():
        risk = row.get(f"risk{suffix}")
        if risk is not None:
            parts.append(_describe_risk(name, config.all_requirements[name], risk))
        if config.updates_multipliers:
            parts.append(f"λ {row[f'multiplier{suffix}']:.3g}")
    return "   ".join(parts)


def _describe_difference(lower: float, upper: float) -> str:
    if lower > 0:
        return "B's is higher"
    if upper < 0:
        return "B's is lower"
    return "no clear difference"


def describe_comparison(comparison: Comparison) -> str:
    rows = [["", "A", "B", "B − A", f"{100 * comparison.confidence:g}% interval", ""]]
    risks = [(label_of(name, comparison.requirements[name]), each) for name, each in comparison.risks.items()]
    for name, each in [("return", comparison.mean_return), *risks]:
        interval = f"{each.lower:+.3g} to {each.upper:+.3g}"
        remark = _describe_difference(each.lower, each.upper)
        rows.append([name, f"{each.a:.4g}", f"{each.b:.4g}", f"{each.estimate:+.3g}", interval, remark])
    if comparison.paired:
        how = "on the same seeds"
    else:
        how = "each, from the same seed"
    summary = f"{comparison.episodes:,} episodes {how}: {comparison.task}, {comparison.engine} engine, "
    summary += f"seed {comparison.seed}."
    conditions = [*describe_conditions(comparison.course), *describe_changes(comparison.changes)]
    warnings = [f"Warning: {each}" for each in comparison.warnings]
    return "\n".join([aligned(rows), summary, _describe_basis(comparison), *conditions, *warnings])


def _describe_basis(comparison: Comparison) -> str:
    labels = [label_of(name, comparison.requirements[name]) for name in comparison.student_t]
    names = ", ".join(["return", *labels])
    return (
        f"For {names}, the interval is from Student's t: it assumes that these episodes are typical, and a rare "
        "extreme one could overturn it. This is no verdict."
    )


def describe_varied(certificates: Sequence[Certificate], verdict: str | None, base: Certification) -> str:
    """Describe the certificates of `--vary` as a table. `base` has what their conditions share."""
    specification = base.specification
    labels = [label_of(name, each) for name, each in certificates[0].requirements.items()]
    rows = [["Condition", *labels, "Episodes", "Return", ""]]
    remarks: list[str] = []
    for each in certificates:
        [(key, value)] = (each.conditions or {}).items()
        found = [f"{one.estimate:.3g} ({one.lower:.3g} to {one.upper:.3g})" for one in each.constraints.values()]
        own_verdict = each.verdict.replace("_", " ")
        rows.append([f"{key} = {value}", *found, f"{each.episodes:,}", f"{each.mean_return:.4g}", own_verdict])
        remarks += [*each.diagnoses, *each.warnings]
    bounds = [
        f"{quantity(name, each)} against {bound_in_words(each['kind'], each['bound'])}"
        for name, each in certificates[0].requirements.items()
    ]
    return "\n".join(
        [
            verdict_line(verdict),
            aligned(rows),
            f"{'; '.join(bounds)}. The verdicts hold together at {100 * specification.confidence:g}% confidence.",
            f"Otherwise {specification.task}, {specification.engine} engine, {specification.action_mode} actions.",
            *describe_conditions(specification.course),
            *describe_changes(base.changes),
            *(f"Warning: {each}" for each in dict.fromkeys(remarks)),
        ]
    )


def describe_check(task: str, results: Sequence[CheckResult]) -> str:
    lines = []
    for result in results:
        heading = "Note" if result.level == "note" else "Problem"
        lines.append(f"{heading} ({result.check}): {result.message}")
    if all(each.level == "note" for each in results):
        lines.append(
            f"{task} is fit to train on: no fault was seen in its costs, horizon, values, seeds or first steps."
        )
    return "\n".join(lines)
