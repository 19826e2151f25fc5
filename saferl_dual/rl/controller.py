"""The Lagrangian side of a constrained MDP, for any on-policy algorithm to hold.

The policy maximises L = return − Σ λ·(measured − target), and each Lagrange multiplier λ rises while its requirement
is above its target.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from stable_baselines3.common.logger import Logger
from torch import Tensor

from saferl_dual.dual import Constraint, Dual, Rule
from saferl_dual.errors import InputError
from saferl_dual.rl.costs import CostCritic, CostShaping
from saferl_dual.rl.pacing import LearningCurve, fails_often, needs_no_hold
from saferl_dual.rl.requirements import CostSteps, Requirement
from saferl_dual.rl.rollout import Rollout
from saferl_dual.rl.statistics import EpisodeStatistics, Progress, Totals

# The rules divide by the target, and a cost limit may be 0.
_LEAST_TARGET = 1e-6
_MOST_COST_SO_FAR = 3.0


def constraint_for(requirement: Requirement, rule: Rule, initial: float, cap: float | None) -> Constraint:
    assert requirement.target is not None
    target = max(requirement.target / requirement.unit, _LEAST_TARGET)
    cap = cap or max(initial, requirement.default_cap(target))
    return Constraint(target, rule, initial=min(initial, cap), cap=cap, shared=False)


def cost_critic_for(policy: Any, requirements: Mapping[str, Requirement]) -> CostCritic:
    """With the layers of an SB3 policy's own critic."""
    hidden = policy.net_arch.get("vf", []) if isinstance(policy.net_arch, dict) else policy.net_arch
    context = 1 + sum(bool(each.cost_so_far_unit) for each in requirements.values())
    return CostCritic(policy.features_dim, context, len(requirements), hidden, policy.activation_fn)


class LagrangeController:
    """The requirements, their multipliers and the cost critic. For each rollout: `update`, then `cost_advantages`.

    After an update, `latest` has the latest finished episodes and `measured` each requirement's value on them. There
    are none until every environment has finished an episode.
    """

    statistics: EpisodeStatistics
    latest: Totals | None
    measured: dict[str, float]

    def __init__(
        self, requirements: Mapping[str, Requirement], dual: Dual, critic: CostCritic, shaping: CostShaping | None
    ) -> None:
        self.requirements, self.dual, self.critic, self.shaping = requirements, dual, critic, shaping
        self.longest_episode, self.curve = 1.0, LearningCurve()

    def start(self, shortened: Tensor, steps: int) -> None:
        """For new episodes, and rollouts of this many steps. The `shortened` first ones, [N], will not count."""
        self.statistics = EpisodeStatistics(shortened, costs=len(self.requirements), depth=steps)

    def update(self, rollout: Rollout, reward_scale: float, progress: float) -> None:
        """The dual update. With no newly finished episode there is no evidence, and no step."""
        statistics = self.statistics
        self._so_far = statistics.add(rollout.rewards, rollout.goals, rollout.costs, rollout.done, rollout.skipped)
        self.longest_episode = max(self.longest_episode, float(self._so_far.elapsed.max()))
        self.latest, self.measured, self._thresholds = statistics.latest(), {}, []
        constraints = dict(self.dual.items())
        for k, (name, requirement) in enumerate(self.requirements.items()):
            many = statistics.latest(requirement.threshold_episodes) if requirement.threshold_episodes else None
            self._thresholds.append(requirement.threshold(many.cost[:, k] if many else None))
            if self.latest:
                value = requirement.measure(self.latest.cost[:, k], self._thresholds[k])
                self.measured[name] = float(value)
                if statistics.fresh:
                    weight = min(1.0, statistics.fresh / requirement.full_evidence)
                    constraints[name].record(value / requirement.unit, weight=weight)
        if self.latest and statistics.fresh:
            self.dual.step()
        self._surrogates = self._surrogate_costs(rollout, self._so_far)
        self._follow_curve(rollout, reward_scale, progress)

    def cost_advantages(self, rollout: Rollout, features: Sequence[Tensor], gamma: float, gae_lambda: float) -> Tensor:
        """GAE on the surrogate costs, [T, N, K]. It also gives the rollout the cost critic's targets.

        `features` are those of all observations, [(T + 1)·N, F], in pieces.
        """
        context = self._context(self._so_far)
        pieces = zip(features, context.flatten(0, 1).split(len(features[0])), strict=True)
        values = torch.cat([self.critic(*each) for each in pieces]).unflatten(0, context.shape[:2])
        costs, settled = self._surrogates
        # Once an event has happened, its value is 0 and no action changes it.
        values *= ~settled
        # The event is "within the horizon", so unlike the reward it does not go on past a time limit.
        advantages = rollout.gae(costs, values, gamma, gae_lambda)
        rollout.context, rollout.cost_weights = context[:-1], (~settled[:-1]).float()
        rollout.cost_returns = advantages + values[:-1]
        return advantages

    @property
    def are_failures_rare(self) -> bool:
        """With the task learned, or being learned under a free λ."""
        if self.curve.held or not (latest := self.latest):
            return False
        pairs = zip(latest.cost.unbind(-1), self.requirements.values(), strict=True)
        return not any(fails_often(costs, requirement) for costs, requirement in pairs)

    def log(self, logger: Logger) -> None:
        if latest := self.latest:
            columns = {"rew": latest.reward, "len": latest.length, "cost": latest.cost[:, 0], "goals": latest.goals}
            for name, column in columns.items():
                logger.record(f"rollout/ep_{name}_mean", float(column.mean()))
        for name, multiplier in zip(self.requirements, self.dual.multipliers.tolist(), strict=True):
            logger.record(f"dual/{name}_multiplier", multiplier)
        for name, value in self.measured.items():
            logger.record(f"rollout/{self.requirements[name].log_name(name)}", value)

    def _follow_curve(self, rollout: Rollout, reward_scale: float, progress: float) -> None:
        curve = self.curve
        if self.latest:
            variance, mean = torch.var_mean(self.latest.reward, correction=0)
            curve.add(
                float(mean), float(variance), self.statistics.fresh, self.measured, self.latest.cost.mean(0).tolist()
            )
        if curve.held:
            totals = self._surrogates[0].sum((0, 1)).tolist()
            curve.add_costs(float(rollout.done.sum()), dict(zip(self.requirements, totals, strict=True)))
        for k, (name, constraint) in enumerate(self.dual.items()):
            if name in curve.held:
                is_easy = bool(
                    self.latest and needs_no_hold(self.latest.reward, self.latest.cost[:, k], self.requirements[name])
                )
                constraint.restart(
                    curve.held_multiplier(name, self.requirements[name], reward_scale, progress, is_easy)
                )

    def _context(self, so_far: Progress) -> Tensor:
        """For the critic: how far the episode has come, since less time left means less risk, and what it has cost."""
        columns = [so_far.elapsed / self.longest_episode]
        for requirement, cost in zip(self.requirements.values(), so_far.cost.unbind(-1), strict=True):
            if unit := requirement.cost_so_far_unit:
                columns.append((cost / unit).clamp(max=_MOST_COST_SO_FAR))
        return torch.stack(columns, -1).float()

    def _surrogate_costs(self, rollout: Rollout, so_far: Progress) -> tuple[Tensor, Tensor]:
        """Each requirement's cost for the actor, [T, N, K], and where it is settled, [T + 1, N, K]."""
        shaping, costs, settled = self.shaping, [], []
        if shaping and (shaping.near or shaping.depth):
            missing = rollout.clearances.isnan().flatten(0, 1)[rollout.rows]
            # A signal may have no clearance at all, so long as another has one.
            if len(missing) and (missing.all() or (missing.any(0) & ~missing.all(0)).any()):
                raise InputError(
                    'A shaped cost with near or depth needs info["clearance"] on every step. Or set them to 0.'
                )
        columns = (rollout.costs, so_far.cost[:-1], so_far.in_collision[:-1], rollout.clearances)
        for k, requirement in enumerate(self.requirements.values()):
            steps = CostSteps(*(each[..., k] for each in columns))
            costs.append(requirement.gradient_cost(steps, self._thresholds[k], shaping))
            settled.append(requirement.is_settled(so_far.cost[..., k], shaping))
        return torch.stack(costs, -1), torch.stack(settled, -1)
