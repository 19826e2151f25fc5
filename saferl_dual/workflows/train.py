"""Trains, keeps the best feasible checkpoint, and certifies it once. An interrupted training can be resumed."""

import re
import shlex
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from stable_baselines3.common.type_aliases import MaybeCallback

from saferl_dual.envs.engine import Engine
from saferl_dual.envs.factories import name_of, names_module
from saferl_dual.envs.own_environment import GymnasiumEngine
from saferl_dual.envs.pool import reusing_workers
from saferl_dual.envs.registry import same_task_on
from saferl_dual.envs.seeds import Purpose
from saferl_dual.envs.step_count import counting_steps, spending
from saferl_dual.envs.wrapped_task import unwrapped_task
from saferl_dual.errors import InputError, TrainingWarning, check_choice
from saferl_dual.evaluation.certificate import Certificate
from saferl_dual.evaluation.decidability import refuse_what_cannot_fail, warn_of_what_cannot_be_met
from saferl_dual.evaluation.episodes import Source, run_episodes
from saferl_dual.evaluation.policies import Policy
from saferl_dual.evaluation.trained_policy import TrainedPolicy
from saferl_dual.evaluation.usefulness import RandomPolicy
from saferl_dual.files.disk import to_json, unused_folder
from saferl_dual.hardware import stored_device_or_auto
from saferl_dual.rl.requirements import Requirement
from saferl_dual.runs.checkpoint import read_checkpoint
from saferl_dual.runs.config import Config
from saferl_dual.runs.env_kwargs import check_are_stored
from saferl_dual.runs.folder import CERTIFICATE, CERTIFICATE_FORMAT, CHECKPOINT, WEIGHTS, RunFolder
from saferl_dual.runs.learner_choice import describe_learner
from saferl_dual.runs.ledger import Ledger
from saferl_dual.runs.loading import complete_config, engine_of
from saferl_dual.runs.settings import read_settings, with_keywords
from saferl_dual.runs.specification import specification_of_config
from saferl_dual.runs.weights import load_policy, read_certificate, read_config, read_policy, run_inputs
from saferl_dual.viz.conditions import describe_changes
from saferl_dual.workflows.budget import PaidEpisodes, measure_episode, sized
from saferl_dual.workflows.callback import Callback
from saferl_dual.workflows.check import refuse_fatal_faults
from saferl_dual.workflows.learning import learn
from saferl_dual.workflows.monitoring import Monitoring
from saferl_dual.workflows.own_controller import OwnController, check_is_given
from saferl_dual.workflows.specification.changes import Changes
from saferl_dual.workflows.specification.conditions import check_is_named
from saferl_dual.workflows.specification.question import specify
from saferl_dual.workflows.step_totals import with_steps_of_run
from saferl_dual.workflows.warm_start import WarmStart


@dataclass(frozen=True)
class Run:
    """A finished run. It can be passed wherever its folder's path is accepted."""

    path: Path
    certificate: Certificate

    @cached_property
    def policy(self) -> TrainedPolicy:
        return load_policy(self.path)

    def __fspath__(self) -> str:
        return str(self.path)


@counting_steps()
@reusing_workers()
def train(
    task: Any = None,
    *,
    out: str | PathLike[str] | None = None,
    resume: str | PathLike[str] | None = None,
    controller: Any = None,
    trust: bool = False,
    init_from: str | PathLike[str] | None = None,
    multipliers: str = "keep",
    transfer: bool = False,
    env_kwargs: Mapping[str, Any] | None = None,
    callback: MaybeCallback = None,
    tensorboard_log: str | PathLike[str] | None = None,
    _callback: Callback | None = None,
    **settings: Any,
) -> Run:
    """Do what `saferl-dual train` does: train with the task's recipe, keep the best checkpoint, and certify it once.

    :param task: whatever `LagrangianPPO` accepts as its `env`; a config, as a TOML file's path or a dict; or a ROS map.
    :param out: a new or empty folder; by default one under runs/.
    :param resume: a run that was interrupted. If it was not trained on an id, give its `task` again.
    :param controller: the one that you have, as anything that `certify` takes. Training starts from it, and the
        certificate sets the policy beside it. Give it again with `resume`.
    :param trust: allow the `controller` to be the path of a saved model, whose pickles can run any code.
    :param init_from: a finished run, whose networks this one starts from. With `transfer` its task may be another.
    :param multipliers: with `init_from`, whether to "keep" its λ or to "reset" them.
    :param env_kwargs: arguments for the factory, or for `gymnasium.make`. They are part of the run's specification.
    :param callback: an SB3 callback, or a list of them. If it stops the training, the run is certified as it is then.
    :param tensorboard_log: a folder for TensorBoard's events.
    :param settings: config keys, such as delta=0.05, seed=1 or ppo={"n_envs": 64}. With budget=50_000, the simulator
        is asked for at most so many steps in all: checks, training, selection, baselines and the certificate.
        `robot` may be the path of Nav2's parameter file, and `bag` that of a ROS bag, from which to read the robot.
    """
    progress = _callback or Callback()
    monitoring = Monitoring.of(callback, tensorboard_log)
    wrapped = unwrapped_task(task)
    if wrapped:
        task = wrapped.settings
    # `source` is the user's own environment or factory, as opposed to a name or a config.
    source = None
    if not isinstance(task, str | PathLike | Mapping):
        source = task
    if controller is not None and init_from:
        raise InputError("Training starts from a controller or from init_from. Give only one of the two.")
    own = None
    if controller is not None:
        own = OwnController.open(controller, trust, settings.get("device"))
    if resume is not None:
        if out or init_from or env_kwargs or settings.keys() - {"device"}:
            raise InputError(
                "A resumed run keeps its own settings and folder. Give only resume, and the task, controller or device."
            )
        return _resume(Path(resume), _task_name(task), source, own, settings.get("device"), progress, monitoring)
    if task is None:
        raise InputError("Give a task to train on, or a run to resume.")
    check_choice("multipliers", multipliers, ("keep", "reset"))
    if "seeds" in settings:
        raise InputError("`train` takes one seed. For several, call train_seeds(task, seeds=N, ...).")
    given = given_settings(task, {"env_kwargs": env_kwargs, **settings})
    check_is_given(given.get("controller"), own)
    if own:
        given["controller"] = own.name
    start = None
    inherited = None
    if init_from:
        start = WarmStart(Path(init_from), multipliers == "keep", transfer)
        inherited = start.inherited()
    config = complete_config(given, inherited, source)
    engine = engine_of(config, source)
    refuse_what_cannot_fail(specification_of_config(config), engine)
    ledger = Ledger(config.budget) if config.budget else None
    with spending(ledger):
        needs_check = not engine.traits.is_fast
        if ledger and not config.episode_length:
            given["episode_length"] = measure_episode(config, engine, own)
            config = complete_config(given, inherited, source)
            needs_check = needs_check and own is not None
        if own:
            config = _for_controller(config, engine, own, given)
        if config.budget:
            progress.on_note(describe_learner(config, engine))
        for note in engine.task.notes():
            progress.on_note(note)
        if init_from:
            _note_changes(Path(init_from), config, _callback)
        path = Path(out) if out else unused_folder(re.sub(r"[^\w-]+", "-", config.task).strip("-"))
        with (
            RunFolder.create(path, config.seed, run_inputs(config, engine.task), is_warm=start is not None) as run,
            _keeping(ledger, run, config),
        ):
            if needs_check:
                refuse_fatal_faults(engine, [each.cost for each in config.all_requirements.values()])
            _warn_of_missing_ranges(config, engine)
            with _telling_how_to_resume(run, config, progress):
                learn(run, config, engine, progress, monitoring, ledger, start=start, controller=_policy_of(own))
                return _certify(run, config, engine, own, ledger, progress)


def _for_controller(config: Config, engine: Engine, own: OwnController, given: Mapping[str, Any]) -> Config:
    config = own.recorded_in(config, engine)
    needed = own.policy_settings(config, engine)
    # The user's own keys take precedence.
    unset = {key: value for key, value in needed.items() if key not in given.get("policy", {})}
    return replace(config, policy=replace(config.policy, **unset))


def _keeping(ledger: Ledger | None, run: RunFolder, config: Config) -> AbstractContextManager[None]:
    if ledger is None:
        return nullcontext()
    assert config.episode_length
    ledger.episode_length = ledger.episode_length or config.episode_length
    return ledger.kept_in(run)


def _policy_of(own: OwnController | None) -> Policy | None:
    if own is None:
        return None
    return own.policy


def _note_changes(start: Path, config: Config, callback: Callback | None) -> None:
    """A warm start takes over networks, and not a specification. Say where this run's differs, or else warn of it."""
    stored = specification_of_config(read_config(RunFolder.open(start)))
    changes = describe_changes(specification_of_config(config).differences(stored))
    if not changes:
        return
    message = "\n  ".join([f"This run's specification differs from that of {start}:", *changes])
    if callback:
        callback.on_note(message)
    else:
        warnings.warn(message, TrainingWarning, stacklevel=3)


def _task_name(task: Any) -> str | None:
    """Return the name of the task that was given beside `resume`, if any."""
    if isinstance(task, Mapping):
        return task.get("task")
    if task is None:
        return None
    return name_of(task)


def given_settings(task: Any, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the config keys that the `task` argument of `train` stands for, with these `settings` over them."""
    return _as_tables(with_keywords(_settings_of(task), **settings))


def _settings_of(task: Any) -> Mapping[str, Any]:
    wrapped = unwrapped_task(task)
    if wrapped:
        return wrapped.settings
    if isinstance(task, Mapping):
        return task
    if isinstance(task, str | PathLike):
        return read_settings(task)
    return {"task": name_of(task), "engine": GymnasiumEngine.name}


def _warn_of_missing_ranges(config: Config, engine: Engine) -> None:
    """Warn of requirements that need a range. Random actions suggest its values, since there is no policy yet."""
    policy = RandomPolicy()
    question = specify(policy, Changes(engine), specification_of_config(config))
    settings = question.episodes(None, False, config.seed, Purpose.COMPARISON)
    warn_of_what_cannot_be_met(question.specification, policy, settings, config.seed)


def _as_tables(settings: dict[str, Any]) -> dict[str, Any]:
    """Replace each `Requirement` object in the settings by the table that a config would have."""
    requirements = settings.get("requirements")
    if not isinstance(requirements, Mapping):
        return settings
    tables = dict(requirements)
    for name, requirement in requirements.items():
        if not isinstance(requirement, Requirement):
            continue
        if callable(requirement.cost):
            raise InputError(
                f"The cost of {name} is a function, and a run folder holds no code. Put the cost in the "
                "environment's info, or use LagrangianPPO."
            )
        table = {key: value for key, value in asdict(requirement).items() if value is not None}
        tables[name] = table | {"kind": requirement.kind}
    return settings | {"requirements": tables}


def _resume(
    path: Path,
    named: str | None,
    source: Any,
    own: OwnController | None,
    device: str | None,
    callback: Callback,
    monitoring: Monitoring,
) -> Run:
    """Resume from the last checkpoint. A run that is finished already is not changed."""
    with RunFolder.reopen(path) as run:
        config = read_config(run)
        check_is_named(config.task, named)
        if named not in (None, config.task):
            raise InputError(f"This run was trained on {config.task!r}, not on {named!r}. For that, use --init-from.")
        check_are_stored(source, config.env_kwargs or {})
        check_is_given(config.controller, own)
        if own:
            own.check_is_recorded(config)
        engine = engine_of(config, source)
        chosen_device = engine.choose_device(device or stored_device_or_auto(config.device))
        config = replace(config, device=str(chosen_device))
        is_trained = run.has(WEIGHTS)
        saved = None if is_trained else read_checkpoint(run)
        if run.manifest.get("warm_start") and not (saved or is_trained):
            raise InputError(f"{path} was stopped before it began. Remove it, and give --init-from again.")
        run.has_progress = True
        ledger = None
        if config.budget:
            stored = read_certificate(run)
            if stored:
                callback.on_note(f"The run in {path} is finished. This is the certificate that its budget paid for.")
                return Run(run.path, Certificate.from_dict(stored))
            ledger = Ledger.read(run, config.budget)
            callback.on_note(f"{ledger.left:,} of the budget's {ledger.limit:,} steps are left.")
        with spending(ledger), _keeping(ledger, run, config), _telling_how_to_resume(run, config, callback):
            if is_trained:
                callback.on_note(f"The training in {path} is finished. Taking its certificate, on the same seeds.")
            else:
                if not ledger:
                    _warn_of_missing_ranges(config, engine)
                learn(run, config, engine, callback, monitoring, ledger, saved=saved, controller=_policy_of(own))
            return _certify(run, config, engine, own, ledger, callback)


@contextmanager
def _telling_how_to_resume(run: RunFolder, config: Config, callback: Callback) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if run.outlives(error):
            words = ["saferl-dual", "train", "--resume", str(run.path)]
            if names_module(config.task):
                words += ["--env", config.task]
            if config.controller:
                words += ["--controller", config.controller]
                if config.controller.lower().endswith(".zip"):
                    words.append("--trust")
            callback.on_note(f"The run is kept. To go on: {shlex.join(words)}")
        raise


@reusing_workers()
def _certify(
    run: RunFolder, config: Config, engine: Engine, own: OwnController | None, ledger: Ledger | None, callback: Callback
) -> Run:
    """Certify the policy as it was stored, so that the certificate is about the file that the user keeps."""
    (run.path / CHECKPOINT).unlink(missing_ok=True)
    settings = config.certificate
    policy = read_policy(run, config.device)
    question = specify(policy, Changes(same_task_on(engine, settings.engine)))
    plan = question.certification(settings.episodes, bool(settings.sequential), config.seed)
    plan = replace(plan, candidates=settings.candidates or 1)
    source: Source = run_episodes
    if ledger:
        plan = sized(plan, config, engine, ledger)
        source = PaidEpisodes(ledger, plan.policy)
    with counting_steps() as count:
        if own:
            choosing = own.choosing(plan, run, config, source)
            certificate = choosing.run(callback.on_episodes, callback.on_controller_episodes)
        else:
            certificate, _ = plan.run(callback.on_episodes, source)
    certificate = with_steps_of_run(certificate, run, count.steps, ledger, callback.on_note)
    if not run.has(CERTIFICATE):
        run.write(CERTIFICATE, to_json({"format": CERTIFICATE_FORMAT, **certificate.to_dict()}))
    return Run(run.path, certificate)
