"""Keeping a run within its budget: an episode's length, where training ends, and the size of the certificate."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from saferl_dual.envs.engine import Engine
from saferl_dual.envs.seeds import Purpose, first_seed
from saferl_dual.envs.step_count import OutOfSteps
from saferl_dual.errors import InputError
from saferl_dual.evaluation.certification import Certification
from saferl_dual.evaluation.episodes import EvaluationSettings, Tables, run_all, run_episodes
from saferl_dual.evaluation.freshness import Randomness
from saferl_dual.evaluation.policies import Policy
from saferl_dual.evaluation.selection import KeepBestFeasible
from saferl_dual.evaluation.table import Episodes
from saferl_dual.rl.callbacks import RolloutCallback
from saferl_dual.rl.requirements import Chance
from saferl_dual.runs.config import Config
from saferl_dual.runs.division import (
    PILOT_EPISODES,
    Division,
    EpisodeCosts,
    batch_of,
    divide,
    fine_tuning_steps,
    least_budget,
    sizes_of,
    too_small,
)
from saferl_dual.runs.ledger import Ledger
from saferl_dual.workflows.callback import Callback
from saferl_dual.workflows.check import refuse_fatal_faults
from saferl_dual.workflows.own_controller import OwnController

# An episode's length is estimated from about this many of training's latest, and from no fewer that did not fail.
_LATEST_EPISODES = 40
_FEWEST_PASSING = 8
# The margin on their mean, in standard deviations. It covers the estimate's error, and environments that wait.
_MARGIN = 0.7
# Steps that were saved elsewhere may take the certificate up to this multiple of its ample size.
_MOST_TIMES_AMPLE = 2


def measure_episode(config: Config, engine: Engine, own: OwnController | None) -> int:
    """Returns the length to plan with, where no time limit is known or the budget cannot pay for so long episodes.

    It runs the controller for one episode, or else the check for fatal faults.
    """
    assert config.budget
    limit = engine.survey.time_limit
    batch = batch_of(config, engine)
    requirements = config.all_requirements.values()
    try:
        if own:
            length, costs = own.try_out(config, engine)
        else:
            length, costs = refuse_fatal_faults(engine, [each.cost for each in requirements])
    except OutOfSteps:
        if limit:
            raise too_small(config, limit, batch) from None
        raise InputError(
            f"A budget of {config.budget:,} steps is too small: not one episode has ended within it, and a certificate "
            f"that is `met` takes {sizes_of(config).fewest:,} of them. Give a larger --budget, and check that "
            "episodes end."
        ) from None
    pairs = zip(requirements, torch.as_tensor(costs), strict=True)
    if limit and any(isinstance(each, Chance) and each.is_failure(cost) for each, cost in pairs):
        # A failure may have ended it, and a certified policy has few of those.
        return limit
    return length


class FitTraining(RolloutCallback):
    """Pays for each rollout before it begins, and ends training after the last one that leaves enough for the rest.

    It comes after the `Checkpointer`, which restores an earlier plan.

    :param steps_before: in a fine-tuning, those of the training that it follows.
    """

    def __init__(self, config: Config, engine: Engine, ledger: Ledger, progress: Callback, steps_before: int) -> None:
        super().__init__()
        self.selection: KeepBestFeasible | None = None
        self._config = config
        self._batch = batch_of(config, engine)
        self._ledger = ledger
        self._progress = progress
        self._steps_before = steps_before
        self._paid = 0
        self._has_warned = False

    def needed_after_selection(self) -> int:
        division = self._division()
        return fine_tuning_steps(self._config) + division.certificate + division.baselines

    def _on_training_start(self) -> None:
        self._paid = self.model.num_timesteps
        self._plan()

    def _on_rollout_start(self) -> None:
        self._pay_up_to(self.model.num_timesteps + self._rollout)

    def _on_rollout_end(self) -> None:
        self._pay_up_to(self.model.num_timesteps)
        self._estimate_length()
        self._plan()

    def _on_training_end(self) -> None:
        # A user's callback may have broken off the last rollout.
        self._ledger.spent -= (self._paid - self.model.num_timesteps) * self.model.action_repeat

    @property
    def _rollout(self) -> int:
        return self.model.dual_interval * self.model.n_envs

    def _pay_up_to(self, timesteps: int) -> None:
        if timesteps > self._paid:
            self._ledger.spend((timesteps - self._paid) * self.model.action_repeat)
            self._paid = timesteps

    def _division(self) -> Division:
        trained = self._steps_before + self._paid * self.model.action_repeat
        return divide(self._config, self._ledger.episode_length, self._batch, self._ledger.spent - trained)

    def _plan(self) -> None:
        model = self.model
        steps = self._division().training - fine_tuning_steps(self._config)
        if self._steps_before:
            steps = min(self._division().training - self._steps_before, fine_tuning_steps(self._config))
        rollouts = max((steps // model.action_repeat - model.num_timesteps) // self._rollout, 0)
        is_untrained = not (model.num_timesteps or self._steps_before)
        if is_untrained:
            rollouts = max(rollouts, 1)
        planned = model.num_timesteps + rollouts * self._rollout
        if planned == model.planned_timesteps:
            return
        model.planned_timesteps = planned
        if self.selection:
            self.selection.reschedule(planned)
        if not self._steps_before:
            self._progress.on_plan(planned * model.action_repeat + fine_tuning_steps(self._config))

    def _estimate_length(self) -> None:
        """From episodes that broke no chance requirement, since a certified policy's are nearly all of that kind."""
        model = self.model
        latest = model.controller.statistics.latest(_LATEST_EPISODES)
        if latest is None:
            return
        passes = torch.ones_like(latest.length, dtype=torch.bool)
        for requirement, costs in zip(model.requirements.values(), latest.cost.T, strict=True):
            if isinstance(requirement, Chance):
                passes &= ~requirement.is_failure(costs)
        lengths = latest.length[passes] * model.action_repeat
        if len(lengths) < _FEWEST_PASSING:
            longest = int(latest.length.max()) * model.action_repeat
            self._ledger.episode_length = max(longest, self._config.episode_length or 0)
        elif self._batch:
            # Each round of a batch lasts as long as its longest episode.
            self._ledger.episode_length = int(lengths.max())
        else:
            self._ledger.episode_length = math.ceil(min(lengths.mean() + _MARGIN * lengths.std(), lengths.max()))
        self._warn_if_too_long()

    def _warn_if_too_long(self) -> None:
        length = self._ledger.episode_length
        least = least_budget(self._config, length, self._batch)
        if least > self._ledger.limit and not self._has_warned:
            self._has_warned = True
            self._progress.on_note(
                f"Episodes take up to about {length:,} steps, more than was planned for. The budget may not pay for a "
                f"certificate that is `met`: that takes --budget {least} or more."
            )


def sized(plan: Certification, config: Config, engine: Engine, ledger: Ledger) -> Certification:
    """Returns the plan with the episodes that the steps left pay for. Their number is fixed before the first."""
    if ledger.certificate_episodes is None:
        ledger.certificate_episodes = config.certificate.episodes or _affordable_episodes(plan, config, engine, ledger)
        ledger.write()
    return replace(plan, settings=replace(plan.settings, episodes=ledger.certificate_episodes))


def _affordable_episodes(plan: Certification, config: Config, engine: Engine, ledger: Ledger) -> int:
    costs = EpisodeCosts(ledger.episode_length, batch_of(config, engine))
    has_controller = bool(config.controller)
    sizes = sizes_of(config)
    has_choice = costs.certificate_within(ledger.left - costs.of(PILOT_EPISODES), has_controller) > sizes.fewest
    if costs.length != config.episode_length and has_choice:
        costs = replace(costs, length=max(costs.length, _pilot_length(plan, ledger)))

    baselines = divide(config, costs.length, costs.batch).baselines
    most = sizes.ample
    if config.fill_budget:
        most *= _MOST_TIMES_AMPLE
    return sizes.best_within(min(costs.certificate_within(ledger.left - baselines, has_controller), most))


def _pilot_length(plan: Certification, ledger: Ledger) -> int:
    """The mean length of a few of the policy's episodes. Without training's noise they may be far longer."""
    settings = replace(plan.settings, episodes=PILOT_EPISODES, first_seed=first_seed(plan.seed, Purpose.VALIDATION, 0))
    # It takes at most half of what is left.
    with ledger.keeping(ledger.left // 2):
        try:
            table = run_all(plan.policy, settings)
        except OutOfSteps:
            return ledger.limit
    return math.ceil(table.length.mean() * table.action_repeat)


@dataclass(frozen=True)
class PaidEpisodes:
    """A replacement for `run_episodes` that ends where the budget does, and runs no finished episode twice.

    :param policy: the trained one. Any other is the controller.
    """

    ledger: Ledger
    policy: Policy

    def __call__(self, policy: Policy, settings: EvaluationSettings) -> Tables:
        name = "policy" if policy is self.policy else "controller"
        earlier = None
        if name in self.ledger.finished:
            earlier = _restored(self.ledger.finished[name])
            yield earlier
            done = len(earlier)
            if done == settings.episodes:
                return
            settings = replace(settings, episodes=settings.episodes - done, first_seed=settings.first_seed + done)

        table = earlier
        try:
            for table in run_episodes(policy, settings):
                if earlier:
                    table = replace(earlier, rows=np.concatenate([earlier.rows, table.rows]))
                # Only if the episode in progress would be run again alike. To drop it would favour short ones.
                if table.first_seed is not None and settings.action_mode == "mean":
                    self.ledger.finished[name] = vars(table)
                yield table
        except OutOfSteps:
            if table is None:
                raise InputError(
                    "The budget has run out before the first episode of the certificate. To certify the policy with "
                    "more steps, give its run to `saferl-dual evaluate`."
                ) from None


def _restored(stored: dict[str, Any]) -> Episodes:
    table = Episodes(**stored)
    if table.randomness is None:
        return table
    return replace(table, randomness=Randomness(*table.randomness))
