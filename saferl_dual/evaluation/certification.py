"""Taking a certificate: fresh episodes, a rule for their number that is fixed beforehand, and the verdict on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from saferl_dual.envs.step_count import OutOfSteps
from saferl_dual.evaluation.certificate import Certificate
from saferl_dual.evaluation.decidability import advice_on_ranges, cannot_be_met, refuse_what_cannot_fail
from saferl_dual.evaluation.episodes import EvaluationSettings, Progress, Source, recorded, run_all, run_episodes, take
from saferl_dual.evaluation.freshness import REMEDY, is_replay, is_varied, repetition
from saferl_dual.evaluation.picked import IfPicked
from saferl_dual.evaluation.policies import Policy
from saferl_dual.evaluation.specification import Specification
from saferl_dual.evaluation.table import Episodes, Stopping
from saferl_dual.evaluation.usefulness import Baselines, run_baselines, uselessness
from saferl_dual.evaluation.verdict import judge
from saferl_dual.rl.diagnosis import FROM_A_CONTROLLER, STILL, confirmed, standing_still, too_few_episodes
from saferl_dual.stats.verdicts import TestResult, each_confidence

_MEASURED_EPISODES = 500
# A diagnosis needs enough failures, and they may be rare.
_DIAGNOSED_EPISODES = 2000


def doubt_about(table: Episodes, policy: Policy, settings: EvaluationSettings) -> str | None:
    """Why the episodes cannot be shown to be fresh, if they cannot."""
    if table.randomness is None:
        return None
    starts, traces = table.fingerprints
    cause = repetition(starts, traces, table.num_envs, table.randomness)
    try:
        if not cause and _ignores_its_seed(table, policy, settings):
            cause = "it gives the same episodes whatever its seed"
    except OutOfSteps:
        return "Nothing can be met: the budget ran out before the episodes were checked for repeats."
    if not cause:
        return None
    return f"The episodes are not fresh, so nothing can be met: {cause}. {REMEDY}"


def _ignores_its_seed(table: Episodes, policy: Policy, settings: EvaluationSettings) -> bool:
    """A simulator that seeds itself when it is built gives every evaluation the episodes that selection saw."""
    _, traces = table.fingerprints
    if table.first_seed is not None or settings.engine.instance is not None or not is_varied(traces):
        return False
    other_seeds = replace(
        settings, first_seed=settings.first_seed + settings.episodes, episodes=min(len(table), table.num_envs)
    )
    _, other_traces = run_all(policy, other_seeds).fingerprints
    return is_replay(other_traces, traces)


def _mean_return(totals: Any) -> float | None:
    return None if totals is None else float(totals.reward.mean())


@dataclass(frozen=True)
class Certification:
    """A specification, and how it is to be tested.

    :param changes: where the specification differs from the policy's stored one.
    :param settings: the episodes. If the test is `sequential`, they are the most that it may take.
    :param varied: the key and the value that `--vary` has set.
    :param fewest_episodes: a sequential test does not stop before so many.
    :param candidates: the number of policies from which this one may be picked afterwards.
    """

    policy: Policy
    specification: Specification
    settings: EvaluationSettings
    sequential: bool
    seed: int
    changes: Mapping[str, Any] = field(default_factory=dict)
    baselines: bool = True
    varied: dict[str, Any] | None = None
    fewest_episodes: int = 0
    candidates: int = 1

    def check(self) -> None:
        """Refuse what can be refused before any episode."""
        refuse_what_cannot_fail(self.specification, self.settings.engine)
        self._stopping()

    def run(self, on_progress: Progress | None = None, source: Source = run_episodes) -> tuple[Certificate, Episodes]:
        self.check()
        confidence = each_confidence(self.specification.confidence, self.candidates)
        strictest = replace(self, specification=replace(self.specification, confidence=confidence))
        table, results, doubt = strictest.test(on_progress, source)
        if_picked = None
        if self.candidates > 1:
            if_picked = IfPicked(self.candidates, confidence, len(table), results)
            # The stricter test never stops before the policy's own, so the table is long enough for that too.
            table = take(recorded(table)(self.policy, self.settings), self.settings, self._stopping())
            results = self._judge(table, doubt)
        baselines = run_baselines(self.policy, self.settings, table, self.seed) if self.baselines else Baselines()
        diagnoses = (doubt,) if doubt else self._diagnoses(table, results, baselines)
        is_met = all(result.verdict == "met" for result in results.values())
        measures, causes = self._measures_and_causes(len(table), is_met)
        certificate = self._certificate(table, results, baselines, (*causes, *diagnoses), measures)
        return replace(certificate, if_picked=if_picked), table

    def test(
        self, on_progress: Progress | None = None, source: Source = run_episodes
    ) -> tuple[Episodes, dict[str, TestResult], str | None]:
        """Returns the episodes, a result for each requirement, and any doubt that the episodes are fresh."""
        table = take(source(self.policy, self.settings), self.settings, self._stopping(), on_progress)
        doubt = doubt_about(table, self.policy, self.settings)
        return table, self._judge(table, doubt), doubt

    def _judge(self, table: Episodes, doubt: str | None) -> dict[str, TestResult]:
        return judge(self.specification, table, self.sequential, not doubt, self.unfinished(table))

    def unfinished(self, table: Episodes) -> int:
        """How many episodes of a fixed count a budget has cut off."""
        if self.sequential:
            return 0
        return self.settings.episodes - len(table)

    def _stopping(self) -> Stopping | None:
        if not self.sequential:
            return None
        specification = self.specification
        return Stopping(
            specification.requirements,
            specification.each_confidence,
            specification.min_return,
            fewest=self.fewest_episodes,
        )

    def _certificate(
        self,
        table: Episodes,
        results: dict[str, TestResult],
        baselines: Baselines,
        diagnoses: tuple[str, ...],
        measures: dict[str, float],
    ) -> Certificate:
        specification = self.specification
        engine = self.settings.engine
        requirements = specification.described_requirements()
        for name, costs in zip(specification.requirements, table.cost.T, strict=True):
            requirements[name]["mean_cost"] = float(costs.mean())
        return Certificate(
            policy=specification.policy,
            task=str(specification.task),
            engine=str(specification.engine),
            course=specification.course,
            conditions=self.varied,
            env_kwargs=specification.described_env_kwargs,
            requirements=requirements,
            confidence=float(specification.confidence),
            action_mode=specification.action_mode,
            changes=dict(self.changes),
            action_repeat=table.action_repeat,
            multipliers=self.policy.multipliers,
            episodes=len(table),
            unfinished_episodes=self.unfinished(table),
            seed=self.seed,
            sequential=self.sequential,
            constraints=results,
            mean_return=float(table.reward.mean()),
            return_std=float(table.reward.std()),
            mean_cost=float(table.cost[:, 0].mean()),
            mean_goals=table.mean_goals,
            idle_return=_mean_return(baselines.idle),
            random_return=_mean_return(baselines.random),
            measures=measures,
            warnings=engine.warnings,
            diagnoses=diagnoses,
            training_failures=self.policy.training_failures,
        )

    def _measures_and_causes(self, episodes: int, is_met: bool) -> tuple[dict[str, float], Sequence[str]]:
        """Runs the first episodes again, for the task's own measures, and for its diagnoses unless all is met."""
        task = self.settings.engine.task
        if not task.measured_costs:
            return {}, ()
        measured = episodes if task.measures_every_episode else _MEASURED_EPISODES
        most = measured if is_met else max(measured, _DIAGNOSED_EPISODES)
        settings = replace(self.settings, signals=task.measured_costs, episodes=min(episodes, most))
        try:
            table = run_all(self.policy, settings)
        except OutOfSteps:
            return {}, ()
        first = table.head(measured)
        measures = dict(task.measures(first.length, first.goals, first.cost))
        if is_met:
            return measures, ()
        return measures, task.diagnoses(table.length, table.goals, table.cost)

    def _diagnoses(self, table: Episodes, results: Mapping[str, TestResult], baselines: Baselines) -> tuple[str, ...]:
        requirements = self.specification.requirements
        still = standing_still(table.mean_goals, table.moving_share)
        from_training = confirmed(self.policy.diagnoses, self.policy.requirements, results)
        # These episodes know better than training's whether the policy moves.
        if still or table.mean_goals:
            from_training.pop(STILL, None)
        diagnoses = list(from_training.values())

        is_safe = all(results[name].verdict != "not_met" for name in requirements)
        useless = still or uselessness(table, baselines, requirements, is_safe)
        if useless:
            diagnoses.append(useless)
        if is_safe:
            diagnoses += advice_on_ranges(self.specification, table)
        if self.unfinished(table):
            diagnoses.append(
                f"The budget ran out after {len(table):,} of the certificate's {self.settings.episodes:,} episodes, "
                "so the others count as failures. For a whole test, evaluate the run once, with a new --seed."
            )
        # A sequential test ends at the first requirement that is not met, whatever the others still need.
        if len(table) == self.settings.episodes:
            confidence = self.specification.each_confidence
            for name, result in results.items():
                if result.verdict == "undecided" and name not in cannot_be_met(self.specification):
                    diagnoses.append(too_few_episodes(name, requirements.get(name), result, len(table), confidence))
        if self.policy.config and self.policy.config.fill_budget:
            diagnoses = [each.replace("(--steps)", "(--budget)") for each in diagnoses]
        if self.policy.config and self.policy.config.controller:
            # The run has taken that advice already.
            return tuple(each.replace(f" {FROM_A_CONTROLLER}", "") for each in diagnoses)
        return tuple(diagnoses)
