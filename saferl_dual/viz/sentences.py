"""A certificate in words, for the terminal and for a page."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from saferl_dual.evaluation.certificate import Certificate
from saferl_dual.evaluation.min_return import MIN_RETURN
from saferl_dual.rl.requirements import measured_name
from saferl_dual.stats.verdicts import TestResult
from saferl_dual.viz.conditions import describe_changes, describe_conditions


def label_of(name: str, requirement: Mapping[str, Any]) -> str:
    """For a heading over a requirement's value."""
    label = measured_name(name, requirement.get("cost"))
    return name if label == name else label.replace("_", " ")


def quantity(name: str, requirement: Mapping[str, Any]) -> str:
    name = label_of(name, requirement)
    if requirement["kind"] == "chance":
        return (
            f"P({name} over {requirement['budget']:g} in an episode)"
            if requirement["budget"]
            else f"P({name} in an episode)"
        )
    if requirement["kind"] in ("mean", MIN_RETURN):
        return f"E[{name} in an episode]"
    return f"CVaR({name} in the worst {100 * requirement['tail']:g}% of episodes)"


def bound_in_words(kind: str, bound: float) -> str:
    return {"chance": "δ = {:g}", MIN_RETURN: "the minimum {:g}"}.get(kind, "the limit {:g}").format(bound)


def claim_of(what: str, kind: str, found: TestResult, confidence: float, jointly: bool = False) -> str:
    bound = bound_in_words(kind, found.bound)
    at_most = f"at most {found.upper:.3g}"
    at_least = f"at least {found.lower:.3g}"
    if math.isinf(found.lower) and math.isinf(found.upper):
        return f"{what} has no confidence bound to set against {bound}"
    if found.verdict == "met":
        where = f"{at_least}, which reaches {bound}" if kind == MIN_RETURN else f"{at_most}, within {bound}"
    elif found.verdict == "not_met":
        where = f"{at_most}, below {bound}" if kind == MIN_RETURN else f"{at_least}, above {bound}"
    elif math.isinf(found.upper):
        where = f"{at_least}, and may be on either side of {bound}"
    else:
        where = f"from {found.lower:.3g} to {found.upper:.3g}, either side of {bound}"
    together = " jointly" if jointly else ""
    return f"{what} is {where}, at {100 * confidence:g}% confidence{together}"


def claim(name: str, certificate: Certificate) -> str:
    requirement, jointly = certificate.requirements[name], len(certificate.constraints) > 1
    return claim_of(
        quantity(name, requirement), requirement["kind"], certificate.constraints[name], certificate.confidence, jointly
    )


def verdict_line(verdict: str | None) -> str:
    return f"Verdict: {verdict.replace('_', ' ')}" if verdict else "No verdict"


def _describe_result(name: str, certificate: Certificate) -> Iterator[str]:
    found = certificate.constraints[name]
    requirement = certificate.requirements[name]
    count = certificate.episodes
    yield f"{claim(name, certificate)}."
    if requirement["kind"] == "chance":
        yield f"Seen in {round(found.estimate * count):,} of {count:,} episodes ({found.estimate:.3g})."
    else:
        yield f"Estimated at {found.estimate:.3g} from {count:,} episodes.{_assumed_range(requirement)}"


def _assumed_range(requirement: Mapping[str, Any]) -> str:
    if requirement.get("cost_range"):
        return " It assumes that an episode costs from {:g} to {:g}.".format(*requirement["cost_range"])
    if requirement.get("worst_return") is not None:
        return f" It assumes that no episode returns less than {requirement['worst_return']:g}."
    return ""


def describe_certificate(certificate: Certificate, with_warnings: bool = True) -> str:
    lines = [verdict_line(certificate.verdict)]
    lines += [f"  {line}" for name in certificate.constraints for line in _describe_result(name, certificate)]
    goals = "" if certificate.mean_goals is None else f", goals reached {certificate.mean_goals:.3g}"
    held = f" held for {certificate.action_repeat} steps" if certificate.action_repeat > 1 else ""
    others = {"Doing nothing": certificate.idle_return, "Acting at random": certificate.random_return}
    beside = "".join(f" {what} returns {value:.3g}." for what, value in others.items() if value is not None)
    lines += [
        f"  Mean return {certificate.mean_return:.4g}{goals}, mean cost {certificate.mean_cost:.3g}.{beside}",
        f"  {certificate.task}, {certificate.engine} engine, {certificate.action_mode} actions{held}, "
        f"seed {certificate.seed}.",
        *(f"  {line}" for line in describe_conditions(certificate.course, certificate.measures)),
        *(f"  {line}" for line in describe_changes(certificate.changes)),
    ]
    if certificate.policy:
        test = "sequential" if certificate.sequential else "fixed-count"
        lines.append(f"  Policy {certificate.policy[:12]}, by a {test} test.")
    if certificate.multipliers:
        lines.append(
            f"  The policy was given λ = {', '.join(f'{each:.3g}' for each in certificate.multipliers.values())}."
        )
    if with_warnings:
        lines += [f"  Warning: {each}" for each in (*certificate.diagnoses, *certificate.warnings)]
    return "\n".join(lines)


def point_name(point: Mapping[str, Any]) -> str:
    if point["delta"]:
        return f"δ = {point['delta']:g}"
    return f"penalty {point['penalty']:g}" if point["penalty"] else "unconstrained"


def frontier_table(points: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    rows = [
        [
            point_name(each),
            str(each["seed"]),
            f"{each['mean_return']:.4g} ± {each['return_margin']:.2g}",
            f"{each['estimate']:.3g} ({each['lower']:.3g} to {each['upper']:.3g})",
            f"{each['episodes']:,}",
            (each["verdict"] or "").replace("_", " ") + "".join(f" (see {name})" for name in each["others_unmet"]),
        ]
        for each in points
    ]
    return [["Run", "Seed", "Return", "Risk", "Episodes", "Verdict"], *rows]
