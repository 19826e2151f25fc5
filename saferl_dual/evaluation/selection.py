"""Selecting a checkpoint. SB3's EvalCallback keeps the best return whatever the risk."""

from copy import deepcopy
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
from saferl_dual.evaluation.policies import policy_of
from saferl_dual.evaluation.table import Stopping
from saferl_dual.rl.callbacks import RolloutCallback
from saferl_dual.rl.ppo.algorithm import LagrangianPPO
from saferl_dual.rl.requirement_sets import can_stop_early, rarest
from saferl_dual.rl.requirements import CLEARLY
from saferl_dual.stats.verdicts import TestResult, joint_verdict

# Shares of training after which a checkpoint is taken; the last iterate is one too. Earlier ones are seldom best.
_VALIDATE_AT = (0.6, 0.7, 0.8, 0.9, 0.95)
# Where episodes are slow, the settings are seldom tuned, and a policy that has learned early may collapse later.
_ALSO_AT = (0.15, 0.3, 0.45)
VALIDATIONS = len(_VALIDATE_AT) + 1
# Enough to order checkpoints by their return. A risk takes far more episodes, so it is measured only where it matters.
_RANKING_EPISODES = 500
# Where episodes are slow: about this many decisions, in at least this many episodes.
_RANKING_DECISIONS, _FEWEST_RANKING_EPISODES = 20_000, 32
# A validation of short episodes goes on beyond the engine's usual count, for about this many decisions.
_VALIDATION_DECISIONS = 100_000


class Validation(NamedTuple):
    timesteps: int
    mean_return: float
    findings: tuple[TestResult, ...]  # for each requirement, with its target as the bound

    @property
    def is_clear(self) -> bool:
        return joint_verdict(self.findings) == "met"

    @property
    def rank(self) -> tuple[int, float]:
        """The best return that is clearly under the targets; failing that, just under; failing that, least above.

        The best of several noisy estimates tends to be a lucky one, which is why "clearly" comes first.
        """
        if any(found.estimate > found.bound for found in self.findings):
            return 0, -max(found.estimate / (found.bound or 1.0) for found in self.findings)
        return 2 if self.is_clear else 1, self.mean_return


class KeepBestFeasible(RolloutCallback):
    """Validates a `LagrangianPPO` late in its training, and ends `learn` with the best feasible checkpoint in place.

    Validation has seeds of its own, which no certificate uses. `best` tells which checkpoint was kept.

    :param make_env: whatever `LagrangianPPO` accepts, even the very environment that it trains on.
    :param episodes: for each validation. By default 200/δ natively, and fewer where episodes are slow.
    :param action_mode: the mode that will be certified.
    :param sequential: stop each validation as soon as its episodes decide.
    """

    model: LagrangianPPO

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
        self._episodes, self._action_mode = episodes, action_mode
        self._sequential, self._on_progress = sequential, _on_progress
        self.best: Validation | None = None

    def _plan(self, first: int, last: int) -> None:
        self.due = [first + share * (last - first) for share in _ALSO_AT * self._sequential + _VALIDATE_AT]

    def _on_training_start(self) -> None:
        if not isinstance(self.model, LagrangianPPO):
            raise InputError(f"KeepBestFeasible needs a LagrangianPPO's target, not a {type(self.model).__name__}.")
        first, last = self.model.num_timesteps, self.model._total_timesteps
        self._plan(first, last)
        self.candidates: list[tuple[Validation, dict[str, Any]]] = []
        self._full = self._episodes or validation_episodes(
            self._engine, rarest(self.model.requirements), self._sequential
        )
        self._stopping()
        self.best = None
        if not self._is_tried:
            self._try_one_step()
            self._restart_if_shared()

    def _on_rollout_start(self) -> None:
        if self.due and self.model.num_timesteps >= self.due[0]:
            self.due = [point for point in self.due if point > self.model.num_timesteps]
            self._take_checkpoint()
            self._restart_if_shared()

    def _on_training_end(self) -> None:
        self._take_checkpoint()
        self.logger.dump(self.model.num_timesteps)
        validated, full = [], self._full
        if self._sequential:
            usual = validation_episodes(self._engine, rarest(self.model.requirements))
            full = min(full, max(usual, int(_VALIDATION_DECISIONS / self.model.controller.longest_episode)))
        for first, weights in sorted(self.candidates, key=lambda pair: (-pair[0].mean_return, -pair[0].timesteps)):
            self.model.networks.load_state_dict(weights)
            is_whole = self._full <= self._ranking_episodes
            validation = first if is_whole else self._validate(first.timesteps, full, self._stopping())
            validated.append((validation, weights))
            # Training settles around its target, so few episodes are clear only about a policy that is too careful.
            if validation.is_clear or (self._sequential and validation.rank[0]):
                self.best = validation
                break
        else:
            self.best, weights = max(validated, key=lambda pair: pair[0].rank)
        self.model.networks.load_state_dict(weights)
        if self._may_share_env:
            self.model._last_obs = None

    @property
    def _may_share_env(self) -> bool:
        """Whether validation may have run in the environment that training uses."""
        return self._engine.instance is not None or was_lent(self.model._own_env)

    def _restart_if_shared(self) -> None:
        if self._may_share_env:
            self.model.controller.statistics.restart(self.model._reset_env())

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

    @property
    def _ranking_episodes(self) -> int:
        few = max(_FEWEST_RANKING_EPISODES, int(_RANKING_DECISIONS / self.model.controller.longest_episode))
        return few if self._sequential else _RANKING_EPISODES

    def _take_checkpoint(self) -> None:
        first = self._validate(self.model.num_timesteps, min(self._full, self._ranking_episodes))
        self.logger.record("validation/mean_return", first.mean_return)
        for (name, requirement), found in zip(self.model.requirements.items(), first.findings, strict=True):
            self.logger.record(f"validation/{requirement.log_name(name)}", found.estimate)
        self.candidates.append((first, deepcopy(self.model.networks.state_dict())))

    def _stopping(self) -> Stopping | None:
        requirements = self.model.requirements
        may_stop = self._sequential or (self._engine.traits.is_fast and can_stop_early(requirements))
        return Stopping(requirements, CLEARLY, at_targets=True) if may_stop else None

    def _validate(self, timesteps: int, episodes: int, stop: Stopping | None = None) -> Validation:
        requirements = self.model.requirements
        settings = self._settings(episodes)
        table = take(run_episodes(policy_of(self.model), settings), settings, stop, self._on_progress)
        results = (each.against_target(costs) for each, costs in zip(requirements.values(), table.cost.T, strict=True))
        return Validation(timesteps, float(table.reward.mean()), tuple(results))
