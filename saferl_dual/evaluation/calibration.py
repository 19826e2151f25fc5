"""Choosing the λ of an augmented policy: once on calibration episodes, or all the time while it acts."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm

from saferl_dual.dual import Dual, Multiplicative, Rule
from saferl_dual.envs.engine import Engine
from saferl_dual.envs.seeds import Purpose
from saferl_dual.envs.signals import checked_cost
from saferl_dual.errors import InputError
from saferl_dual.evaluation.counts import validation_episodes
from saferl_dual.evaluation.episodes import EvaluationSettings, Progress, run_all
from saferl_dual.evaluation.policy_adapters import policy_of
from saferl_dual.evaluation.trained_policy import TrainedPolicy, multiplier_inputs, trained_policy_of
from saferl_dual.rl.controller import constraint_for
from saferl_dual.rl.diagnosis import UNREACHABLE
from saferl_dual.rl.requirement_sets import completed, with_delta
from saferl_dual.rl.requirements import Requirement

_BISECTIONS = 5


def calibrate(
    model: BaseAlgorithm | TrainedPolicy,
    engine: Engine,
    delta: float | None = None,
    episodes: int | None = None,
    seed: int = 0,
    *,
    requirements: Mapping[str, Requirement] | None = None,
    action_mode: str = "mean",
    _on_progress: Progress | None = None,
) -> TrainedPolicy:
    """Returns a copy of an augmented policy, at the least λ that is clearly under the requirement's target.

    :param episodes: for each of the five λ that are tried. By default as many as `KeepBestFeasible` runs.
    """
    trained = trained_policy_of(model)
    low, high = multiplier_inputs(trained).span
    requirements = requirements or trained.requirements
    if delta is not None:
        requirements = with_delta(requirements, delta)
    requirements = completed(requirements)
    _check_calibratable(requirements, trained.requirements)
    [(name, requirement)] = requirements.items()
    if episodes is None:
        episodes = validation_episodes(engine, requirement.rarity)
    settings = EvaluationSettings.of(engine, requirements, episodes, seed, Purpose.VALIDATION, action_mode)

    # Bisection on the logarithm of λ.
    too_low = low
    enough = high
    for _ in range(_BISECTIONS):
        middle = math.sqrt(too_low * enough)
        table = run_all(policy_of(trained.at(middle)), settings, _on_progress)
        found = requirement.against_target(table.cost[:, 0])
        if found.verdict == "met":
            enough = middle
        else:
            too_low = middle

    diagnoses = {topic: text for topic, text in trained.diagnoses.items() if not topic.startswith(UNREACHABLE)}
    if enough == high:
        diagnoses[UNREACHABLE + name] = (
            f"No λ up to {high:g} was clearly under the target of {found.bound:.3g} for {name}: near the top it "
            f"measured {found.estimate:.3g}. Loosen the bound, train longer, or raise the top of dual.range."
        )
    elif too_low == low:
        diagnoses[UNREACHABLE + name] = (
            f"Every λ that was tried, down to {enough:.3g}, was under the target for {name}. A bolder policy might "
            "earn more: lower the bottom of dual.range."
        )
    return replace(trained.at(enough), requirements=requirements, diagnoses=diagnoses)


def _check_calibratable(wanted: Mapping[str, Requirement], trained_for: Mapping[str, Requirement]) -> None:
    if len(wanted) == len(trained_for) == 1:
        [new] = wanted.values()
        [old] = trained_for.values()
        if new.is_like(old):
            return
    kinds = ", ".join(f"{name}: {requirement.kind}" for name, requirement in trained_for.items())
    raise InputError(
        f"Calibration finds the λ of one requirement, like the one that the policy was trained for ({kinds}). "
        "Change only its bound; for several requirements, use OnlineDual."
    )


class OnlineDual:
    """An augmented policy whose λ follow the dual update while it acts: `predict`, and `record` after each episode.

    The long-run averages then keep to the targets, even where no fixed λ would. No single episode is promised
    anything, and `certify` does not cover it: its episodes are not independent. `agent` is the policy at the
    present λ.

    :param rule: how λ moves. By default by a tenth of its logarithm for each target's worth of excess.
    """

    def __init__(self, model: BaseAlgorithm | TrainedPolicy, rule: Rule | None = None) -> None:
        trained = trained_policy_of(model)
        low, high = multiplier_inputs(trained).span
        start = math.sqrt(low * high)
        self.agent = trained.at(*(start for _ in trained.requirements))
        constraints = {}
        for name, requirement in trained.requirements.items():
            # One episode with a rare collision is many targets' worth of excess, so the rate is lower there.
            default_rule = Multiplicative(0.1 * min(1.0, 8 / requirement.full_evidence), floor=low)
            constraints[name] = constraint_for(requirement, rule or default_rule, start, high)
        self.dual = Dual(**constraints)

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[np.ndarray, Any]:
        return self.agent.predict(observation, state, episode_start, deterministic)

    def record(self, costs: Mapping[str, float]) -> None:
        """Take a finished episode's total cost for each requirement, by its name, and move λ."""
        requirements = self.agent.requirements
        if costs.keys() != requirements.keys():
            raise InputError(f"Give the episode's cost for each of {list(requirements)}, not for {list(costs)}.")
        totals = {name: checked_cost(costs[name], f"The cost of {name}") for name in requirements}
        for name, constraint in self.dual.items():
            requirement = requirements[name]
            value = requirement.measure(torch.tensor([totals[name]]), requirement.threshold(None))
            constraint.record(value / requirement.unit)
        self.dual.step()
        multiplier_inputs(self.agent).multipliers.copy_(self.dual.multipliers)
