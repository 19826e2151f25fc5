"""The simulator steps of a whole run: an estimate at its start, and the count at its end."""

import math
from collections.abc import Callable
from dataclasses import replace

from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from saferl_dual.envs.pool import EnvPool
from saferl_dual.envs.wrappers import time_limit
from saferl_dual.evaluation.certificate import Certificate
from saferl_dual.evaluation.counts import SELECTION_SHARE
from saferl_dual.evaluation.selection import VALIDATIONS
from saferl_dual.rl.callbacks import RolloutCallback
from saferl_dual.runs.config import Config
from saferl_dual.runs.folder import RunFolder
from saferl_dual.runs.weights import read_weights

# The share of its most episodes that a sequential test takes at the default target.
_SEQUENTIAL_SHARE = 0.3


class AnnounceSteps(RolloutCallback):
    """Tells how many steps the run will take. With no time limit to go by, it tells again once episodes have ended."""

    def __init__(self, config: Config, tell: Callable[[str], None]) -> None:
        super().__init__()
        self._config = config
        self._tell = tell
        self._knows_length = False

    def _on_training_start(self) -> None:
        length = _time_limit(self.model.training_env.vec_env)
        self._knows_length = length is not None
        self._tell(describe_forecast(self._config, length))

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


def with_steps_of_run(
    certificate: Certificate, run: RunFolder, certificate_steps: int, tell: Callable[[str], None]
) -> Certificate:
    """Returns the certificate with its run's `simulator_steps`, and tells what they went to."""
    stored = read_weights(run)[1].get("simulator_steps")
    if stored is None:
        return certificate
    tell(
        f"Simulator steps: {stored['training']:,} in training, {stored['other']:,} in checks and selection, and "
        f"{certificate_steps:,} for the certificate."
    )
    return replace(certificate, simulator_steps=stored["training"] + stored["other"] + certificate_steps)


def _time_limit(envs: VecEnv) -> int | None:
    base = envs.unwrapped
    if isinstance(base, EnvPool):
        return base.apply(time_limit, 0)[0]
    if isinstance(base, DummyVecEnv):
        return time_limit(base.envs[0])
    return None
