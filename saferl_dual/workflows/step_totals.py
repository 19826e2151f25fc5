"""The simulator steps of a whole run: an estimate at its start, and the count at its end."""

import math
from collections.abc import Callable
from dataclasses import replace

from saferl_dual.envs.engine import Engine
from saferl_dual.envs.step_count import StepBudget
from saferl_dual.evaluation.certificate import Certificate
from saferl_dual.evaluation.counts import SELECTION_SHARE
from saferl_dual.evaluation.selection import VALIDATIONS
from saferl_dual.rl.callbacks import RolloutCallback
from saferl_dual.runs.config import Config
from saferl_dual.runs.division import batch_of, divide
from saferl_dual.runs.folder import RunFolder
from saferl_dual.runs.weights import read_weights

# The share of its most episodes that a sequential test takes at the default target.
_SEQUENTIAL_SHARE = 0.3


class AnnounceSteps(RolloutCallback):
    """Tells how many steps the run will take. With no time limit to go by, it tells again once episodes have ended."""

    def __init__(self, config: Config, time_limit: int | None, tell: Callable[[str], None]) -> None:
        super().__init__()
        self._config = config
        self._tell = tell
        self._time_limit = time_limit
        self._knows_length = time_limit is not None

    def _on_training_start(self) -> None:
        self._tell(describe_forecast(self._config, self._time_limit))

    def _on_rollout_end(self) -> None:
        controller = self.model.controller
        if not self._knows_length and controller.latest:
            self._knows_length = True
            self._tell(describe_forecast(self._config, int(controller.longest_episode) * self.model.action_repeat))


def describe_forecast(config: Config, length: int | None) -> str:
    """:param length: the steps of a long episode, if that is known."""
    training = config.steps
    fine_tuning = config.fine_tuning()
    if fine_tuning:
        training += fine_tuning.config.steps
    settings = config.certificate
    assert settings.episodes and settings.validation_episodes
    certificate_episodes = settings.episodes
    if settings.sequential:
        certificate_episodes = math.ceil(_SEQUENTIAL_SHARE * settings.episodes)

    parts = [f"{training:,} for training"]
    if config.stop_early:
        parts = [f"up to {training:,} for training"]
    steps = training
    episodes = certificate_episodes
    if config.updates_multipliers and settings.sequential_validation:
        selection = round(SELECTION_SHARE * config.steps)
        steps += selection
        parts.append(f"up to {selection:,} for selection")
    elif config.penalty is None:
        selection_episodes = VALIDATIONS * settings.validation_episodes
        episodes += selection_episodes
        parts.append(f"up to {selection_episodes:,} episodes for selection")
    parts.append(f"about {certificate_episodes:,} episodes for the certificate")
    if settings.sequential:
        parts[-1] += " (far fewer if its verdict is clear)"

    if length is None:
        return f"Simulator steps to expect: {', '.join(parts)}."
    total = round(float(f"{steps + episodes * length:.2g}"))
    return f"Expect about {total:,} simulator steps in all, if an episode has {length:,}: {', '.join(parts)}."


def describe_division(config: Config, engine: Engine) -> str:
    """How the run's budget will be divided, as far as that is known at its start."""
    assert config.episode_length
    division = divide(config, config.episode_length, batch_of(config, engine))
    training = "training"
    episodes = f"{division.episodes:,} episodes"
    if config.controller:
        training = "cloning and training"
        episodes += ", and as many of your controller"
    shares = {
        "checks": division.checks,
        training: division.training,
        "selection": division.selection,
        "baselines": division.baselines,
    }
    parts = [f"{steps:,} for {name}" for name, steps in shares.items() if steps]
    sentences = [
        f"The budget is {config.budget:,} simulator steps. If an episode has {config.episode_length:,}: "
        f"{', '.join(parts)}, and {division.certificate:,} for the certificate ({episodes})."
    ]
    if config.updates_multipliers and not division.selection:
        sentences.append("Too few are left to compare checkpoints, so expect the last policy to be kept.")
    if not division.baselines:
        sentences.append("None are set aside for the baselines, doing nothing and acting at random.")
    if config.fill_budget:
        sentences.append("If episodes are shorter, training gets more.")
    return " ".join(sentences)


def with_steps_of_run(
    certificate: Certificate, run: RunFolder, steps: int, budget: StepBudget | None, tell: Callable[[str], None]
) -> Certificate:
    """Returns the certificate with its run's `simulator_steps`, and tells what they went to.

    :param steps: those of the certificate. A `budget` also knows those of any interrupted attempt.
    """
    stored = read_weights(run)[1].get("simulator_steps")
    if stored is None:
        return certificate
    before = sum(stored.values())
    if budget:
        steps = budget.spent - before
    message = (
        f"Simulator steps: {stored['training']:,} in training, {stored['other']:,} in checks and selection, and "
        f"{steps:,} for the certificate."
    )
    if stored.get("lost"):
        message += f" Another {stored['lost']:,} were lost to an interruption."
    if budget:
        message += f" That is {budget.spent:,} of the budget's {budget.limit:,}."
        if certificate.idle_return is None:
            message += " It did not pay for the baselines."
    tell(message)
    return replace(certificate, simulator_steps=before + steps)
