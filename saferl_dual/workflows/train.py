"""Train, keep the best feasible checkpoint, and certify it once. A training that was broken off can be resumed."""

import shlex
import warnings
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv

from saferl_dual.envs.engines import make_envs, names_module
from saferl_dual.envs.safety_gym.suite import horizon
from saferl_dual.envs.seeds import QUARTER
from saferl_dual.errors import InputError
from saferl_dual.evaluation.calibration import calibrate
from saferl_dual.evaluation.certificate import Certificate, certify
from saferl_dual.evaluation.selection import VALIDATIONS, KeepBestFeasible
from saferl_dual.recipes.config import Config
from saferl_dual.recipes.models import build_model
from saferl_dual.rl.devices import choose_device
from saferl_dual.rl.diagnosis import TrainingWarning
from saferl_dual.storage.checkpoint import Checkpointer, State, read_checkpoint
from saferl_dual.storage.files import to_json, write_atomically
from saferl_dual.storage.folder import CERTIFICATE, CERTIFICATE_FORMAT, CHECKPOINT, METRICS, WEIGHTS, RunFolder
from saferl_dual.storage.metrics import MetricsWriter
from saferl_dual.storage.weights import pack_weights, read_agent, read_config, require_named
from saferl_dual.workflows.check import refuse_fatal_faults
from saferl_dual.workflows.warm_start import WarmStart

_PROBE_DECISIONS = 20
# With the default settings, a step with learning takes about this many times as long as one without.
_LEARNING_SHARE = 1.5


class Callback:
    """Hears how a job is going. This one keeps it to itself."""

    def on_start(self, config: Config, seconds: float | None) -> None:
        """The input is good, and training begins. On MuJoCo, the whole run will take about `seconds`."""

    def on_note(self, message: str) -> None:
        """Where the training begins from, or how to go on with it."""

    def on_warning(self, message: str) -> None:
        """Something that the user should know, and what to try."""

    def on_rollout(self, row: Mapping[str, float]) -> None:
        """A row of the metrics."""

    def on_episodes(self, finished: int, total: int) -> None:
        """The certificate's progress."""


def train(config: Config, out: Path, callback: Callback | None = None, start: WarmStart | None = None) -> Certificate:
    callback = callback or Callback()
    with RunFolder.create(out, config.seed, config.to_toml(), is_warm=start is not None) as run:
        if config.engine != "native":
            refuse_fatal_faults(
                config.source, [str(each.cost) for each in config.all_requirements.values()], config.engine
            )
        with _telling_how_to_resume(run, config, callback):
            _learn(run, config, callback, start=start)
            return _certify(run, config, callback)


def resume(
    path: Path, env: str | None = None, device: str | None = None, callback: Callback | None = None
) -> Certificate:
    """Go on from the last checkpoint. A run that is finished already is not changed."""
    callback = callback or Callback()
    with RunFolder.reopen(path) as run:
        config = read_config(run)
        require_named(config, env)
        if env not in (None, config.task):
            raise InputError(f"This run was trained on {config.task!r}, not on {env!r}. For that, use --init-from.")
        config = replace(config, device=str(choose_device(device or config.device, native=config.engine == "native")))
        saved = None if run.has(WEIGHTS) else read_checkpoint(run)
        if run.manifest.get("warm_start") and not (saved or run.has(WEIGHTS)):
            raise InputError(f"{path} was stopped before it began. Remove it, and give --init-from again.")
        run.has_progress = True
        with _telling_how_to_resume(run, config, callback):
            if run.has(WEIGHTS):
                callback.on_note(f"The training in {path} is finished. Taking its certificate, on the same seeds.")
            else:
                _learn(run, config, callback, saved=saved)
            return _certify(run, config, callback)


@contextmanager
def _telling_how_to_resume(run: RunFolder, config: Config, callback: Callback) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if run.outlives(error):
            words = [
                "saferl-dual",
                "train",
                "--resume",
                str(run.path),
                *["--env", config.task] * names_module(config.task),
            ]
            callback.on_note(f"The run is kept. To go on: {shlex.join(words)}")
        raise


def _learn(
    run: RunFolder, config: Config, callback: Callback, start: WarmStart | None = None, saved: State | None = None
) -> None:
    settings, repeat = config.certificate, config.policy.action_repeat
    done = saved["numbers"]["num_timesteps"] if saved else 0
    if saved and config.engine == "native":
        # The order of a sum depends on it.
        torch.set_num_threads(saved["threads"])
    with (
        closing(make_envs(config.source, config.engine, config.ppo.n_envs, repeat, config.policy.has_clock)) as envs,
        closing(
            MetricsWriter(run.path / METRICS, config, callback.on_rollout, saved["metrics_bytes"] if saved else 0)
        ) as metrics,
        _diagnoses_to(callback),
    ):
        seconds = _estimate_seconds(config, envs, done * repeat) if config.engine == "mujoco" else None
        model = build_model(config, envs)
        model.set_logger(Logger(None, [metrics]))
        if start:
            callback.on_note(start.apply(model, config))
        if done:
            callback.on_note(f"Resuming after {done * repeat:,} steps.")
            model.num_timesteps = done
            # Where episodes cannot be restored, they begin on seeds that this run has not had.
            envs.seed((config.seed + done) % QUARTER)
        how: dict[str, Any] = {"engine": config.engine, "action_mode": settings.action_mode}
        # A baseline is its last iterate: choosing by the risk would be a second way to meet the bound.
        keep_best = (
            KeepBestFeasible(config.source, settings.validation_episodes, **how) if config.updates_multipliers else None
        )
        callback.on_start(config, seconds)
        callbacks: list[BaseCallback] = [*filter(None, [keep_best]), Checkpointer(run, keep_best, metrics, saved)]
        model.learn(-(-config.steps // repeat) - done, callbacks, reset_num_timesteps=False)
        metrics.secure()
    if config.augmented:
        callback.on_note("Finding λ on calibration episodes.")
        chosen = calibrate(model, config.source, None, settings.validation_episodes, config.seed, **how)
        model.policy.load_state_dict(chosen.policy.state_dict())
        model.doctor.current = dict(chosen.diagnoses)
    write_atomically(run.path / WEIGHTS, pack_weights(model))
    run.seal(METRICS, WEIGHTS)


def _certify(run: RunFolder, config: Config, callback: Callback) -> Certificate:
    """The policy as it was stored, so that the certificate is about the file that the user keeps."""
    (run.path / CHECKPOINT).unlink(missing_ok=True)
    settings = config.certificate
    certificate = certify(
        read_agent(run, config.device),
        config.source,
        episodes=settings.episodes,
        seed=config.seed,
        confidence=settings.confidence,
        action_mode=settings.action_mode,
        engine=settings.engine,
        on_progress=callback.on_episodes,
    )
    if not run.has(CERTIFICATE):
        run.write(CERTIFICATE, to_json({"format": CERTIFICATE_FORMAT, **certificate.to_dict()}))
    return certificate


@contextmanager
def _diagnoses_to(callback: Callback) -> Iterator[None]:
    with warnings.catch_warnings():
        usual = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
            if category is TrainingWarning:
                callback.on_warning(str(message))
            else:
                usual(message, category, *where, **more)

        warnings.showwarning = show
        warnings.simplefilter("always", TrainingWarning)
        yield


def _estimate_seconds(config: Config, envs: VecEnv, steps_done: int) -> float:
    """From the speed of a few random steps: training, validation and certificate, with episodes of full length."""
    envs.reset()
    actions = np.array([envs.action_space.sample() for _ in range(envs.num_envs)])
    began = perf_counter()
    for _ in range(_PROBE_DECISIONS):
        envs.step(actions)
    each = (perf_counter() - began) / (_PROBE_DECISIONS * envs.num_envs * config.policy.action_repeat)
    episodes = VALIDATIONS * (config.certificate.validation_episodes or 0) + (config.certificate.episodes or 0)
    return each * (_LEARNING_SHARE * (config.steps - steps_done) + episodes * horizon(config.task))
