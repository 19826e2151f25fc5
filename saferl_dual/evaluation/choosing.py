"""A certificate that sets the policy beside the user's controller, on the certificate's own episodes.

Whoever uses the one that is `met` has looked twice, and either look can be wrong. So the choice tests each at half the
chance of error (Bonferroni). The policy's own verdict keeps its own confidence, and its own episodes. Where the
run is one of several seeds, that chance is divided by their number too.
"""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from saferl_dual.evaluation.advice import advise, conclude
from saferl_dual.evaluation.certificate import Certificate
from saferl_dual.evaluation.certification import Certification
from saferl_dual.evaluation.choice import Candidate, Choice, Interval
from saferl_dual.evaluation.episodes import Progress, Source, recorded, run_episodes
from saferl_dual.evaluation.policies import Policy
from saferl_dual.evaluation.table import Episodes
from saferl_dual.evaluation.usefulness import says_no_better
from saferl_dual.rl.diagnosis import AT_CAP, OVER_BOUND, UNREACHABLE
from saferl_dual.stats.planning import student_margin
from saferl_dual.stats.verdicts import TestResult, each_confidence

# The pairs take at most this share of training's steps. Even the fewest are no more than a `met` at δ = 0.05 takes.
_SHARE_OF_TRAINING = 1 / 3
_FEWEST_PAIRS = 50
# They resolve a gain of 3% where the differences of two returns deviate by two thirds of the return.
_MOST_PAIRS = 2000


def pair_count(plan: Certification, training_steps: float, longest_episode: float) -> int:
    """How many episodes give the gain. It is fixed beforehand, since a stop that depends on failures would bias it.

    :param longest_episode: of training, in simulator steps.
    """
    if not plan.sequential:
        # All of them are run in any case.
        return plan.settings.episodes
    affordable = _SHARE_OF_TRAINING * training_steps / (2 * longest_episode)
    return min(int(np.clip(affordable, _FEWEST_PAIRS, _MOST_PAIRS)), plan.settings.episodes)


@dataclass(frozen=True)
class Choosing:
    """The policy's certification, and the controller that is to stand beside it."""

    plan: Certification
    controller: Policy
    controller_name: str
    controller_hash: str | None
    pairs: int
    source: Source = run_episodes

    def run(self, on_policy: Progress | None = None, on_controller: Progress | None = None) -> Certificate:
        """Each episode is run once. A controller that raises an error does not cost the policy its certificate."""
        self.plan.check()
        policy, policy_table, _ = self._test(self.plan.policy, on_policy)
        try:
            controller, controller_table, doubt = self._test(self.controller, on_controller)
        except Exception as error:
            certificate, _ = self.plan.run(source=recorded(policy_table))
            failure = f"Your controller is not compared, since its episodes failed. {type(error).__name__}: {error}"
            return replace(certificate, warnings=(*certificate.warnings, failure))

        # The stricter test never stops before the policy's own, so the table is long enough for that too.
        own_plan = replace(self.plan, policy=_knowing_what_is_reachable(self.plan.policy, controller.constraints))
        certificate, _ = own_plan.run(source=recorded(policy_table))
        pairs = min(self.pairs, len(policy_table), len(controller_table))
        gain = self._interval(policy_table.reward[:pairs] - controller_table.reward[:pairs])
        verdicts = (certificate.verdict, policy.verdict, controller.verdict)
        choice = Choice(
            conclusion=conclude(*verdicts, gain),
            advice=advise(*verdicts, gain, is_useless=any(map(says_no_better, certificate.diagnoses))),
            controller_name=self.controller_name,
            controller_hash=self.controller_hash,
            each_confidence=self._each_confidence,
            pairs=pairs,
            paired=policy_table.first_seed is not None,
            gain=gain,
            policy=policy,
            controller=controller,
        )
        warnings = certificate.warnings
        if doubt and doubt not in certificate.diagnoses:
            warnings = (*warnings, f"With your controller: {doubt}")
        unfinished = self.plan.unfinished(controller_table)
        if unfinished:
            warnings = (*warnings, f"The budget cut off {unfinished:,} of your controller's episodes, as failures.")
        return replace(certificate, choice=choice, warnings=warnings)

    @property
    def _each_confidence(self) -> float:
        return each_confidence(self.plan.specification.confidence, 2 * self.plan.candidates)

    def _test(self, policy: Policy, on_progress: Progress | None) -> tuple[Candidate, Episodes, str | None]:
        """Test a candidate at the stricter confidence. Also returns any doubt that its episodes are fresh."""
        specification = replace(self.plan.specification, confidence=self._each_confidence)
        plan = replace(self.plan, policy=policy, specification=specification, fewest_episodes=self.pairs)
        table, results, doubt = plan.test(on_progress, self.source)
        return Candidate(len(table), self._interval(table.reward[: self.pairs]), results), table, doubt

    def _interval(self, values: np.ndarray) -> Interval:
        mean = float(values.mean())
        margin = student_margin(values, (1 + self.plan.specification.confidence) / 2)
        return Interval(mean, mean - margin, mean + margin)


def _knowing_what_is_reachable(policy: Policy, controller: Mapping[str, TestResult]) -> Policy:
    """A bound that the controller meets is not unreachable, and need not be loosened, whatever training advised."""
    diagnoses = dict(policy.diagnoses)
    for name, result in controller.items():
        topics = diagnoses.keys() & {OVER_BOUND + name, AT_CAP + name}
        if result.verdict != "met" or not topics:
            continue
        for topic in topics:
            del diagnoses[topic]
        diagnoses[UNREACHABLE + name] = (
            f"Training did not reach the bound on {name}, though your controller shows that it can be met. Train for "
            "more steps, or with another seed."
        )
    changed = copy(policy)
    changed.diagnoses = diagnoses
    return changed
