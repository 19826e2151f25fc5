"""From a config to a run's weights: the training, and any finish on MuJoCo."""

import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv

from saferl_dual.envs.adapters import hidden_groups, showing_groups
from saferl_dual.envs.adapters.groups import group_names
from saferl_dual.envs.engine import Engine
from saferl_dual.envs.seeds import Purpose, first_seed
from saferl_dual.errors import InputError, RangeWarning
from saferl_dual.evaluation.calibration import calibrate
from saferl_dual.evaluation.selection import KeepBestFeasible
from saferl_dual.files.disk import write_atomically
from saferl_dual.rl.callbacks import StopAtPlateau
from saferl_dual.rl.ppo.algorithm import LagrangianPPO
from saferl_dual.runs.checkpoint import Checkpointer, State
from saferl_dual.runs.config import Config
from saferl_dual.runs.folder import METRICS, WEIGHTS, RunFolder
from saferl_dual.runs.loading import engine_of
from saferl_dual.runs.metrics import MetricsWriter
from saferl_dual.runs.models import build_model, build_policy
from saferl_dual.runs.weights import load_policy, pack_weights
from saferl_dual.workflows.callback import Callback
from saferl_dual.workflows.warm_start import WarmStart


def learn(
    run: RunFolder,
    config: Config,
    engine: Engine,
    callback: Callback,
    start: WarmStart | None = None,
    saved: State | None = None,
) -> None:
    """A new run may have a warm `start`, and a resumed one has a `saved` state."""
    writer = MetricsWriter(run.path / METRICS, config, callback.on_rollout, saved["metrics_bytes"] if saved else 0)
    with closing(writer) as metrics:
        if saved and saved.get("steps_before"):
            callback.on_start(config, None)
            metrics.steps_before = saved["steps_before"]
            model, kept = _finish(run, config, callback, metrics, saved=saved), None
        else:
            model, kept = _train(run, config, engine.for_view(config.view()), callback, metrics, start, saved)
            if config.fine_tuning():
                metrics.steps_before = model.num_timesteps * model.action_repeat
                model, kept = _finish(run, config, callback, metrics, trained=model), None
        metrics.secure()
    write_atomically(run.path / WEIGHTS, pack_weights(model, kept))
    run.seal(METRICS, WEIGHTS)


@contextmanager
def _model_on(
    engine: Engine,
    config: Config,
    callback: Callback,
    metrics: MetricsWriter,
    saved: State | None,
    start: WarmStart | None = None,
) -> Iterator[tuple[LagrangianPPO, float | None]]:
    """With any forecast of the seconds that the whole run will take."""
    repeat, done = config.policy.action_repeat, saved["numbers"]["num_timesteps"] if saved else 0
    # Where episodes cannot be restored, a resumed run begins on seeds that it has not had. So does a finish.
    so_far = done + metrics.steps_before // repeat
    seed = first_seed(config.seed, Purpose.TRAINING, *[so_far] * bool(so_far))
    with engine.for_training().open(config.ppo.n_envs, seed, repeat) as envs:
        seconds = None if metrics.steps_before else config.forecast_seconds(engine, envs, done * repeat)
        # `train` has warned of a missing range already.
        with warnings.catch_warnings(action="ignore", category=RangeWarning):
            model = build_model(config, _with_stored_groups(envs, config, saved, start))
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
        if saved and so_far:
            callback.on_note(f"Resuming after {so_far * repeat:,} steps.")
            model.num_timesteps = done
        yield model, seconds


def _with_stored_groups(envs: VecEnv, config: Config, saved: State | None, start: WarmStart | None) -> VecEnv:
    """Stored weights that were trained on a simulator's privileged observation groups still need them."""
    hidden = hidden_groups(envs)
    if hidden and start:
        return showing_groups(envs, group_names(load_policy(start.path, "cpu").observation_space))
    if hidden and saved:
        # A checkpoint names no groups, but the shapes of its weights tell.
        weights = build_policy(config, envs.observation_space, envs.action_space).state_dict()
        shapes = {name: each.shape for name, each in saved["networks"].items()}
        if any(shapes.get(f"policy.{name}") != each.shape for name, each in weights.items()):
            return showing_groups(envs, hidden)
    return envs


def _run(model: LagrangianPPO, config: Config, *callbacks: BaseCallback | None) -> None:
    decisions = -(-config.steps // model.action_repeat) - model.num_timesteps
    model.learn(decisions, [*filter(None, callbacks)], reset_num_timesteps=False)


def _train(
    run: RunFolder,
    config: Config,
    engine: Engine,
    callback: Callback,
    metrics: MetricsWriter,
    start: WarmStart | None,
    saved: State | None,
) -> tuple[LagrangianPPO, int | None]:
    """The model, and after how many steps its checkpoint was taken, if one was selected."""
    settings, repeat = config.certificate, config.policy.action_repeat
    with _model_on(engine, config, callback, metrics, saved, start) as (model, seconds):
        if start:
            callback.on_note(start.apply(model, config))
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
        _run(model, config, stopper, selection, Checkpointer(run, selection, metrics, saved))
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
    return model, keep_best.best and keep_best.best.timesteps * repeat


def _finish(
    run: RunFolder,
    config: Config,
    callback: Callback,
    metrics: MetricsWriter,
    trained: LagrangianPPO | None = None,
    saved: State | None = None,
) -> LagrangianPPO:
    """Goes on from the `trained` model, or from a `saved` finish. Selecting would take longer than it does itself."""
    fine_tuning = config.fine_tuning()
    assert fine_tuning
    callback.on_note(f"Fine-tuning for {fine_tuning.summary}.")
    config = fine_tuning.config
    with _model_on(engine_of(config), config, callback, metrics, saved) as (model, _):
        if trained:
            model.networks.load_state_dict(trained.networks.state_dict())
            model.reward_scale, model.diagnostics = trained.reward_scale, trained.diagnostics
            model.controller.longest_episode, model.controller.curve.held = trained.controller.longest_episode, []
        _run(model, config, Checkpointer(run, None, metrics, saved))
    return model


def _why_it_stopped(config: Config, model: LagrangianPPO) -> str:
    steps = model.num_timesteps * model.action_repeat
    if model._total_timesteps * model.action_repeat < config.steps:
        return f"Training stopped after {steps:,} steps, because the return had stopped rising."
    return f"Training stopped at its limit of {config.steps:,} steps, before it had settled. For more, give --steps."
