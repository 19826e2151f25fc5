"""Results in words."""

from collections.abc import Mapping
from typing import Any

from saferl_dual.envs.catalog import observation_slices
from saferl_dual.rl.certificate import Certificate
from saferl_dual.runs.config import Config
from saferl_dual.stats.binomial import fewest_trials


def describe_plan(config: Config, seconds: float | None) -> str:
    lines = [
        f"Training on {config.task} ({config.engine} engine, seed {config.seed}) for {config.steps:,} steps, "
        f"aiming at a risk of {config.target:.3g} for δ = {config.delta:g}."
    ]
    if seconds is not None:
        reason = "" if observation_slices(config.task) else "This task has no native form, so it runs on MuJoCo. "
        lines.append(f"{reason}At the speed measured just now, expect about {max(1, round(seconds / 60))} min in all.")
    if config.certificate.engine != config.engine:
        lines.append(f"The certificate will be taken on the {config.certificate.engine} engine.")
    return "\n".join(lines)


def describe_row(row: Mapping[str, float], config: Config) -> str:
    if "risk" not in row:
        return f"waiting for whole episodes   λ {row['multiplier']:.3g}"
    relation = "≤" if row["risk"] <= config.delta else ">"
    return (
        f"return {row['return']:.4g}   risk {row['risk']:.3g} {relation} δ {config.delta:g}   λ {row['multiplier']:.3g}"
    )


def describe_certificate(certificate: Certificate) -> str:
    lines = [f"Verdict: {certificate.verdict.replace('_', ' ')}"]
    for name, found in certificate.constraints.items():
        claim = {
            "met": f"at most {found.upper:.3g}, within δ = {found.bound:g}",
            "not_met": f"at least {found.lower:.3g}, above δ = {found.bound:g}",
            "undecided": f"from {found.lower:.3g} to {found.upper:.3g}, either side of δ = {found.bound:g}",
        }[found.verdict]
        lines += [
            f"  P({name} in an episode) is {claim}, at {100 * certificate.confidence:g}% confidence.",
            f"  Seen in {round(found.estimate * certificate.episodes):,} of {certificate.episodes:,} episodes "
            f"({found.estimate:.3g}).",
        ]
        if certificate.episodes < (needed := fewest_trials(found.bound, certificate.confidence)):
            lines.append(f"  Even with no {name} at all, meeting this δ takes {needed:,} episodes.")
    goals = "" if certificate.mean_goals is None else f", goals reached {certificate.mean_goals:.3g}"
    course = " on its own course" if certificate.course else ""
    held = f" held for {certificate.action_repeat} steps" if certificate.action_repeat > 1 else ""
    lines += [
        f"  Mean return {certificate.mean_return:.4g}{goals}, mean cost {certificate.mean_cost:.3g}.",
        f"  {certificate.task}{course}, {certificate.engine} engine, {certificate.action_mode} actions{held}, "
        f"seed {certificate.seed}.",
    ]
    if certificate.mean_goals is not None and certificate.mean_goals < _FEW_GOALS:
        lines.append(
            "  Warning: the policy hardly reaches a goal, so any safety may be from standing still. Train longer."
        )
    return "\n".join([*lines, *(f"  Warning: {warning}" for warning in certificate.warnings)])


_FEW_GOALS = 0.5


def describe_bench(result: Mapping[str, Any]) -> str:
    rates, ratios, machine = result["rates"], result["ratios"], result["machine"]
    return (
        f"{result['task']} on {machine['cores']} cores of {machine['processor'] or machine['architecture']}\n"
        f"simulator  {ratios['simulator']:7,.0f}×   {rates['native_simulator']:,.0f} steps/s natively, "
        f"{rates['shipped_simulator']:,.0f} in Safety-Gymnasium as shipped\n"
        f"training   {ratios['training']:7,.0f}×   {rates['native_training']:,.0f} decisions/s with learning, "
        f"{rates['stock_training']:,.0f} with stock SB3 PPO"
    )
