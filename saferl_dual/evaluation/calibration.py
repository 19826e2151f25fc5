"""Choosing the λ of an augmented policy: once on calibration episodes, or all the time while it acts."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm

from saferl_dual.dual import Dual, Multiplicative, Rule
from saferl_dual.envs.registry import EnvSource, resolve
from saferl_dual.envs.seeds import Purpose
from saferl_dual.envs.signals import checked_cost
from saferl_dual.errors import InputError
from saferl_dual.evaluation.agent import Agent, agent_of, span_of
from saferl_dual.evaluation.counts import validation_episodes
from saferl_dual.evaluation.episodes import EvaluationSettings, Progress, run_all
from saferl_dual.evaluation.policies import policy_of
from saferl_dual.rl.controller import constraint_for
from saferl_dual.rl.diagnosis import UNREACHABLE
from saferl_dual.rl.requirement_sets import completed, with_delta
from saferl_dual.rl.requirements import Requirement

_HALVINGS = 5


def calibrate(
    model: BaseAlgorithm | Agent,
    make_env: EnvSource,
    delta: float | None = None,
    episodes: int | None = None,
    seed: int = 0,
    *,
    requirements: Mapping[str, Requirement] | None = None,
    action_mode: str = "mean",
    engine: str | None = None,
    _on_progress: Progress | None = None,
) -> Agent:
    """A copy of an augmented policy, at the least λ that is clearly under the requirement's target.

    It promises nothing until `certify` has tested it, on episodes that calibration never uses.

    :param episodes: for each of the five λ that are tried. By default as many as `KeepBestFeasible` runs.
    """
    agent = agent_of(model)
    low, high = span_of(agent)
    requirements = requirements or agent.requirements
    requirements = completed(requirements if delta is None else with_delta(requirements, delta))
    (name, requirement), *others = requirements.items()
    if others or len(agent.requirements) > 1 or not requirement.is_like(*agent.requirements.values()):
        raise InputError(
            "Calibration finds the λ of one requirement, like the one that the policy was trained for "
            f"({', '.join(f'{key}: {each.kind}' for key, each in agent.requirements.items())}). Change only its "
            "bound; for several requirements, use OnlineDual."
        )
    resolved = resolve(make_env, engine)
    episodes = validation_episodes(resolved, requirement.rarity) if episodes is None else episodes
    settings = EvaluationSettings.of(resolved, requirements, episodes, seed, Purpose.VALIDATION, action_mode)
    too_bold, enough = low, high
    for _ in range(_HALVINGS):
        middle = math.sqrt(too_bold * enough)
        found = requirement.against_target(run_all(policy_of(agent.at(middle)), settings, _on_progress).cost[:, 0])
        too_bold, enough = (too_bold, middle) if found.verdict == "met" else (middle, enough)

    diagnoses = {topic: text for topic, text in agent.diagnoses.items() if not topic.startswith(UNREACHABLE)}
    if enough == high:
        diagnoses[UNREACHABLE + name] = (
            f"No λ up to {high:g} was clearly under the target of {found.bound:.3g} for {name}: near the top it "
            f"measured {found.estimate:.3g}. Loosen the bound, train longer, or raise the top of dual.range."
        )
    elif too_bold == low:
        diagnoses[UNREACHABLE + name] = (
            f"Every λ that was tried, down to {enough:.3g}, was under the target for {name}. A bolder policy might "
            "earn more: lower the bottom of dual.range."
        )
    return replace(agent.at(enough), requirements=requirements, diagnoses=diagnoses)


class OnlineDual:
    """An augmented policy whose λ follow the dual update while it acts: `predict`, and `record` after each episode.

    The long-run averages then keep to the targets, even where no fixed λ would. No single episode is promised
    anything, and `certify` does not cover it: its episodes are not independent.

    :param rule: how λ moves. By default by a tenth of its logarithm for each target's worth of excess.
    """

    def __init__(self, model: BaseAlgorithm | Agent, rule: Rule | None = None) -> None:
        agent = agent_of(model)
        low, high = span_of(agent)
        start = math.sqrt(low * high)
        self.agent = agent.at(*[start] * len(agent.requirements))
        constraints = {}
        for name, each in agent.requirements.items():
            # One episode with a rare collision is many targets' worth of excess.
            usual = Multiplicative(0.1 * min(1.0, 8 / each.full_evidence), floor=low)
            constraints[name] = constraint_for(each, rule or usual, start, high)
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
        totals = [torch.tensor([checked_cost(costs[name], f"The cost of {name}")]) for name in requirements]
        for each, (_, constraint), total in zip(requirements.values(), self.dual.items(), totals, strict=True):
            constraint.record(each.measure(total, each.threshold(None)) / each.unit)
        self.dual.step()
        assert self.agent.conditioning
        self.agent.conditioning.multipliers.copy_(self.dual.multipliers)
