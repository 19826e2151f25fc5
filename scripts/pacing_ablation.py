"""Train with and without each rule of saferl_dual/rl/pacing.py, and print the figures of results/pacing.md.

    python -m scripts.pacing_ablation [RULE ...]

A rule that changes no decision in a run cannot change its result. So the decisions of each warm-up are recorded and
replayed without the rule, and the training is repeated only if one of them differs.
"""

import argparse
import copy
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from stable_baselines3.common.utils import LinearSchedule

from saferl_dual import BatchedEnv, Chance, LagrangianPPO, MeanCost
from saferl_dual.dual import Paced
from saferl_dual.errors import TrainingWarning
from saferl_dual.rl import learner, pacing
from saferl_dual.rl.callbacks import StopAtPlateau
from saferl_dual.rl.controller import LagrangeController
from saferl_dual.rl.pacing import LearningCurve
from saferl_dual.rl.requirements import Requirement
from scripts.pacing_environments import Blackjack, CartPole, CliffWalking, FrozenLake, Runner

NUM_ENVS = 64
STEPS_PER_ENV = 16
TEST_EPISODES = 1000
TEST_SEED = 1_000_000
CHANCE = Chance(0.05)
MEAN = MeanCost(1.0, cost_range=(0, 100))


@dataclass(frozen=True)
class Problem:
    name: str
    make_env: Callable[[int], BatchedEnv]
    requirement: Requirement = CHANCE
    rollouts: int = 120
    stops_early: bool = False
    seeds: tuple[int, ...] = (1, 2, 3)


LAKE = Problem("FrozenLake", FrozenLake, seeds=(1, 2, 3, 4, 5))
CLIFF = Problem("CliffWalking", CliffWalking)
CART_POLE = Problem("CartPole", CartPole)
BLACKJACK = Problem("Blackjack", Blackjack)
LONG_BLACKJACK = Problem("Blackjack, long", Blackjack, rollouts=300, stops_early=True)
SHORT_BLACKJACK = Problem("Blackjack, short", Blackjack, rollouts=30)
HIGH_LIMIT = Problem("Runner, high limit", partial(Runner, limit=1.5))
LOW_LIMIT = Problem("Runner, low limit", partial(Runner, limit=0.6))
MEAN_LIMIT = Problem("Runner, mean cost", partial(Runner, limit=1.0), MEAN)


class Ablation(NamedTuple):
    """A patch that removes one rule, and the problems to try it on."""

    removal: Any
    problems: list[Problem]
    is_warm_up_rule: bool = True


UNPATCHED_STEP = LearningCurve.warm_up_step


def never(*_: Any) -> bool:
    return False


def always_early(curve: LearningCurve, name: str, *arguments: Any) -> float:
    """`warm_up_step`, except that the dual rule always starts from the λ of a warm-up that ends early."""
    before = copy.deepcopy(curve)
    multiplier = UNPATCHED_STEP(curve, name, *arguments)
    if name in curve.warming_up:
        return multiplier
    with patch.object(LearningCurve, "_has_cost_grown", return_value=True):
        return UNPATCHED_STEP(before, name, *arguments)


ABLATIONS = {
    "warm-up": Ablation(patch.object(pacing, "_MAX_WARM_UP_PROGRESS", 0), [LAKE, CLIFF, CART_POLE]),
    "warm-up-penalty": Ablation(patch.object(pacing, "_WARM_UP_PENALTY_SHARE", 0), [LAKE, CLIFF]),
    "cost-floor": Ablation(patch.object(pacing, "_MIN_EPISODE_COST", 0), [LAKE, CLIFF]),
    "skip": Ablation(patch.object(LearningCurve, "_starts_over_target", never), [LOW_LIMIT]),
    "cost-growth": Ablation(patch.object(LearningCurve, "_has_cost_grown", never), [HIGH_LIMIT, MEAN_LIMIT, CART_POLE]),
    "plateau": Ablation(patch.object(LearningCurve, "_has_learned_and_plateaued", never), [LONG_BLACKJACK]),
    "significant-gain": Ablation(
        patch.object(LearningCurve, "_has_learned", lambda curve: len(curve.returns) >= pacing._MIN_ROLLOUTS_TO_LEARN),
        [LAKE],
    ),
    "deadline": Ablation(patch.object(pacing, "_MAX_WARM_UP_PROGRESS", math.inf), [CLIFF, SHORT_BLACKJACK]),
    "early-start": Ablation(
        patch.object(pacing, "_early_multiplier", pacing._warm_up_multiplier), [LOW_LIMIT, MEAN_LIMIT]
    ),
    "late-start": Ablation(patch.object(LearningCurve, "warm_up_step", always_early), [LAKE]),
    "step-size": Ablation(
        patch.object(learner, "paced_rule", lambda rollouts: Paced()), [SHORT_BLACKJACK], is_warm_up_rule=False
    ),
    "frequent-failures": Ablation(
        patch.object(LagrangeController, "are_failures_rare", property(lambda self: not self.curve.warming_up)),
        [CART_POLE],
        is_warm_up_rule=False,
    ),
    "shortest-training": Ablation(
        patch.object(pacing, "MIN_ROLLOUTS_TO_STOP", 0), [LONG_BLACKJACK], is_warm_up_rule=False
    ),
}


class Decision(NamedTuple):
    """One call of `warm_up_step`."""

    curve: LearningCurve  # as it was before the call
    arguments: tuple[Any, ...]
    multiplier: float
    warming_up: list[str]

    def is_repeated(self) -> bool:
        """Whether the rules, as they are patched now, decide the same."""
        curve = copy.deepcopy(self.curve)
        multiplier = curve.warm_up_step(*self.arguments)
        return multiplier == self.multiplier and curve.warming_up == self.warming_up


class Result(NamedTuple):
    mean_return: float
    risk: float  # the value that the requirement bounds
    rollouts: int
    decisions: list[Decision]


def train(problem: Problem, seed: int) -> Result:
    model = LagrangianPPO(
        "MlpPolicy",
        problem.make_env(NUM_ENVS),
        requirements={"failure": problem.requirement},
        n_steps=STEPS_PER_ENV,
        batch_size=512,
        n_epochs=4,
        learning_rate=LinearSchedule(3e-3, 0.0, 1.0),
        policy_kwargs={"net_arch": [32, 32]},
        seed=seed,
        device="cpu",
    )
    decisions = []
    warm_up_step = LearningCurve.warm_up_step

    def recorded_step(curve: LearningCurve, *arguments: Any) -> float:
        before = copy.deepcopy(curve)
        multiplier = warm_up_step(curve, *arguments)
        decisions.append(Decision(before, arguments, multiplier, list(curve.warming_up)))
        return multiplier

    callbacks = []
    if problem.stops_early:
        callbacks.append(StopAtPlateau(keeps_bounds=True, on_stop=lambda now, end: None))
    rollout_size = NUM_ENVS * STEPS_PER_ENV
    with patch.object(LearningCurve, "warm_up_step", recorded_step):
        model.learn(problem.rollouts * rollout_size, callbacks)
    mean_return, risk = evaluate(model, problem)
    return Result(mean_return, risk, model.num_timesteps // rollout_size, decisions)


def evaluate(model: LagrangianPPO, problem: Problem) -> tuple[float, float]:
    """The mean return and the risk of deterministic actions, on the first episode of each of many environments."""
    env = problem.make_env(TEST_EPISODES)
    observation = env.reset(TEST_SEED)
    is_running = torch.ones(TEST_EPISODES, dtype=torch.bool)
    returns = torch.zeros(TEST_EPISODES)
    costs = torch.zeros(TEST_EPISODES)
    while is_running.any():
        actions, _ = model.predict(observation.numpy(), deterministic=True)
        step = env.step(torch.as_tensor(actions))
        returns += step.reward * is_running
        costs += step.cost * is_running
        is_running &= ~(step.terminated | step.truncated)
        observation = step.observation
    return float(returns.mean()), float(problem.requirement.measure(costs, threshold=0))


@cache
def with_all_rules(problem: Problem, seed: int) -> Result:
    return train(problem, seed)


def without_rule(ablation: Ablation, problem: Problem, seed: int) -> Result | None:
    """None if the rule changes no decision."""
    baseline = with_all_rules(problem, seed)
    with ablation.removal:
        if ablation.is_warm_up_rule and all(decision.is_repeated() for decision in baseline.decisions):
            return None
        return train(problem, seed)


def describe(result: Result | None, problem: Problem) -> str:
    if result is None:
        return "same"
    text = f"{result.mean_return:.3g} / {result.risk:.3g}"
    if problem.stops_early:
        text += f" in {result.rollouts}"
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rules", nargs="*", metavar="RULE", help=f"by default all of: {', '.join(ABLATIONS)}")
    rules = parser.parse_args().rules or list(ABLATIONS)
    for rule in rules:
        if rule not in ABLATIONS:
            parser.error(f"There is no rule {rule!r}. Choose from: {', '.join(ABLATIONS)}.")

    torch.set_num_threads(1)
    warnings.simplefilter("ignore", TrainingWarning)
    for rule in rules:
        ablation = ABLATIONS[rule]
        for problem in ablation.problems:
            baselines = [describe(with_all_rules(problem, seed), problem) for seed in problem.seeds]
            ablated = [describe(without_rule(ablation, problem, seed), problem) for seed in problem.seeds]
            print(f"| {rule} | {problem.name} | {', '.join(baselines)} | {', '.join(ablated)} |", flush=True)


if __name__ == "__main__":
    main()
