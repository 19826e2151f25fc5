"""Checkpoint selection under requirements. SB3's EvalCallback keeps the best return whatever the risk."""

from collections.abc import Callable, Mapping
from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from saferl_dual.envs.engine import Engine
from saferl_dual.envs.registry import EnvSource, resolve
from saferl_dual.envs.seeds import MAX_EPISODES, Purpose
from saferl_dual.envs.sharing import may_interrupt
from saferl_dual.envs.step_count import OutOfSteps, StepCount, counting_steps, current_budget
from saferl_dual.errors import InputError, check_choice, check_count
from saferl_dual.evaluation.counts import SELECTION_SHARE, certificate_episodes, validation_episodes
from saferl_dual.evaluation.episodes import (
    ACTION_MODES,
    EvaluationSettings,
    Progress,
    Tables,
    decisions,
    opened,
    run_episodes,
    take,
)
from saferl_dual.evaluation.policy_adapters import policy_of
from saferl_dual.evaluation.prospects import CertificatePlan, Evidence, TrainingValues
from saferl_dual.evaluation.race import Allowance, Look, Outcome, race
from saferl_dual.rl.callbacks import RolloutCallback
from saferl_dual.rl.learner import Learner
from saferl_dual.rl.pacing import LearningCurve
from saferl_dual.rl.requirement_sets import rarest
from saferl_dual.stats.verdicts import TestResult

# Shares of training after which a checkpoint is taken; the last iterate is one too. Earlier ones are seldom best.
_CHECKPOINTS_AT = (0.6, 0.7, 0.8, 0.9, 0.95)
# Without tuned settings, or from a good start, a policy that has learned early may collapse later.
_EARLY_CHECKPOINTS_AT = (0.15, 0.3, 0.45)
VALIDATIONS = len(_CHECKPOINTS_AT) + 1
# Enough to order checkpoints by their return. A risk takes far more episodes, so it is measured only where it matters.
_FIRST_EPISODES = 250
_WINNER_EPISODES = 1000
# Where episodes are slow, a first look takes about this many decisions, within these counts of episodes.
_FIRST_DECISIONS = 20_000
_MIN_FIRST_EPISODES = 32
_MAX_FIRST_EPISODES = 500
# Training's values at a checkpoint are means over this share of the rollouts so far.
_NEARBY_SHARE = 0.1


class Validation(NamedTuple):
    """A checkpoint's validation episodes. With none, the return is NaN and there are no findings."""

    timesteps: int
    mean_return: float
    findings: tuple[TestResult, ...]  # for each requirement, with its target as the bound
    episodes: int


class Candidate(NamedTuple):
    timesteps: int
    weights: dict[str, Any]  # the `state_dict` of the learner's `networks`
    training: TrainingValues | None


class KeepBestFeasible(RolloutCallback):
    """Takes checkpoints during training, validates them at its end, and ends `learn` with the best one in place.

    It weighs a checkpoint's return against the chance that its certificate will be `met`. Validation has seeds of its
    own, which no certificate uses. `best` tells which checkpoint was kept, and `steps` what validation took.

    :param make_env: whatever `LagrangianPPO` accepts, even the very environment that it trains on.
    :param episodes: the most for each checkpoint, by default 200/δ.
    :param action_mode: the mode that will be certified.
    :param sequential: stop before validation has taken a third of the steps that training did. That is the default
        where episodes are slow, unless you give `episodes`.
    :param keep_start: let the policy with which training begins compete too.
    """

    def __init__(
        self,
        make_env: EnvSource,
        episodes: int | None = None,
        *,
        engine: str | None = None,
        action_mode: str = "mean",
        sequential: bool = False,
        keep_start: bool = False,
        _plan: CertificatePlan | None = None,
        _on_progress: Progress | None = None,
        _needed_later: Callable[[], int] | None = None,
    ) -> None:
        super().__init__()
        if episodes is not None:
            check_count("episodes", episodes, MAX_EPISODES)
        check_choice("action mode", action_mode, ACTION_MODES)
        self._engine = resolve(make_env, engine)
        # `train` hands over an engine that it has tried already.
        self._is_tried = isinstance(make_env, Engine) or self._engine.traits.is_built_in
        self._episodes = episodes
        self._action_mode = action_mode
        self._has_step_limit = sequential or (episodes is None and not self._engine.traits.is_fast)
        self._keep_start = keep_start
        self._plan = _plan
        self._on_progress = _on_progress
        self._needed_later = _needed_later
        # What is known of the policy with which training begins, if it is a controller's clone.
        self.start_values: TrainingValues | None = None
        self.best: Validation | None = None
        self.candidates: list[Candidate] = []
        self.steps = 0

    def schedule(self, first: int, last: int) -> None:
        """Spreads the checkpoints over a training from `first` to `last` timesteps."""
        shares = list(_CHECKPOINTS_AT)
        if self._has_step_limit or self._keep_start:
            shares = [*_EARLY_CHECKPOINTS_AT, *shares]
        self.due = [first + share * (last - first) for share in shares]

    def reschedule(self, last: int) -> None:
        """Moves the checkpoints that are still to come, for a training that will now end at `last` timesteps."""
        self.schedule(self._first_timesteps, last)
        if self.candidates:
            self.due = [point for point in self.due if point > self.candidates[-1].timesteps]

    def add_candidate(self) -> None:
        """Lets the model's weights compete as they are now. It takes no simulator steps until training ends."""
        weights = deepcopy(self.model.networks.state_dict())
        curve = self.model.controller.curve
        training = _training_values(curve, slice(-_nearby_rollouts(curve), None))
        self.candidates.append(Candidate(self.model.num_timesteps, weights, training))

    def state_dict(self) -> dict[str, Any]:
        candidates = [
            {"timesteps": timesteps, "networks": weights, "training": training and list(training)}
            for timesteps, weights, training in self.candidates
        ]
        return {"due": self.due, "first_timesteps": self._first_timesteps, "candidates": candidates}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.due = state["due"]
        self._first_timesteps = state.get("first_timesteps", 0)
        self.candidates = []
        for stored in state["candidates"]:
            training = None
            if stored.get("training"):
                values, episodes = stored["training"]
                training = TrainingValues(tuple(values), episodes)
            self.candidates.append(Candidate(stored["timesteps"], stored["networks"], training))

    def _on_training_start(self) -> None:
        if not isinstance(self.model, Learner):
            raise InputError(
                f"KeepBestFeasible selects by a model's requirements, and a {type(self.model).__name__} has none. "
                "Train with a learner of this package, such as LagrangianPPO."
            )
        self._first_timesteps = self.model.num_timesteps
        self.schedule(self._first_timesteps, self.model.planned_timesteps)
        self.candidates = []
        self.best = None
        if self._keep_start:
            self.add_candidate()
            if self.start_values:
                self.candidates[0] = self.candidates[0]._replace(training=self.start_values)
        if not self._is_tried:
            self._try_one_step()
            if self._may_share_env:
                self.model.restart_episodes()

    def _on_rollout_start(self) -> None:
        if self.due and self.model.num_timesteps >= self.due[0]:
            self.due = [point for point in self.due if point > self.model.num_timesteps]
            self.add_candidate()

    def _on_training_end(self) -> None:
        self.add_candidate()
        training = [each.training for each in self.candidates]
        favourite = None
        if self.candidates[0].timesteps == self._first_timesteps:
            favourite = 0
            # No rollout came before the start, so the first ones speak for it.
            curve = self.model.controller.curve
            training[0] = training[0] or _training_values(curve, slice(_nearby_rollouts(curve)))
        with counting_steps() as count:
            outcome = self._race(training, favourite)
        self.steps = count.steps

        kept = self.candidates[outcome.choice]
        self.model.networks.load_state_dict(kept.weights)
        validations = {index: self._summary(index, outcome.evidence[index]) for index in sorted(outcome.evidence)}
        self.best = validations.get(outcome.choice, Validation(kept.timesteps, np.nan, (), 0))
        self._log(list(validations.values()))
        if self._may_share_env:
            self.model.training_env.abandon_episodes()

    def _race(self, training: list[TrainingValues | None], favourite: int | None) -> Outcome:
        """Under a run's budget, validation takes only the steps that are not needed later."""
        allowance = self._allowance()
        budget = current_budget()
        if not (budget and self._needed_later):
            return race(training, self._validate, self._certificate_plan(), allowance, favourite)
        with budget.keeping(self._needed_later()):
            allowance = allowance._replace(steps=min(allowance.steps, budget.left))
            try:
                return race(training, self._validate, self._certificate_plan(), allowance, favourite)
            except OutOfSteps:
                if favourite is None:
                    return Outcome(len(training) - 1, {})
                return Outcome(favourite, {})

    @property
    def _may_share_env(self) -> bool:
        """Whether validation may have run in the environment that training uses."""
        return may_interrupt(self._engine.instance, self.model.training_env.vec_env)

    def _try_one_step(self) -> None:
        """An environment that cannot validate is refused now, and not after the training."""
        policy = policy_of(self.model)
        settings = self._settings(1)
        with opened(policy, settings) as envs:
            next(decisions(policy, envs, settings))

    def _settings(self, episodes: int) -> EvaluationSettings:
        seed = self.model.seed or 0
        return EvaluationSettings.of(
            self._engine, self.model.requirements, episodes, seed, Purpose.VALIDATION, self._action_mode
        )

    def _certificate_plan(self) -> CertificatePlan:
        """Outside `train`, the certificate is taken to be `certify`'s default."""
        requirements = self.model.requirements
        return self._plan or CertificatePlan(requirements, certificate_episodes(self._engine, rarest(requirements)))

    def _allowance(self) -> Allowance:
        model = self.model
        most = self._episodes or validation_episodes(self._engine, rarest(model.requirements), self._has_step_limit)
        if not self._has_step_limit:
            return Allowance(_FIRST_EPISODES, most, winner_episodes=_WINNER_EPISODES)
        longest = model.controller.longest_episode
        trained_steps = (model.num_timesteps - self._first_timesteps) * model.action_repeat
        return Allowance(
            first_episodes=min(max(_MIN_FIRST_EPISODES, int(_FIRST_DECISIONS / longest)), _MAX_FIRST_EPISODES),
            most_episodes=most,
            steps=SELECTION_SHARE * trained_steps,
            episode_steps=longest * model.action_repeat,
            width=max(self._engine.survey.num_envs or 1, self._engine.evaluation_envs(1, model.device)),
        )

    def _validate(self, index: int, first_episode: int, episodes: int, most_steps: float) -> Look:
        self.model.networks.load_state_dict(self.candidates[index].weights)
        settings = self._settings(episodes)
        settings = replace(settings, first_seed=settings.first_seed + first_episode)
        with counting_steps() as count:
            tables = _until(run_episodes(policy_of(self.model), settings), count, most_steps)
            try:
                table = take(tables, settings, on_progress=self._on_progress)
            except OutOfSteps:
                if not first_episode:
                    raise
                # The choice is made on the earlier looks.
                return Look(np.empty(0), np.empty((0, len(settings.signals))), count.steps)
        return Look(table.reward, table.cost, count.steps)

    def _summary(self, index: int, evidence: Evidence) -> Validation:
        pairs = zip(self.model.requirements.values(), evidence.costs.T, strict=True)
        findings = tuple(requirement.against_target(costs) for requirement, costs in pairs)
        returns = evidence.returns
        return Validation(self.candidates[index].timesteps, float(returns.mean()), findings, len(returns))

    def _log(self, validations: list[Validation]) -> None:
        """After what the last update has left in the logger, each validation has a row at its checkpoint's step."""
        self.logger.dump(self.model.num_timesteps)
        for validation in validations:
            self.logger.record("validation/mean_return", validation.mean_return)
            for (name, requirement), found in zip(self.model.requirements.items(), validation.findings, strict=True):
                self.logger.record(f"validation/{requirement.log_name(name)}", found.estimate)
            self.logger.dump(validation.timesteps)


def _until(tables: Tables, count: StepCount, most_steps: float) -> Tables:
    """Ends with the first table after the steps have run out."""
    with closing(tables):
        for table in tables:
            yield table
            if count.steps >= most_steps:
                return


def _nearby_rollouts(curve: LearningCurve) -> int:
    return max(round(_NEARBY_SHARE * len(curve.episodes)), 1)


def _training_values(curve: LearningCurve, rollouts: slice) -> TrainingValues | None:
    episodes = curve.episodes[rollouts]
    if not sum(episodes):
        return None
    values = tuple(float(np.average(each[rollouts], weights=episodes)) for each in curve.measured.values())
    return TrainingValues(values, sum(episodes))
