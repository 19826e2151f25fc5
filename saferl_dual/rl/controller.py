"""The Lagrangian side of a constrained MDP: steps in; surrogate costs and multipliers out.

The policy maximises L = return − Σ λ·(measured − target), and each Lagrange multiplier λ rises while its requirement
is above its target. Any learner, on-policy or off-policy, holds one `LagrangeController`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import torch
from stable_baselines3.common.logger import Logger
from torch import Tensor
from torch.nn.functional import pad

from saferl_dual.dual import Constraint, Dual, Rule
from saferl_dual.errors import InputError
from saferl_dual.hardware import CPU
from saferl_dual.rl.costs import CostShaping
from saferl_dual.rl.pacing import LearningCurve, can_skip_warm_up, fails_often
from saferl_dual.rl.requirements import CostSteps, Requirement
from saferl_dual.rl.statistics import EpisodeStatistics, Progress, Totals
from saferl_dual.transfers import filled_on, to_host

# The dual rules divide by the target, and a cost limit may be 0.
_MIN_TARGET = 1e-6
# In a critic's context, the episode's cost so far is clipped at this many units.
_MAX_COST_SO_FAR = 3.0


class Steps(NamedTuple):
    """T consecutive decisions in each of N environments, with a cost for each of K requirements."""

    rewards: Tensor  # [T, N]
    costs: Tensor  # [T, N, K]
    goals: Tensor  # [T, N], NaN if the environment reports none
    clearances: Tensor  # [T, N, K], likewise
    done: Tensor  # [T, N]
    skipped: Tensor  # [T, N], steps that belong to no episode


class SurrogateCosts(NamedTuple):
    """What a learner's actor and cost critic learn from. T + 1 rows are before each step, and after the last."""

    costs: Tensor  # [T, N, K]
    settled: Tensor  # [T + 1, N, K], whether the episode's outcome is decided, so that no cost is still to come
    context: Tensor  # [T + 1, N, context_size], what a cost critic needs beside the observation
    fails: Tensor  # [T, N, K], whether the step's own cost is enough to break the requirement
    elapsed: Tensor  # [T, N], the episode's decisions before the step


class _Counts(NamedTuple):
    """All that the host reads of some steps, apart from the episodes that they finish."""

    failures: Tensor  # [K], the episodes that have just come to fail
    surrogate_totals: Tensor  # [K]
    ends: Tensor
    steps: Tensor  # those that are not skipped
    missing_clearances: Tensor  # [K], among those
    has_goals: Tensor


def context_size(requirements: Mapping[str, Requirement]) -> int:
    """Returns the width of `SurrogateCosts.context`: the time so far, and each cost so far that matters."""
    return 1 + sum(bool(requirement.cost_so_far_unit) for requirement in requirements.values())


def default_cap_of(requirement: Requirement) -> float:
    return requirement.default_cap(_scaled_target(requirement))


def _scaled_target(requirement: Requirement) -> float:
    assert requirement.target is not None
    return max(requirement.target / requirement.unit, _MIN_TARGET)


def constraint_for(requirement: Requirement, rule: Rule, initial: float, cap: float | None) -> Constraint:
    if not cap:
        cap = max(initial, default_cap_of(requirement))
    return Constraint(_scaled_target(requirement), rule, initial=min(initial, cap), cap=cap, shared=False)


class LagrangeController:
    """Follows the episodes of training, measures each requirement on them, and moves its multiplier.

    After an `update`, `latest` has the latest finished episodes and `measured` each requirement's value on them. There
    are none until every environment has finished an episode.

    `failures` counts, for each requirement, the episodes so far that have cost more than its allowance. It is None if
    the training began in a release that did not count them.

    The `dual` and the finished episodes are on the host. Of the steps, it reads only their `_Counts`.

    :param warm_up: keep each λ low while the task is being learned; see `pacing`.
    :param device: that of the steps, and of `multipliers`.
    """

    statistics: EpisodeStatistics
    latest: Totals | None = None
    measured: dict[str, float]
    counts_goals = False  # whether the latest steps reported goals
    # If set, it gives each dual step's rule, from the requirement, the latest episodes and the number of new ones.
    pace: Callable[[Requirement, Totals, int], Rule] | None = None

    def __init__(
        self,
        requirements: Mapping[str, Requirement],
        dual: Dual,
        shaping: CostShaping | None,
        warm_up: bool,
        device: torch.device = CPU,
    ) -> None:
        self.device = device
        self.requirements = requirements
        self.dual = dual
        self.shaping = shaping
        self.longest_episode = 1.0
        self.failures: dict[str, int] | None = dict.fromkeys(requirements, 0)
        self.curve = LearningCurve()
        if warm_up:
            self.curve.warming_up = list(requirements)

    @property
    def multipliers(self) -> Tensor:
        """λ, [K], in the order of the requirements."""
        return filled_on(self.dual.multipliers, self.device)

    @property
    def are_failures_rare(self) -> bool:
        """Whether the warm-up is over, and few of the latest episodes break any requirement."""
        if self.curve.warming_up or not self.latest:
            return False
        pairs = zip(self.latest.cost.unbind(-1), self.requirements.values(), strict=True)
        return not any(fails_often(costs, requirement) for costs, requirement in pairs)

    def start(self, shortened: Tensor, max_steps: int, measured: slice = slice(None)) -> None:
        """Forgets all episodes, before updates of up to `max_steps` steps. The `shortened` first ones do not count.

        :param measured: the environments whose episodes move λ.
        """
        self.statistics = EpisodeStatistics(shortened, len(self.requirements), max_steps, measured)

    def end_warm_up(self) -> None:
        self.curve.warming_up = []

    def multiply(self, factor: float) -> None:
        """Multiplies every λ, on evidence from outside the rollouts."""
        for _, constraint in self.dual.items():
            constraint.restart(factor * float(constraint.multiplier))

    def add_failures(self, counts: Sequence[int]) -> None:
        """Counts more failures, given in the order of the requirements."""
        if self.failures is not None:
            for name, count in zip(self.requirements, counts, strict=True):
                self.failures[name] += count

    def update(self, steps: Steps, reward_scale: float, progress: float) -> SurrogateCosts:
        """Takes the dual step, and returns the surrogate costs of these steps.

        :param reward_scale: the unit of return in which λ is measured.
        :param progress: the share of the training that is done.
        """
        so_far = self.statistics.add(steps.rewards, steps.goals, steps.costs, steps.done, steps.skipped)
        self.longest_episode = max(self.longest_episode, self.statistics.longest)
        self.latest = self.statistics.latest()
        thresholds = self._thresholds()
        self._measure_and_step(thresholds)
        surrogates = self._surrogate_costs(steps, so_far, thresholds)
        counts = self._counts(steps, so_far, surrogates)
        self._check_clearances(counts)
        self.add_failures(counts.failures.tolist())
        self.counts_goals = bool(counts.has_goals)
        self._extend_curve(counts)
        self._set_warm_up_multipliers(reward_scale, progress)
        return surrogates

    def count_last_failures(self, steps: Steps, taken: int) -> None:
        """Counts the failures in the first `taken` steps of a rollout that was broken off. λ does not move."""
        steps = Steps(*(rows[:taken] for rows in steps))
        so_far = self.statistics.add(steps.rewards, steps.goals, steps.costs, steps.done, steps.skipped)
        self.add_failures(self._new_failures(steps, so_far).tolist())

    def surrogates_of_episode(self, costs: Tensor, clearances: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the `costs` and `fails` of `SurrogateCosts` for a whole episode outside training, as [L, K]."""
        surrogates = []
        fails = []
        for cost, clearance, requirement in zip(costs.T, clearances.T, self.requirements.values(), strict=True):
            was_hit = pad(cost[:-1] > 0, (1, 0))
            steps = CostSteps(cost, cost.cumsum(0) - cost, was_hit, clearance)
            surrogates.append(requirement.gradient_cost(steps, requirement.threshold(None), self.shaping))
            fails.append(requirement.is_failure(cost))
        return torch.stack(surrogates, -1), torch.stack(fails, -1)

    def log(self, logger: Logger) -> None:
        latest = self.latest
        if latest:
            columns = {"rew": latest.reward, "len": latest.length, "cost": latest.cost[:, 0], "goals": latest.goals}
            for name, column in columns.items():
                logger.record(f"rollout/ep_{name}_mean", float(column.mean()))
        for name, multiplier in zip(self.requirements, self.dual.multipliers.tolist(), strict=True):
            logger.record(f"dual/{name}_multiplier", multiplier)
        for name, value in self.measured.items():
            logger.record(f"rollout/{self.requirements[name].log_name(name)}", value)

    def state_dict(self, with_episodes: bool = True) -> dict[str, Any]:
        """`with_episodes` includes the episode statistics, which are of use only if the episodes will go on."""
        state = {
            "dual": self.dual.state_dict(),
            "longest_episode": self.longest_episode,
            "curve": asdict(self.curve),
            "failures": self.failures,
        }
        if with_episodes:
            state["statistics"] = self.statistics.state_dict()
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.dual.load_state_dict(state["dual"])
        self.longest_episode = state["longest_episode"]
        self.curve = LearningCurve(**state["curve"])
        self.failures = state.get("failures")
        if "statistics" in state:
            self.statistics.load_state_dict(state["statistics"])

    def _new_failures(self, steps: Steps, so_far: Progress) -> Tensor:
        """Returns [K] counts. An episode counts on the step at which it fails, so also if it is never finished."""
        counts = []
        for k, requirement in enumerate(self.requirements.values()):
            before = so_far.cost[:-1, :, k]
            fails_now = requirement.is_failure(before + steps.costs[..., k]) & ~requirement.is_failure(before)
            counts.append((fails_now & ~steps.skipped).sum())
        return torch.stack(counts)

    def _counts(self, steps: Steps, so_far: Progress, surrogates: SurrogateCosts) -> _Counts:
        is_kept = ~steps.skipped
        counts = _Counts(
            failures=self._new_failures(steps, so_far),
            surrogate_totals=surrogates.costs.sum((0, 1)),
            ends=steps.done.sum(),
            steps=is_kept.sum(),
            missing_clearances=(steps.clearances.isnan() & is_kept[..., None]).sum((0, 1)),
            has_goals=~steps.goals.isnan().all(),
        )
        return _Counts(*to_host(*counts))

    def _thresholds(self) -> list[Any]:
        """Returns each requirement's threshold on an episode's cost, such as a CVaR's value at risk."""
        thresholds = []
        for k, requirement in enumerate(self.requirements.values()):
            costs = None
            if requirement.threshold_episodes:
                episodes = self.statistics.latest(requirement.threshold_episodes)
                if episodes:
                    costs = episodes.cost[:, k]
            thresholds.append(requirement.threshold(costs))
        return thresholds

    def _measure_and_step(self, thresholds: list[Any]) -> None:
        """This is where λ moves. With no newly finished episode there is no evidence, and no step."""
        self.measured = {}
        if not self.latest:
            return
        new_episodes = self.statistics.fresh
        for k, (name, constraint) in enumerate(self.dual.items()):
            requirement = self.requirements[name]
            value = requirement.measure(self.latest.cost[:, k], thresholds[k])
            self.measured[name] = float(value)
            if new_episodes:
                if self.pace:
                    constraint.rule = self.pace(requirement, self.latest, new_episodes)
                constraint.record(value / requirement.unit, weight=requirement.weight_of(new_episodes))
        if new_episodes:
            self.dual.step()

    def _surrogate_costs(self, steps: Steps, so_far: Progress, thresholds: list[Any]) -> SurrogateCosts:
        costs = []
        settled = []
        fails = []
        for k, requirement in enumerate(self.requirements.values()):
            own_steps = CostSteps(
                steps.costs[..., k], so_far.cost[:-1, :, k], so_far.in_collision[:-1, :, k], steps.clearances[..., k]
            )
            costs.append(requirement.gradient_cost(own_steps, thresholds[k], self.shaping))
            settled.append(requirement.is_settled(so_far.cost[..., k], self.shaping))
            fails.append(requirement.is_failure(steps.costs[..., k]))
        return SurrogateCosts(
            costs=torch.stack(costs, -1),
            settled=torch.stack(settled, -1),
            context=self._context(so_far),
            fails=torch.stack(fails, -1),
            elapsed=so_far.elapsed[:-1].float(),
        )

    def _check_clearances(self, counts: _Counts) -> None:
        """A cost signal may have no clearance at all, so long as another has one."""
        if not (self.shaping and (self.shaping.near or self.shaping.depth)):
            return
        if not counts.steps:
            return
        is_always_missing = counts.missing_clearances == counts.steps
        is_sometimes_missing = (counts.missing_clearances > 0) & ~is_always_missing
        if is_always_missing.all() or is_sometimes_missing.any():
            raise InputError(
                'A shaped cost with near or depth needs info["clearance"] on every step. Or set them to 0.'
            )

    def _context(self, so_far: Progress) -> Tensor:
        """Returns how far each episode has come, since less time left means less risk, and what it has cost."""
        columns = [so_far.elapsed / self.longest_episode]
        for requirement, cost in zip(self.requirements.values(), so_far.cost.unbind(-1), strict=True):
            if requirement.cost_so_far_unit:
                columns.append((cost / requirement.cost_so_far_unit).clamp(max=_MAX_COST_SO_FAR))
        return torch.stack(columns, -1).float()

    def _extend_curve(self, counts: _Counts) -> None:
        if self.latest:
            variance, mean = torch.var_mean(self.latest.reward, correction=0)
            # For each step, since an episode's total also grows when the policy learns to survive.
            mean_costs = (self.latest.cost.sum(0) / self.latest.length.sum()).tolist()
            self.curve.add(float(mean), float(variance), self.statistics.fresh, self.measured, mean_costs)
            self.curve.best_returns.append(float(self.latest.reward.max()))
        if self.curve.warming_up:
            totals = counts.surrogate_totals.tolist()
            self.curve.add_costs(float(counts.ends), dict(zip(self.requirements, totals, strict=True)))

    def _set_warm_up_multipliers(self, reward_scale: float, progress: float) -> None:
        """During its warm-up, a λ is set from the learning curve, in place of the dual step's result."""
        for k, (name, constraint) in enumerate(self.dual.items()):
            if name not in self.curve.warming_up:
                continue
            requirement = self.requirements[name]
            can_skip = False
            if self.latest:
                can_skip = can_skip_warm_up(self.latest.reward, self.latest.cost[:, k], requirement)
            constraint.restart(self.curve.warm_up_step(name, requirement, reward_scale, progress, can_skip))
