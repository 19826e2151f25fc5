"""Train, keep the best feasible checkpoint, and certify it once. A training that was broken off can be resumed."""

import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv

from saferl_dual.envs.engines import Engine, GymnasiumEngine
from saferl_dual.envs.factories import name_of, names_module
from saferl_dual.envs.safety_gym.suite import horizon
from saferl_dual.envs.seeds import Purpose, first_seed
from saferl_dual.errors import InputError, check_choice
from saferl_dual.evaluation.agent import Agent
from saferl_dual.evaluation.calibration import calibrate
from saferl_dual.evaluation.certificate import Certificate
from saferl_dual.evaluation.selection import VALIDATIONS, KeepBestFeasible
from saferl_dual.recipes.config import Config
from saferl_dual.recipes.loading import complete_config, engine_of, read_settings, with_flags
from saferl_dual.recipes.models import build_model
from saferl_dual.rl.callbacks import StopAtPlateau
from saferl_dual.rl.ppo.algorithm import LagrangianPPO
from saferl_dual.rl.requirements import Requirement
from saferl_dual.storage.checkpoint import Checkpointer, State, read_checkpoint
from saferl_dual.storage.files import to_json, unused_folder, write_atomically
from saferl_dual.storage.folder import CERTIFICATE, CERTIFICATE_FORMAT, CHECKPOINT, METRICS, WEIGHTS, RunFolder
from saferl_dual.storage.metrics import MetricsWriter
from saferl_dual.storage.weights import load_policy, pack_weights, read_agent, read_config, require_named, run_inputs
from saferl_dual.workflows.certify import certify
from saferl_dual.workflows.check import refuse_fatal_faults
from saferl_dual.workflows.warm_start import WarmStart

_PROBE_DECISIONS = 20
# With the default settings, a step with learning takes about this many times as long as one without.
_LEARNING_SHARE = 1.5
# Of its most episodes, what a sequential test takes at the usual target, and a sequential validation.
_SEQUENTIAL_SHARE, _VALIDATION_SHARE = 0.3, 0.02


class Callback:
    """Hears how a job is going. This one keeps it to itself."""

    def on_start(self, config: Config, seconds: float | None) -> None:
        """The input is good, and training begins. On MuJoCo, the whole run will take about `seconds`."""

    def on_note(self, message: str) -> None:
        """Where the training begins from, or how to go on with it."""

    def on_rollout(self, row: Mapping[str, float]) -> None:
        """A row of the metrics."""

    def on_plateau(self, steps: int, end: int) -> None:
        """The return has settled after these steps, and training will end sooner than its limit."""

    def on_validation(self, finished: int, total: int) -> None:
        """The progress of one validation."""

    def on_episodes(self, finished: int, total: int) -> None:
        """The certificate's progress."""


@dataclass(frozen=True)
class Run:
    """A finished run. It stands for its folder wherever a path is taken."""

    path: Path
    certificate: Certificate

    @cached_property
    def policy(self) -> Agent:
        return load_policy(self.path)

    def __fspath__(self) -> str:
        return str(self.path)


def train(
    task: Any = None,
    *,
    out: str | PathLike[str] | None = None,
    resume: str | PathLike[str] | None = None,
    init_from: str | PathLike[str] | None = None,
    multipliers: str = "keep",
    transfer: bool = False,
    _callback: Callback | None = None,
    **settings: Any,
) -> Run:
    """Do what `saferl-dual train` does: train with the task's recipe, keep the best checkpoint, and certify it once.

    :param task: whatever `LagrangianPPO` accepts as its `env`; a config, as a TOML file's path or a dict; or a ROS map.
    :param out: a new or empty folder; by default one under runs/.
    :param resume: a run that was broken off. If it was not trained on an id, give its `task` again.
    :param init_from: a finished run, whose networks this one starts from. With `transfer` its task may be another.
    :param multipliers: with `init_from`, whether to "keep" its λ or to "reset" them.
    :param settings: config keys, such as delta=0.05, seed=1 or ppo={"n_envs": 64}.
    """
    callback = _callback or Callback()
    source = None if isinstance(task, str | PathLike | Mapping) else task
    if resume is not None:
        if out or init_from or settings.keys() - {"device"}:
            raise InputError(
                "A resumed run keeps its own settings and folder. Give only resume, and the task or device."
            )
        return _resume(Path(resume), task and name_of(task), source, settings.get("device"), callback)
    if task is None:
        raise InputError("Give a task to train on, or a run to resume.")
    check_choice("multipliers", multipliers, ("keep", "reset"))
    start = WarmStart(Path(init_from), multipliers == "keep", transfer) if init_from else None
    if source is None:
        given = task if isinstance(task, Mapping) else read_settings(task)
    else:
        given = {"task": name_of(source), "engine": GymnasiumEngine.name}
    config = complete_config(_as_tables(with_flags(given, **settings)), start.inherited() if start else None, source)
    engine = engine_of(config, source)
    for note in engine.notes():
        callback.on_note(note)
    path = Path(out) if out else unused_folder(re.sub(r"[^\w-]+", "-", config.task).strip("-"))
    with RunFolder.create(path, config.seed, run_inputs(config, engine), is_warm=start is not None) as run:
        if not engine.is_fast:
            refuse_fatal_faults(engine, [each.cost for each in config.all_requirements.values()])
        with _telling_how_to_resume(run, config, callback):
            _learn(run, config, engine, callback, start=start)
            return _certify(run, config, engine, callback)


def _as_tables(settings: dict[str, Any]) -> dict[str, Any]:
    """With requirements that are objects written as in a config."""
    if not isinstance(named := settings.get("requirements"), Mapping):
        return settings
    tables = dict(named)
    for name, each in named.items():
        if isinstance(each, Requirement):
            if callable(each.cost):
                raise InputError(
                    f"The cost of {name} is a function, and a run folder holds no code. Put the cost in the "
                    "environment's info, or use LagrangianPPO."
                )
            tables[name] = {key: value for key, value in asdict(each).items() if value is not None} | {
                "kind": each.kind
            }
    return settings | {"requirements": tables}


def _resume(path: Path, named: str | None, source: Any, device: str | None, callback: Callback) -> Run:
    """Go on from the last checkpoint. A run that is finished already is not changed."""
    with RunFolder.reopen(path) as run:
        config = read_config(run)
        require_named(config, named)
        if named not in (None, config.task):
            raise InputError(f"This run was trained on {config.task!r}, not on {named!r}. For that, use --init-from.")
        engine = engine_of(config, source)
        config = replace(config, device=str(engine.choose_device(device or config.device)))
        saved = None if run.has(WEIGHTS) else read_checkpoint(run)
        if run.manifest.get("warm_start") and not (saved or run.has(WEIGHTS)):
            raise InputError(f"{path} was stopped before it began. Remove it, and give --init-from again.")
        run.has_progress = True
        with _telling_how_to_resume(run, config, callback):
            if run.has(WEIGHTS):
                callback.on_note(f"The training in {path} is finished. Taking its certificate, on the same seeds.")
            else:
                _learn(run, config, engine, callback, saved=saved)
            return _certify(run, config, engine, callback)


@contextmanager
def _telling_how_to_resume(run: RunFolder, config: Config, callback: Callback) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if run.outlives(error):
            words = ["saferl-dual", "train", "--resume", str(run.path)] + ["--env", config.task] * names_module(
                config.task
            )
            callback.on_note(f"The run is kept. To go on: {shlex.join(words)}")
        raise


def _learn(
    run: RunFolder,
    config: Config,
    engine: Engine,
    callback: Callback,
    start: WarmStart | None = None,
    saved: State | None = None,
) -> None:
    settings, repeat, engine = config.certificate, config.policy.action_repeat, engine.reading(config.beams)
    done = saved["numbers"]["num_timesteps"] if saved else 0
    # Where episodes cannot be restored, a resumed run begins on seeds that it has not had.
    seed = first_seed(config.seed, Purpose.TRAINING, *[done] * bool(done))
    with (
        engine.in_training.open(config.ppo.n_envs, seed, repeat, config.policy.has_clock) as envs,
        closing(
            MetricsWriter(run.path / METRICS, config, callback.on_rollout, saved["metrics_bytes"] if saved else 0)
        ) as metrics,
    ):
        seconds = _estimate_seconds(config, envs, done * repeat) if engine.is_built_in and not engine.is_fast else None
        model = build_model(config, envs)
        if (model.action_repeat, model.n_envs) != (repeat, config.ppo.n_envs):
            raise InputError(
                f"{config.task} decides for itself: it has {model.n_envs} copies, and holds each action for "
                f"{model.action_repeat} steps. Leave ppo.n_envs and policy.action_repeat out."
            )
        if saved and "simulator" in saved:
            # The order of a sum depends on it.
            model._threads = saved["threads"]
        model.set_logger(Logger(None, [metrics]))
        envs.seed(seed)
        if start:
            callback.on_note(start.apply(model, config))
        if done:
            callback.on_note(f"Resuming after {done * repeat:,} steps.")
            model.num_timesteps = done
        keep_best = KeepBestFeasible(
            engine,
            settings.validation_episodes,
            action_mode=settings.action_mode,
            sequential=bool(settings.sequential_validation),
            _on_progress=callback.on_validation,
        )
        # A baseline is its last iterate: choosing by the risk would be a second way to meet the bound.
        selection = keep_best if config.updates_multipliers else None
        callback.on_start(config, seconds)

        def on_stop(now: int, end: int) -> None:
            keep_best._plan(0, end)
            callback.on_plateau(now * repeat, end * repeat)

        stopper = StopAtPlateau(config.updates_multipliers, on_stop) if config.stop_early else None
        callbacks: list[BaseCallback] = [
            *filter(None, [stopper, selection]),
            Checkpointer(run, selection, metrics, saved),
        ]
        model.learn(-(-config.steps // repeat) - done, callbacks, reset_num_timesteps=False)
        metrics.secure()
        if config.stop_early:
            callback.on_note(_why_it_stopped(config, model))
        if config.augmented:
            callback.on_note("Finding λ on calibration episodes.")
            chosen = calibrate(
                model,
                engine,
                None,
                settings.validation_episodes,
                config.seed,
                action_mode=settings.action_mode,
                _on_progress=callback.on_validation,
            )
            model.policy.load_state_dict(chosen.policy.state_dict())
            model.diagnostics.current = dict(chosen.diagnoses)
    write_atomically(run.path / WEIGHTS, pack_weights(model, keep_best.best and keep_best.best.timesteps * repeat))
    run.seal(METRICS, WEIGHTS)


def _why_it_stopped(config: Config, model: LagrangianPPO) -> str:
    steps = model.num_timesteps * model.action_repeat
    if model._total_timesteps * model.action_repeat < config.steps:
        return f"Training stopped after {steps:,} steps, because the return had stopped rising."
    return f"Training stopped at its limit of {config.steps:,} steps, before it had settled. For more, give --steps."


def _certify(run: RunFolder, config: Config, engine: Engine, callback: Callback) -> Run:
    """The policy as it was stored, so that the certificate is about the file that the user keeps."""
    (run.path / CHECKPOINT).unlink(missing_ok=True)
    settings = config.certificate
    certificate = certify(
        read_agent(run, config.device),
        engine.on(settings.engine),
        episodes=settings.episodes,
        seed=config.seed,
        confidence=settings.confidence,
        sequential=bool(settings.sequential),
        min_return=config.min_return,
        action_mode=settings.action_mode,
        on_progress=callback.on_episodes,
    )
    if not run.has(CERTIFICATE):
        run.write(CERTIFICATE, to_json({"format": CERTIFICATE_FORMAT, **certificate.to_dict()}))
    return Run(run.path, certificate)


def _estimate_seconds(config: Config, envs: VecEnv, steps_done: int) -> float:
    """From the speed of a few random steps: training, validation and certificate, with episodes of full length."""
    envs.reset()
    actions = np.array([envs.action_space.sample() for _ in range(envs.num_envs)])
    began = perf_counter()
    for _ in range(_PROBE_DECISIONS):
        envs.step(actions)
    each = (perf_counter() - began) / (_PROBE_DECISIONS * envs.num_envs * config.policy.action_repeat)
    settings = config.certificate
    episodes = (
        VALIDATIONS * (settings.validation_episodes or 0) * (_VALIDATION_SHARE if settings.sequential_validation else 1)
    )
    episodes += (settings.episodes or 0) * (_SEQUENTIAL_SHARE if settings.sequential else 1)
    return each * (_LEARNING_SHARE * (config.steps - steps_done) + episodes * horizon(config.task))
