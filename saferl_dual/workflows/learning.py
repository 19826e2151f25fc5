"""From a config to a run's weights: the training, and any fine-tuning on a more exact simulator."""

import math
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv

from saferl_dual.envs.adapters import hidden_groups, showing_groups
from saferl_dual.envs.adapters.groups import group_names
from saferl_dual.envs.engine import Engine
from saferl_dual.envs.seeds import Purpose, first_seed
from saferl_dual.envs.step_count import current_count
from saferl_dual.errors import InputError, RangeWarning
from saferl_dual.evaluation.calibration import calibrate
from saferl_dual.evaluation.ceiling import StopAtCeiling
from saferl_dual.evaluation.policies import Policy
from saferl_dual.evaluation.prospects import TrainingValues
from saferl_dual.evaluation.selection import KeepBestFeasible
from saferl_dual.files.disk import write_atomically
from saferl_dual.rl.callbacks import StopAtPlateau
from saferl_dual.rl.diagnosis import RISING
from saferl_dual.rl.learner import Learner
from saferl_dual.runs.checkpoint import Checkpointer, State
from saferl_dual.runs.config import Config, FineTuning
from saferl_dual.runs.folder import METRICS, WEIGHTS, RunFolder
from saferl_dual.runs.ledger import Ledger
from saferl_dual.runs.loading import certificate_plan, engine_of
from saferl_dual.runs.metrics import LogFailures, MetricsWriter
from saferl_dual.runs.models import build_model, build_policy, training_envs
from saferl_dual.runs.weights import load_policy, pack_weights
from saferl_dual.workflows.budget import FitTraining
from saferl_dual.workflows.callback import Callback
from saferl_dual.workflows.cloning import start_from
from saferl_dual.workflows.fine_tuning import MOST_LENGTH, ExtendUntilSafe
from saferl_dual.workflows.monitoring import Monitoring
from saferl_dual.workflows.step_totals import AnnounceSteps, describe_division
from saferl_dual.workflows.warm_start import WarmStart


def learn(
    run: RunFolder,
    config: Config,
    engine: Engine,
    callback: Callback,
    monitoring: Monitoring,
    ledger: Ledger | None,
    start: WarmStart | None = None,
    saved: State | None = None,
    controller: Policy | None = None,
) -> None:
    """Trains, and writes the run's metrics and weights. A new run may have a warm `start`, a resumed one is `saved`."""
    kept_bytes = saved["metrics_bytes"] if saved else 0
    fine_tuning = config.fine_tuning()
    kept_steps = None
    with closing(MetricsWriter(run.path / METRICS, config, callback.on_rollout, kept_bytes)) as metrics:
        training = _Training(run, callback, monitoring, metrics, ledger)
        if fine_tuning and saved and saved["steps_before"]:
            callback.on_start(config, None)
            metrics.steps_before = saved["steps_before"]
            model = training.fine_tune(fine_tuning, training.fitting(config, engine), saved=saved)
        else:
            model, kept_steps = training.train(config, engine, start, saved, controller)
            if fine_tuning:
                metrics.steps_before = model.num_timesteps * model.action_repeat
                model = training.fine_tune(fine_tuning, training.fitting(config, engine), trained=model)
                kept_steps = None
        metrics.sync()
    training_steps = metrics.steps_before + model.num_timesteps * model.action_repeat
    steps = {"training": training_steps, "other": current_count().steps}
    if ledger:
        # An interruption undoes the steps since the last checkpoint.
        steps["lost"] = max(ledger.spent - sum(steps.values()), 0)
        steps["other"] = ledger.spent - training_steps - steps["lost"]
    write_atomically(run.path / WEIGHTS, pack_weights(model, kept_steps, steps))
    run.seal(METRICS, WEIGHTS)


@dataclass(frozen=True)
class _Training:
    """The two stages of a run, which share its folder, its callbacks and its metrics."""

    run: RunFolder
    callback: Callback
    monitoring: Monitoring
    metrics: MetricsWriter
    ledger: Ledger | None

    def fitting(self, config: Config, engine: Engine) -> FitTraining | None:
        """Returns the callback that keeps the next stage within the run's budget, if there is one."""
        if self.ledger is None:
            return None
        return FitTraining(config, engine, self.ledger, self.callback, self.metrics.steps_before)

    def train(
        self,
        config: Config,
        whole_engine: Engine,
        start: WarmStart | None,
        saved: State | None,
        controller: Policy | None,
    ) -> tuple[Learner, int | None]:
        """Returns the model, and after how many steps its checkpoint was taken, if one was selected."""
        engine = whole_engine.for_view(config.view())
        fitting = self.fitting(config, whole_engine)
        if config.budget and not saved:
            self.callback.on_note(describe_division(config, whole_engine))
        with self._learner(config, engine, saved, start) as (model, seconds):
            if start:
                self.callback.on_note(start.apply(model, config))
            selection = self._selection(config, engine, fitting)
            if controller and not saved:
                controller_values = self._clone(controller, model, config, whole_engine)
                if selection:
                    selection.start_values = controller_values
            self.callback.on_start(config, seconds)

            callbacks: list[BaseCallback] = [LogFailures()]
            if not (engine.traits.is_fast or config.budget):
                callbacks.append(AnnounceSteps(config, engine.survey.time_limit, self.callback.on_note))
            if config.stop_early:
                callbacks += self._early_stopping(config, engine, selection)
            if selection:
                callbacks.append(selection)
            callbacks.append(Checkpointer(self.run, selection, self.metrics, saved))
            if fitting:
                fitting.selection = selection
                callbacks.append(fitting)
            _learn_remaining_steps(model, config.budget or config.steps, [*callbacks, *self.monitoring.callbacks])

            if config.stop_early:
                self.callback.on_note(_why_it_stopped(config, model))
            if config.augmented:
                self._calibrate(model, config, engine)
        if selection and selection.best:
            return model, selection.best.timesteps * model.action_repeat
        return model, None

    def fine_tune(
        self,
        fine_tuning: FineTuning,
        fitting: FitTraining | None,
        trained: Learner | None = None,
        saved: State | None = None,
    ) -> Learner:
        """Goes on from the `trained` model, or from a `saved` fine-tuning.

        No checkpoint is selected, since that would take longer than the fine-tuning itself.
        """
        self.callback.on_note(f"Fine-tuning for {fine_tuning.summary}.")
        config = fine_tuning.config
        engine = engine_of(config)
        with self._learner(config, engine, saved) as (model, _):
            if trained:
                model.warm_start(trained.reward_scale, trained.controller.longest_episode, multipliers={})
                model.networks.load_state_dict(trained.networks.state_dict())
                model.diagnostics = trained.diagnostics
                model.controller.failures = trained.controller.failures
            callbacks: list[BaseCallback] = [LogFailures(), Checkpointer(self.run, None, self.metrics, saved)]
            most_steps = config.budget or config.steps
            if fitting:
                callbacks.append(fitting)
            elif config.updates_multipliers:
                callbacks.insert(0, ExtendUntilSafe(config, engine, self.callback, self.metrics.steps_before))
                most_steps *= MOST_LENGTH
            _learn_remaining_steps(model, most_steps, [*callbacks, *self.monitoring.callbacks])
        return model

    @contextmanager
    def _learner(
        self, config: Config, engine: Engine, saved: State | None, start: WarmStart | None = None
    ) -> Iterator[tuple[Learner, float | None]]:
        """Yields a new learner in open environments, and any forecast of the seconds that the whole run will take."""
        repeat = config.policy.action_repeat
        num_envs = training_envs(config)
        stage_timesteps = saved["learner"]["num_timesteps"] if saved else 0
        run_timesteps = stage_timesteps + self.metrics.steps_before // repeat
        seed = _training_seed(config.seed, run_timesteps)
        # A fine-tuning counts its steps from 0 again.
        subfolder = "fine_tuning" if self.metrics.steps_before else ""
        with (
            engine.for_training().open(num_envs, seed, repeat) as envs,
            self.monitoring.log_outputs(subfolder) as outputs,
        ):
            seconds = None
            # A forecast would take steps.
            if not (self.metrics.steps_before or config.budget):
                seconds = config.forecast_seconds(engine, envs, stage_timesteps * repeat)
            # `train` has warned of a missing range already.
            with warnings.catch_warnings(action="ignore", category=RangeWarning):
                model = build_model(config, _with_stored_groups(envs, config, saved, start))
            if model.action_repeat != repeat or model.n_envs != num_envs:
                raise InputError(
                    f"{config.task} decides for itself: it has {model.n_envs} environments, and holds each action for "
                    f"{model.action_repeat} steps. Leave {config.algorithm}.n_envs and policy.action_repeat out."
                )
            if saved and saved["learner"]["episodes"] is not None:
                # The episodes go on exactly, and the order of a floating-point sum depends on the number of threads.
                model.threads = saved["threads"]
            model.set_logger(Logger(None, [self.metrics, *outputs]))
            envs.seed(seed)
            if saved and run_timesteps:
                self.callback.on_note(f"Resuming after {run_timesteps * repeat:,} steps.")
                model.num_timesteps = stage_timesteps
            yield model, seconds

    def _clone(self, controller: Policy, model: Learner, config: Config, whole_engine: Engine) -> TrainingValues:
        """The engine shows the whole observation, since the controller may read parts that the policy does not."""
        self.callback.on_note("Running your controller, to clone it.")
        cloned = start_from(controller, model, config, whole_engine)
        self.callback.on_note(cloned.note)
        # Cloning may have used the very environments of training, and so the seed that they were given.
        assert model.env
        model.env.seed(_training_seed(config.seed, 0))
        return cloned.controller_values

    def _selection(self, config: Config, engine: Engine, fitting: FitTraining | None) -> KeepBestFeasible | None:
        if not config.updates_multipliers:
            # A baseline is its last iterate: choosing by the risk would be a second way to meet the bound.
            return None
        settings = config.certificate
        return KeepBestFeasible(
            engine,
            settings.validation_episodes,
            action_mode=settings.action_mode,
            sequential=bool(settings.sequential_validation),
            keep_start=bool(config.controller),
            _plan=certificate_plan(config, engine),
            _on_progress=self.callback.on_validation,
            _needed_later=fitting.needed_after_selection if fitting else None,
        )

    def _early_stopping(self, config: Config, engine: Engine, selection: KeepBestFeasible | None) -> list[BaseCallback]:
        repeat = config.policy.action_repeat

        def on_stop(now: int, end: int) -> None:
            if selection:
                selection.schedule(0, end)
            self.callback.on_plateau(now * repeat, end * repeat)

        return [
            StopAtPlateau(config.updates_multipliers, on_stop),
            StopAtCeiling(engine, config.certificate.action_mode, config.updates_multipliers, on_stop),
        ]

    def _calibrate(self, model: Learner, config: Config, engine: Engine) -> None:
        """Leaves an augmented policy at the least λ that meets its target."""
        self.callback.on_note("Finding λ on calibration episodes.")
        calibrated = calibrate(
            model,
            engine,
            episodes=config.certificate.validation_episodes,
            seed=config.seed,
            action_mode=config.certificate.action_mode,
            _on_progress=self.callback.on_validation,
        )
        model.policy.load_state_dict(calibrated.policy.state_dict())
        model.diagnostics.current = dict(calibrated.diagnoses)


def _training_seed(seed: int, timesteps_done: int) -> int:
    """Where episodes cannot be restored, a resumed run begins on seeds that it has not had. So does a fine-tuning."""
    if timesteps_done:
        return first_seed(seed, Purpose.TRAINING, timesteps_done)
    return first_seed(seed, Purpose.TRAINING)


def _with_stored_groups(envs: VecEnv, config: Config, saved: State | None, start: WarmStart | None) -> VecEnv:
    """Stored weights that were trained on a simulator's privileged observation groups still need them."""
    hidden = hidden_groups(envs)
    if hidden and start:
        return showing_groups(envs, group_names(load_policy(start.path, "cpu").observation_space))
    if hidden and saved:
        # A checkpoint names no groups, but the shapes of its weights tell.
        weights = build_policy(config, envs.observation_space, envs.action_space).state_dict()
        saved_shapes = {name: tensor.shape for name, tensor in saved["learner"]["networks"].items()}
        if any(saved_shapes.get(f"policy.{name}") != tensor.shape for name, tensor in weights.items()):
            return showing_groups(envs, hidden)
    return envs


def _learn_remaining_steps(model: Learner, most_steps: int, callbacks: list[BaseCallback]) -> None:
    """A callback can only bring the end forward, so `most_steps` is as far as any may plan."""
    timesteps = math.ceil(most_steps / model.action_repeat)
    model.learn(timesteps - model.num_timesteps, callbacks, reset_num_timesteps=False)


def _why_it_stopped(config: Config, model: Learner) -> str:
    steps = model.num_timesteps * model.action_repeat
    if model.num_timesteps < model.planned_timesteps:
        return f"Your callback stopped the training after {steps:,} steps."
    if model.planned_timesteps * model.action_repeat < config.steps:
        if RISING in model.diagnostics.current:
            return f"Training stopped after {steps:,} steps, at a plateau that did not last. For more, give --steps."
        return f"Training stopped after {steps:,} steps, because the return had stopped rising."
    return f"Training stopped at its limit of {config.steps:,} steps, before it had settled. For more, give --steps."
