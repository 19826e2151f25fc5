"""Train, keep the best feasible checkpoint, and certify it once."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from time import perf_counter

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv

from saferl_dual.envs.catalog import make_envs
from saferl_dual.envs.safety import horizon
from saferl_dual.envs.wrappers import read_cost
from saferl_dual.errors import InputError
from saferl_dual.rl.callbacks import VALIDATIONS, KeepBestFeasible
from saferl_dual.rl.certificate import Certificate, certify
from saferl_dual.rl.evaluation import MAX_EPISODE_LENGTH, endless_episode
from saferl_dual.runs.config import Config
from saferl_dual.runs.folder import CERTIFICATE, CONFIG, METRICS, WEIGHTS, RunFolder, to_json
from saferl_dual.runs.metrics import MetricsWriter
from saferl_dual.runs.models import build_model
from saferl_dual.runs.spaces import describe_space
from saferl_dual.runs.weights import pack_weights, read_agent

_CERTIFICATE_FORMAT = 1
_PROBE_DECISIONS = 20
# With the default settings, a step with learning takes about this many times as long as one without.
_LEARNING_SHARE = 1.5
_NEAR_CAP = 0.99


class Watcher:
    """Hears how a job is going. This one keeps it to itself."""

    def on_start(self, config: Config, seconds: float | None) -> None:
        """The input is good, and training begins. On MuJoCo, the whole run will take about `seconds`."""

    def on_warning(self, message: str) -> None:
        """Something that the user should know, and what to try."""

    def on_rollout(self, row: Mapping[str, float]) -> None:
        """A row of the metrics."""

    def on_episodes(self, finished: int, total: int) -> None:
        """The certificate's progress."""


def train(config: Config, out: Path, watcher: Watcher | None = None) -> Certificate:
    watcher = watcher or Watcher()
    settings, repeat = config.certificate, config.policy.action_repeat
    with RunFolder.create(out, config.seed) as run:
        run.write(CONFIG, config.to_toml().encode())
        if config.engine == "gymnasium":
            _try_one_episode(config.task)
        with (
            closing(
                make_envs(config.source, config.engine, config.ppo.n_envs, repeat, config.policy.has_clock)
            ) as envs,
            closing(MetricsWriter(out / METRICS, repeat, watcher.on_rollout)) as metrics,
        ):
            seconds = _estimate_seconds(config, envs) if config.engine == "mujoco" else None
            model = build_model(config, envs)
            model.set_logger(Logger(None, [metrics]))
            keep_best = KeepBestFeasible(
                config.source, settings.validation_episodes, engine=config.engine, action_mode=settings.action_mode
            )
            watcher.on_start(config, seconds)
            model.learn(-(-config.steps // repeat), keep_best)
        if model.dual.multipliers.max() >= _NEAR_CAP * model.max_multiplier:
            watcher.on_warning(
                f"λ is at its cap, {model.max_multiplier:.3g}, so it could no longer enforce δ. "
                "Train longer, raise dual.cap, or allow a larger δ."
            )
        run.seal(METRICS)
        run.write(WEIGHTS, pack_weights(model))

        # The policy as it was stored, so that the certificate is about the file that the user keeps.
        certificate = certify(
            read_agent(run, config.device),
            config.source,
            config.delta,
            settings.episodes,
            config.seed,
            confidence=settings.confidence,
            action_mode=settings.action_mode,
            engine=settings.engine,
            on_progress=watcher.on_episodes,
        )
        run.write(CERTIFICATE, to_json({"format": _CERTIFICATE_FORMAT, **certificate.to_dict()}))
    return certificate


def _estimate_seconds(config: Config, envs: VecEnv) -> float:
    """From the speed of a few random steps: training, validation and certificate, with episodes of full length."""
    envs.reset()
    actions, began = np.array([envs.action_space.sample() for _ in range(envs.num_envs)]), perf_counter()
    for _ in range(_PROBE_DECISIONS):
        envs.step(actions)
    each = (perf_counter() - began) / (_PROBE_DECISIONS * envs.num_envs * config.policy.action_repeat)
    episodes = VALIDATIONS * (config.certificate.validation_episodes or 0) + (config.certificate.episodes or 0)
    return each * (_LEARNING_SHARE * config.steps + episodes * horizon(config.task))


def _try_one_episode(task: str) -> None:
    """Refuse now what would fail after the training: a space that cannot be stored, no cost, or no horizon."""
    with closing(make_envs(task, "gymnasium", 1)) as env:
        describe_space(env.observation_space)
        describe_space(actions := env.action_space)
        if isinstance(actions, spaces.Dict) or (isinstance(actions, spaces.Box) and not actions.is_bounded()):
            raise InputError(f"{task} has the actions {actions}. They must be discrete, or a Box with finite limits.")
        env.seed(0)
        actions.seed(0)
        env.reset()
        for _ in range(MAX_EPISODE_LENGTH):
            _, _, done, infos = env.step(np.array([actions.sample()]))
            read_cost(infos[0])
            if done[0]:
                return
    raise endless_episode()
