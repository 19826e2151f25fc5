"""Checkpoint selection under requirements. SB3's EvalCallback keeps the best return whatever the risk."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import astuple
from typing import Any, NamedTuple

from saferl_dual.envs.engine import Engine
from saferl_dual.envs.registry import EnvSource, resolve
from saferl_dual.envs.seeds import MAX_EPISODES, Purpose
from saferl_dual.envs.sharing import was_lent
from saferl_dual.errors import InputError, check_choice, check_count
from saferl_dual.evaluation.counts import validation_episodes
from saferl_dual.evaluation.episodes import (
    ACTION_MODES,
    EvaluationSettings,
    Progress,
    decisions,
    opened,
    run_episodes,
    take,
)
from saferl_dual.evaluation.policy_adapters import policy_of
from saferl_dual.evaluation.table import Stopping
from saferl_dual.rl.callbacks import RolloutCallback
from saferl_dual.rl.learner import Learner
from saferl_dual.rl.requirement_sets import can_stop_early, rarest
from saferl_dual.rl.requirements import CLEARLY
from saferl_dual.stats.verdicts import TestResult, joint_verdict

# Shares of training after which a checkpoint is taken; the last iterate is one too. Earlier ones are seldom best.
_VALIDATE_AT = (0.6, 0.7, 0.8, 0.9, 0.95)
# Where episodes are slow, the settings are seldom tuned, and a policy that has learned early may collapse later.
_EARLY_VALIDATE_AT = (0.15, 0.3, 0.45)
VALIDATIONS = len(_VALIDATE_AT) + 1
# Enough to order checkpoints by their return. A risk takes far more episodes, so it is measured only where it matters.
_RANKING_EPISODES = 500
# Where episodes are slow, ranking takes about this many decisions, in at least this many episodes.
_RANKING_DECISIONS = 20_000
_MIN_RANKING_EPISODES = 32
# A validation of short episodes goes on beyond the engine's default count, for about this many decisions.
_VALIDATION_DECISIONS = 100_000


class Validation(NamedTuple):
    timesteps: int
    mean_return: float
    findings: tuple[TestResult, ...]  # for each requirement, with its target as the bound

    @property
    def is_under_targets(self) -> bool:
        return not any(found.estimate > found.bound for found in self.findings)

    @property
    def is_clearly_under_targets(self) -> bool:
        return joint_verdict(self.findings) == "met"

    @property
    def rank(self) -> tuple[int, float]:
        """Higher is better: the best return clearly under the targets; failing that, just under; then least above.

        The best of several noisy estimates tends to be a lucky one, which is why "clearly" comes first.
        """
        if not self.is_under_targets:
            return 0, -max(found.estimate / (found.bound or 1.0) for found in self.findings)
        if self.is_clearly_under_targets:
            return 2, self.mean_return
        return 1, self.mean_return


class Candidate(NamedTuple):
    validation: Validation
    weights: dict[str, Any]  # the `state_dict` of the learner's `networks`


class KeepBestFeasible(RolloutCallback):
    """Validates a learner late in its training, and ends `learn` with the best feasible checkpoint in place.

    Validation has seeds of its own, which no certificate uses. `best` tells which checkpoint was kept.

    :param make_env: whatever `LagrangianPPO` accepts, even the very environment that it trains on.
    :param episodes: for each validation. By default 200/δ natively, and fewer where episodes are slow.
    :param action_mode: the mode that will be certified.
    :param sequential: stop each validation as soon as its episodes decide.
    """

    def __init__(
        self,
        make_env: EnvSource,
        episodes: int | None = None,
        *,
        engine: str | None = None,
        action_mode: str = "mean",
        sequential: bool = False,
        _on_progress: Progress | None = None,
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
        self._sequential = sequential
        self._on_progress = _on_progress
        self.best: Validation | None = None
        self.candidates: list[Candidate] = []

    def schedule(self, first: int, last: int) -> None:
        """Spreads the validations over a training from `first` to `last` timesteps."""
        shares = list(_VALIDATE_AT)
        if self._sequential:
            shares = [*_EARLY_VALIDATE_AT, *shares]
        self.due = [first + share * (last - first) for share in shares]

    def state_dict(self) -> dict[str, Any]:
        candidates = [
            {
                "timesteps": validation.timesteps,
                "mean_return": validation.mean_return,
                "findings": list(map(astuple, validation.findings)),
                "networks": weights,
            }
            for validation, weights in self.candidates
        ]
        return {"due": self.due, "candidates": candidates}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.due = state["due"]
        self.candidates = []
        for stored in state["candidates"]:
            findings = tuple(TestResult(*found) for found in stored["findings"])
            validation = Validation(stored["timesteps"], stored["mean_return"], findings)
            self.candidates.append(Candidate(validation, stored["networks"]))

    def _on_training_start(self) -> None:
        if not isinstance(self.model, Learner):
            raise InputError(
                f"KeepBestFeasible selects by the targets of a model's requirements, and a {type(self.model).__name__} "
                "has none. Train with a learner of this package, such as LagrangianPPO."
            )
        self.schedule(self.model.num_timesteps, self.model.planned_timesteps)
        self.candidates = []
        self.best = None
        default_episodes = validation_episodes(self._engine, rarest(self.model.requirements), self._sequential)
        self._max_episodes = self._episodes or default_episodes
        # Requirements that cannot be tested sequentially are refused now, and not after the training.
        self._stopping()
        if not self._is_tried:
            self._try_one_step()
            self._restart_if_shared()

    def _on_rollout_start(self) -> None:
        if self.due and self.model.num_timesteps >= self.due[0]:
            self.due = [point for point in self.due if point > self.model.num_timesteps]
            self._add_candidate()
            self._restart_if_shared()

    def _on_training_end(self) -> None:
        self._add_candidate()
        self.logger.dump(self.model.num_timesteps)
        self.best, weights = self._select()
        self.model.networks.load_state_dict(weights)
        if self._may_share_env:
            self.model.training_env.abandon_episodes()

    def _select(self) -> Candidate:
        """Validates the candidates in full, the best return first, until one is feasible."""
        by_return = sorted(self.candidates, key=lambda each: (-each.validation.mean_return, -each.validation.timesteps))
        validated = []
        for validation, weights in by_return:
            if self._max_episodes > self._ranking_episodes():
                self.model.networks.load_state_dict(weights)
                validation = self._validate(validation.timesteps, self._full_episodes(), self._stopping())
            candidate = Candidate(validation, weights)
            # Training settles around its target, so few episodes are clear only about a policy that is too careful.
            if validation.is_clearly_under_targets or (self._sequential and validation.is_under_targets):
                return candidate
            validated.append(candidate)
        return max(validated, key=lambda each: each.validation.rank)

    @property
    def _may_share_env(self) -> bool:
        """Whether validation may have run in the environment that training uses."""
        return self._engine.instance is not None or was_lent(self.model.training_env.vec_env)

    def _restart_if_shared(self) -> None:
        if self._may_share_env:
            self.model.restart_episodes()

    def _try_one_step(self) -> None:
        """An environment that cannot validate is refused now, and not after most of the training."""
        policy = policy_of(self.model)
        settings = self._settings(1)
        with opened(policy, settings) as envs:
            next(decisions(policy, envs, settings))

    def _settings(self, episodes: int) -> EvaluationSettings:
        seed = self.model.seed or 0
        return EvaluationSettings.of(
            self._engine, self.model.requirements, episodes, seed, Purpose.VALIDATION, self._action_mode
        )

    def _ranking_episodes(self) -> int:
        if not self._sequential:
            return _RANKING_EPISODES
        return max(_MIN_RANKING_EPISODES, int(_RANKING_DECISIONS / self.model.controller.longest_episode))

    def _full_episodes(self) -> int:
        if not self._sequential:
            return self._max_episodes
        default = validation_episodes(self._engine, rarest(self.model.requirements))
        affordable = int(_VALIDATION_DECISIONS / self.model.controller.longest_episode)
        return min(self._max_episodes, max(default, affordable))

    def _add_candidate(self) -> None:
        validation = self._validate(self.model.num_timesteps, min(self._max_episodes, self._ranking_episodes()))
        self.logger.record("validation/mean_return", validation.mean_return)
        for (name, requirement), found in zip(self.model.requirements.items(), validation.findings, strict=True):
            self.logger.record(f"validation/{requirement.log_name(name)}", found.estimate)
        self.candidates.append(Candidate(validation, deepcopy(self.model.networks.state_dict())))

    def _stopping(self) -> Stopping | None:
        requirements = self.model.requirements
        if self._sequential or (self._engine.traits.is_fast and can_stop_early(requirements)):
            return Stopping(requirements, CLEARLY, at_targets=True)
        return None

    def _validate(self, timesteps: int, episodes: int, stop: Stopping | None = None) -> Validation:
        settings = self._settings(episodes)
        table = take(run_episodes(policy_of(self.model), settings), settings, stop, self._on_progress)
        pairs = zip(self.model.requirements.values(), table.cost.T, strict=True)
        findings = tuple(requirement.against_target(costs) for requirement, costs in pairs)
        return Validation(timesteps, float(table.reward.mean()), findings)
