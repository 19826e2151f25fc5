"""Results in words."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from saferl_dual.envs.catalog import observation_slices
from saferl_dual.rl.certificate import Certificate
from saferl_dual.runs.check import Remark
from saferl_dual.runs.config import Config
from saferl_dual.runs.metrics import suffixes


def _quantity(name: str, requirement: Mapping[str, Any]) -> str:
    if requirement["kind"] == "chance":
        return (
            f"P({name} over {requirement['budget']:g} in an episode)"
            if requirement["budget"]
            else f"P({name} in an episode)"
        )
    if requirement["kind"] == "mean":
        return f"E[{name} in an episode]"
    return f"CVaR({name} in the worst {100 * requirement['tail']:g}% of episodes)"


def _bound(kind: str, bound: float) -> str:
    return f"δ = {bound:g}" if kind == "chance" else f"the limit {bound:g}"


def describe_plan(config: Config, seconds: float | None) -> str:
    aims = [
        f"{_quantity(name, each.to_dict())} of {each.target:.3g} for {_bound(each.kind, each.bound)}"
        for name, each in config.wanted.items()
    ]
    lines = [
        f"Training on {config.task} ({config.engine} engine, seed {config.seed}) for {config.steps:,} steps, "
        f"aiming at {'; '.join(aims)}."
    ]
    if seconds is not None:
        reason = "" if observation_slices(config.task) else "This task has no native form, so it runs on MuJoCo. "
        lines.append(f"{reason}At the speed measured just now, expect about {max(1, round(seconds / 60))} min in all.")
    if config.certificate.engine != config.engine:
        lines.append(f"The certificate will be taken on the {config.certificate.engine} engine.")
    return "\n".join(lines)


def describe_row(row: Mapping[str, float], config: Config) -> str:
    parts = [f"return {row['return']:.4g}" if "return" in row else "waiting for whole episodes"]
    for name, suffix in suffixes(config).items():
        each = config.wanted[name]
        if (value := row.get(f"risk{suffix}")) is not None:
            label, limit = "risk" if name == "collision" else name, "δ" if each.kind == "chance" else "limit"
            parts.append(f"{label} {value:.3g} {'≤' if value <= each.bound else '>'} {limit} {each.bound:g}")
        parts.append(f"λ {row[f'multiplier{suffix}']:.3g}")
    return "   ".join(parts)


def _describe_finding(name: str, certificate: Certificate) -> Iterator[str]:
    found, requirement, count = certificate.constraints[name], certificate.requirements[name], certificate.episodes
    bound = _bound(requirement["kind"], found.bound)
    claim = {
        "met": f"at most {found.upper:.3g}, within {bound}",
        "not_met": f"at least {found.lower:.3g}, above {bound}",
        "undecided": f"from {found.lower:.3g} to {found.upper:.3g}, either side of {bound}",
    }[found.verdict]
    jointly = " jointly" if len(certificate.constraints) > 1 else ""
    yield f"{_quantity(name, requirement)} is {claim}, at {100 * certificate.confidence:g}% confidence{jointly}."
    if requirement["kind"] == "chance":
        yield f"Seen in {round(found.estimate * count):,} of {count:,} episodes ({found.estimate:.3g})."
    else:
        yield f"Estimated at {found.estimate:.3g} from {count:,} episodes."
    if found.approximate:
        yield "That bound is approximate: a rare, large cost would defeat it. State a cost_range to make it valid."


def describe_certificate(certificate: Certificate) -> str:
    lines = [f"Verdict: {certificate.verdict.replace('_', ' ')}{' (approximate)' if certificate.approximate else ''}"]
    lines += [f"  {line}" for name in certificate.constraints for line in _describe_finding(name, certificate)]
    goals = "" if certificate.mean_goals is None else f", goals reached {certificate.mean_goals:.3g}"
    course = " on its own course" if certificate.course else ""
    held = f" held for {certificate.action_repeat} steps" if certificate.action_repeat > 1 else ""
    lines += [
        f"  Mean return {certificate.mean_return:.4g}{goals}, mean cost {certificate.mean_cost:.3g}.",
        f"  {certificate.task}{course}, {certificate.engine} engine, {certificate.action_mode} actions{held}, "
        f"seed {certificate.seed}.",
    ]
    return "\n".join([*lines, *(f"  Warning: {each}" for each in (*certificate.diagnoses, *certificate.warnings))])


def describe_check(task: str, remarks: Sequence[Remark]) -> str:
    lines = [f"{'Note' if each.level == 'note' else 'Problem'} ({each.check}): {each.message}" for each in remarks]
    if all(each.level == "note" for each in remarks):
        lines.append(
            f"{task} is fit to train on: no fault was seen in its costs, horizon, values, seeds or first steps."
        )
    return "\n".join(lines)


def describe_bench(result: Mapping[str, Any]) -> str:
    rates, ratios, machine = result["rates"], result["ratios"], result["machine"]
    return (
        f"{result['task']} on {machine['cores']} cores of {machine['processor'] or machine['architecture']}\n"
        f"simulator  {ratios['simulator']:7,.0f}×   {rates['native_simulator']:,.0f} steps/s natively, "
        f"{rates['shipped_simulator']:,.0f} in Safety-Gymnasium as shipped\n"
        f"training   {ratios['training']:7,.0f}×   {rates['native_training']:,.0f} decisions/s with learning, "
        f"{rates['stock_training']:,.0f} with stock SB3 PPO"
    )
