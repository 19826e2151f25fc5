"""A certificate in words, for the terminal and for a page."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from saferl_dual.evaluation.certificate import Certificate
from saferl_dual.evaluation.choice import Candidate, Choice
from saferl_dual.evaluation.min_return import MIN_RETURN
from saferl_dual.rl.requirements import measured_name
from saferl_dual.stats.verdicts import TestResult
from saferl_dual.viz.conditions import describe_changes, describe_conditions


def label_of(name: str, requirement: Mapping[str, Any]) -> str:
    """Return the heading over a requirement's value."""
    label = measured_name(name, requirement.get("cost"))
    if label == name:
        return name
    return label.replace("_", " ")


def quantity(name: str, requirement: Mapping[str, Any]) -> str:
    """Return what a requirement bounds, such as "P(collision in an episode)"."""
    name = label_of(name, requirement)
    if requirement["kind"] == "chance":
        if requirement["budget"]:
            return f"P({name} over {requirement['budget']:g} in an episode)"
        return f"P({name} in an episode)"
    if requirement["kind"] in ("mean", MIN_RETURN):
        return f"E[{name} in an episode]"
    return f"CVaR({name} in the worst {100 * requirement['tail']:g}% of episodes)"


def bound_in_words(kind: str, bound: float) -> str:
    if kind == "chance":
        return f"δ = {bound:g}"
    if kind == MIN_RETURN:
        return f"the minimum {bound:g}"
    return f"the limit {bound:g}"


def claim_of(what: str, kind: str, found: TestResult, confidence: float, jointly: bool = False) -> str:
    bound = bound_in_words(kind, found.bound)
    at_most = f"at most {found.upper:.3g}"
    at_least = f"at least {found.lower:.3g}"
    if math.isinf(found.lower) and math.isinf(found.upper):
        return f"{what} has no confidence bound to set against {bound}"
    if found.verdict == "met" and kind == MIN_RETURN:
        where = f"{at_least}, which reaches {bound}"
    elif found.verdict == "met":
        where = f"{at_most}, within {bound}"
    elif found.verdict == "not_met" and kind == MIN_RETURN:
        where = f"{at_most}, below {bound}"
    elif found.verdict == "not_met":
        where = f"{at_least}, above {bound}"
    elif math.isinf(found.upper):
        where = f"{at_least}, and may be on either side of {bound}"
    else:
        where = f"from {found.lower:.3g} to {found.upper:.3g}, either side of {bound}"
    sentence = f"{what} is {where}, at {100 * confidence:g}% confidence"
    if jointly:
        sentence += " jointly"
    return sentence


def claim(name: str, certificate: Certificate) -> str:
    """Say what a certificate shows about one of its requirements."""
    requirement = certificate.requirements[name]
    found = certificate.constraints[name]
    jointly = len(certificate.constraints) > 1
    return claim_of(quantity(name, requirement), requirement["kind"], found, certificate.confidence, jointly)


def verdict_line(verdict: str | None) -> str:
    if not verdict:
        return "No verdict"
    return f"Verdict: {verdict.replace('_', ' ')}"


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


def _describe_means(certificate: Certificate) -> str:
    text = f"Mean return {certificate.mean_return:.4g}"
    if certificate.mean_goals is not None:
        text += f", goals reached {certificate.mean_goals:.3g}"
    text += f", mean cost {certificate.mean_cost:.3g}."
    if certificate.idle_return is not None:
        text += f" Doing nothing returns {certificate.idle_return:.3g}."
    if certificate.random_return is not None:
        text += f" Acting at random returns {certificate.random_return:.3g}."
    return text


def _describe_setting(certificate: Certificate) -> str:
    actions = f"{certificate.action_mode} actions"
    if certificate.action_repeat > 1:
        actions += f" held for {certificate.action_repeat} steps"
    return f"{certificate.task}, {certificate.engine} engine, {actions}, seed {certificate.seed}."


def describe_certificate(certificate: Certificate, with_warnings: bool = True) -> str:
    """Return the verdict's line, and under it the details, indented."""
    lines = [verdict_line(certificate.verdict)]
    for name in certificate.constraints:
        lines += _describe_result(name, certificate)
    lines.append(_describe_means(certificate))
    lines.append(_describe_setting(certificate))
    lines += describe_conditions(certificate.course, certificate.measures)
    if certificate.env_kwargs:
        arguments = ", ".join(f"{key} = {value!r}" for key, value in certificate.env_kwargs.items())
        lines.append(f"The environment was made with {arguments}.")
    lines += describe_changes(certificate.changes)
    if certificate.policy:
        test = "sequential" if certificate.sequential else "fixed-count"
        lines.append(f"Policy {certificate.policy[:12]}, by a {test} test.")
    if certificate.if_picked:
        verdict = certificate.if_picked.verdict.replace("_", " ")
        lines.append(f"If it is picked from {certificate.if_picked.candidates:,} seeds, the verdict is: {verdict}.")
    if certificate.training_failures:
        counts = ", ".join(f"{name} {count:,}" for name, count in certificate.training_failures.items())
        lines.append(f"Episodes of training that broke a requirement: {counts}.")
    if certificate.simulator_steps:
        lines.append(f"The run took {certificate.simulator_steps:,} simulator steps in all.")
    if certificate.multipliers:
        multipliers = ", ".join(f"{each:.3g}" for each in certificate.multipliers.values())
        lines.append(f"The policy was given λ = {multipliers}.")
    if with_warnings:
        lines += [f"Warning: {each}" for each in (*certificate.diagnoses, *certificate.warnings)]
    return "\n  ".join(lines)


def _describe_candidate(title: str, candidate: Candidate, certificate: Certificate) -> str:
    parts = [f"mean return {candidate.mean_return.estimate:.4g}"]
    for name, found in candidate.constraints.items():
        what = quantity(name, certificate.requirements[name])
        parts.append(f"{what} {found.estimate:.3g} ({found.lower:.3g} to {found.upper:.3g})")
    verdict = candidate.verdict.replace("_", " ")
    return f"{title}: {verdict} after {candidate.episodes:,} episodes; {'; '.join(parts)}."


def choice_details(choice: Choice, certificate: Certificate) -> list[str]:
    """Return the figures behind a choice's advice."""
    gain = choice.gain
    confidence = f"{100 * certificate.confidence:g}%"
    episodes = "pairs of episodes on the same seeds" if choice.paired else "episodes of each"
    return [
        _describe_candidate("The policy", choice.policy, certificate),
        _describe_candidate(f"Your controller, {choice.controller_name}", choice.controller, certificate),
        f"Each is tested at {100 * choice.each_confidence:g}% confidence, so that the choice holds at {confidence}.",
        f"Gain in return: {gain.estimate:+.3g} ({gain.lower:+.3g} to {gain.upper:+.3g}, at {confidence} by Student's "
        f"t), from {choice.pairs:,} {episodes}.",
    ]


def describe_choice(choice: Choice, certificate: Certificate) -> str:
    """Return the advice, and under it the details, indented."""
    return "\n  ".join([choice.advice, *choice_details(choice, certificate)])


def point_name(point: Mapping[str, Any]) -> str:
    """Name a frontier's run by its δ or its fixed penalty."""
    if point["delta"]:
        return f"δ = {point['delta']:g}"
    if point["penalty"]:
        return f"penalty {point['penalty']:g}"
    return "unconstrained"


def frontier_table(points: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    rows = [["Run", "Seed", "Return", "Risk", "Episodes", "Verdict"]]
    for point in points:
        mean_return = f"{point['mean_return']:.4g} ± {point['return_margin']:.2g}"
        risk = f"{point['estimate']:.3g} ({point['lower']:.3g} to {point['upper']:.3g})"
        verdict = (point["verdict"] or "").replace("_", " ")
        for name in point["others_unmet"]:
            verdict += f" (see {name})"
        rows.append([point_name(point), str(point["seed"]), mean_return, risk, f"{point['episodes']:,}", verdict])
    return rows
