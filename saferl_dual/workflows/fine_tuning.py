"""How long a fine-tuning goes on: until the actions that will be certified are seen to be safe enough."""

import math

from saferl_dual.envs.engine import Engine
from saferl_dual.envs.seeds import Purpose
from saferl_dual.evaluation.counts import SELECTION_SHARE
from saferl_dual.evaluation.episodes import EvaluationSettings, run_all
from saferl_dual.evaluation.policy_adapters import policy_of
from saferl_dual.evaluation.prospects import Evidence
from saferl_dual.rl.callbacks import RolloutCallback
from saferl_dual.rl.requirement_sets import rarest
from saferl_dual.runs.config import Config
from saferl_dual.runs.loading import certificate_plan
from saferl_dual.workflows.callback import Callback

# A fine-tuning may take this many times its steps, and each extension adds this share of them.
MOST_LENGTH = 3
_EXTENSION_SHARE = 0.5
# It is extended unless a validation gives the certificate this chance of `met`.
_ENOUGH_CHANCE = 0.8
# A validation has episodes enough for this many failures at δ, if its share of the steps allows.
_FAILURES_AT_BOUND = 5
_FEWEST_EPISODES = 16
# A few rollouts hardly move λ, and it follows sampled actions. So a validation that fails multiplies it by this.
_MULTIPLIER_FACTOR = 2.0


class ExtendUntilSafe(RolloutCallback):
    """Validates the policy where the fine-tuning would end, and goes on under a higher λ if `met` is unlikely.

    `learn` must be given `MOST_LENGTH` times the config's steps. This comes before the `Checkpointer`, which restores
    an earlier plan.

    :param steps_before: those of the training that it follows.
    """

    def __init__(self, config: Config, engine: Engine, progress: Callback, steps_before: int) -> None:
        super().__init__()
        self._config = config
        self._engine = engine
        self._progress = progress
        self._steps_before = steps_before
        self._timesteps = math.ceil(config.steps / config.policy.action_repeat)

    def _on_training_start(self) -> None:
        self._most_timesteps = self.model.planned_timesteps
        self.model.planned_timesteps = self._timesteps

    def _on_rollout_end(self) -> None:
        model = self.model
        if not model.planned_timesteps <= model.num_timesteps < self._most_timesteps:
            return
        chance = self._chance_of_met()
        if chance >= _ENOUGH_CHANCE:
            return
        more = min(math.ceil(_EXTENSION_SHARE * self._timesteps), self._most_timesteps - model.num_timesteps)
        model.planned_timesteps = model.num_timesteps + more
        model.controller.multiply(_MULTIPLIER_FACTOR)
        self._progress.on_plan(self._steps_before + model.planned_timesteps * model.action_repeat)
        self._progress.on_note(
            f"By validation, the chance of `met` is about {chance:.0%}. Fine-tuning for "
            f"{more * model.action_repeat:,} steps more."
        )

    def _chance_of_met(self) -> float:
        model = self.model
        config = self._config
        wanted = _FAILURES_AT_BOUND / rarest(model.requirements)
        affordable = SELECTION_SHARE * self._timesteps / model.controller.longest_episode
        episodes = max(math.ceil(min(wanted, affordable)), _FEWEST_EPISODES)
        settings = EvaluationSettings.of(
            self._engine, model.requirements, episodes, config.seed, Purpose.VALIDATION, config.certificate.action_mode
        )
        table = run_all(policy_of(model), settings)
        plan = certificate_plan(config, self._engine)
        return plan.prospect(Evidence(table.reward, table.cost), errors=0).chance
