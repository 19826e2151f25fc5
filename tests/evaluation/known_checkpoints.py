"""Checkpoints whose true risk and return are known, and two rules that choose among them.

`python -m tests.evaluation.known_checkpoints` prints what each rule keeps.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.stats import binom

from saferl_dual import Chance
from saferl_dual.evaluation.prospects import CertificatePlan, TrainingValues
from saferl_dual.evaluation.race import Allowance, Look, race
from saferl_dual.rl.requirement_sets import completed
from saferl_dual.stats.binomial import upper_bound
from saferl_dual.stats.sequential import SequentialTest


class Case(NamedTuple):
    delta: float
    risks: list[float]
    returns: list[float]
    noise: float  # of an episode's return: as much again is shared by all checkpoints on a seed
    length: int
    training_steps: int
    certificate_factor: int = 60

    @property
    def requirements(self):
        return completed({"collision": Chance(self.delta)})

    @property
    def certificate_episodes(self):
        return round(self.certificate_factor / self.delta)

    def chances_of_met(self):
        count = self.certificate_episodes
        allowed = max(k for k in range(300) if upper_bound(k, count, 0.95) <= self.delta)
        return binom.cdf(allowed, count, self.risks)


CASES = {
    "like returns": Case(
        0.1, [0.3, 0.15, 0.1, 0.087, 0.046, 0.08, 0.087], [200, 280, 310, 311, 310, 310, 311], 15, 30, 300_000
    ),
    "rare falls": Case(0.05, [0.5, 0.02, 0.035, 0, 0, 0], [5000, 9350, 9350, 9345, 9345, 9345], 1, 1000, 600_000),
    "over-careful": Case(0.05, [0, 0, 0.005, 0.02, 0.025, 0.025], [0, 15, 20, 23.5, 24, 24], 2, 100, 1_000_000),
    "above the target": Case(0.05, [0.01, 0.01, 0.035, 0.035], [20, 20, 24, 24], 2, 20, 2_000_000, 200),
    "richer and unsafe": Case(0.05, [0.02, 0.02, 0.07, 0.2, 1], [-10, -9, -3, -1, -0.1], 1, 100, 500_000),
    "a good start": Case(0.05, [0.01, 0.1, 0.06, 0.03, 0.03], [-0.77, -2, -1.2, -1, -0.9], 0.2, 100, 150_000),
    "few steps": Case(0.05, [0, 0.01, 0.04, 0.03, 0.03, 0.025], [5, 14, 21, 22, 23, 24], 2, 100, 30_000),
}


class Simulator:
    """Episode e of each checkpoint has a part of its return in common. It counts its steps."""

    def __init__(self, case, seed):
        self.case = case
        self.rng = np.random.default_rng(seed)
        self.shared = self.rng.normal(0, case.noise, round(200 / case.delta))
        self.steps = 0

    def validate(self, index, first, count, most_steps=math.inf):
        case = self.case
        returns = case.returns[index] + self.shared[first : first + count] + self.rng.normal(0, case.noise, count)
        costs = self.rng.random((count, 1)) < case.risks[index]
        self.steps += count * case.length
        return Look(returns, costs.astype(float), count * case.length)

    def training_values(self):
        """Sampled actions fail more often, by a factor that is not known."""
        case = self.case
        episodes = max(case.training_steps // case.length // 15, 1)
        risks = np.minimum(np.array(case.risks) * self.rng.uniform(1, 2, len(case.risks)), 1)
        return [TrainingValues((failures / episodes,), episodes) for failures in self.rng.binomial(episodes, risks)]


def by_race(simulator):
    case = simulator.case
    first = min(max(32, 20_000 // case.length), 500)
    allowance = Allowance(first, round(200 / case.delta), 0.3 * case.training_steps, case.length)
    plan = CertificatePlan(case.requirements, case.certificate_episodes)
    return race(simulator.training_values(), simulator.validate, plan, allowance).choice


def first_under_target(simulator):
    """The plain rule: in the order of their returns, the first whose estimated risk is under the target."""
    case = simulator.case
    target = case.requirements["collision"].target
    first = max(32, 20_000 // case.length)
    full = min(round(200 / case.delta), max(round(50 / case.delta), 100_000 // case.length))
    returns = [simulator.validate(index, 0, first).returns.mean() for index in range(len(case.risks))]
    risks = {}
    for index in np.argsort(returns)[::-1]:
        risks[index] = _risk_until_clear(simulator, index, full, target)
        if risks[index] <= target:
            return index
    return min(risks, key=risks.get)


def _risk_until_clear(simulator, index, most, target):
    failed = simulator.validate(index, 0, most).costs[:, 0]
    under, over = SequentialTest(target, (0.0, 1.0), 0.9).extend(failed)
    count = min([most, *(np.flatnonzero(under | over)[:1] + 1)])
    simulator.steps -= (most - count) * simulator.case.length
    return failed[:count].mean()


class Kept(NamedTuple):
    """Means over the trials, of the true values of what was kept."""

    chance_of_met: float
    risk: float
    mean_return: float
    step_share: float  # selection's steps over training's


def kept_by(rule, case, trials):
    chances = case.chances_of_met()
    rows = []
    for seed in range(trials):
        simulator = Simulator(case, seed)
        index = rule(simulator)
        rows.append([chances[index], case.risks[index], case.returns[index], simulator.steps / case.training_steps])
    return Kept(*np.mean(rows, 0))


if __name__ == "__main__":
    for name, case in CASES.items():
        for rule in (first_under_target, by_race):
            kept = kept_by(rule, case, 300)
            print(f"{name:18} {rule.__name__:19}", *(f"{key} {value:.4g}" for key, value in kept._asdict().items()))
