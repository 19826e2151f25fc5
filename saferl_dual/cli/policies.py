"""The commands that train policies and hand them on. Each returns what to print and the exit status."""

import json
import sys
from argparse import Namespace
from importlib import import_module
from typing import Any

from saferl_dual.cli.display import Display
from saferl_dual.cli.judging import judged
from saferl_dual.cli.shared import STATUS, aligned, given, print_note
from saferl_dual.cli.wording import describe_check
from saferl_dual.envs.signals import Signal
from saferl_dual.files.settings import parse_setting
from saferl_dual.rl.requirements import Requirement
from saferl_dual.runs.folder import SEEDS, RunFolder
from saferl_dual.runs.loading import engine_of
from saferl_dual.runs.settings import on_map, read_settings, with_flags, with_robot_files
from saferl_dual.runs.task_configs import without_bound
from saferl_dual.runs.weights import read_config
from saferl_dual.stats.verdicts import worst
from saferl_dual.tasks import BENCHMARK
from saferl_dual.viz.sentences import describe_certificate, frontier_table, point_name
from saferl_dual.workflows.check import check as check_env
from saferl_dual.workflows.export import export_run
from saferl_dual.workflows.jobs import Workers
from saferl_dual.workflows.train import train as train_run

# The flags that set the config key of the same name.
_REQUIREMENT_FLAGS = ("delta", "cost_limit", "worst_cost", "min_return", "worst_return")
_METHOD_FLAGS = ("target", "penalty", "augmented")
_TRAINING_FLAGS = ("algorithm", "seed", "steps", "effort", "engine", "device")
_WARM_START_FLAGS = ("init_from", "multipliers", "transfer")


def _settings(arguments: Namespace, *flags: str) -> dict[str, Any]:
    """Return the settings of the task or config. The flags override them, and `--set` overrides the flags."""
    settings: dict[str, Any] = {}
    if arguments.task:
        settings = read_settings(arguments.task)
    settings = on_map(settings, getattr(arguments, "map", None))
    settings = with_flags(settings, **given(arguments, "fail_on", *flags))
    settings = with_flags(settings, **{"policy.memory": getattr(arguments, "memory", None)})
    named = dict(map(parse_setting, arguments.set or []))
    return with_robot_files(settings, arguments.robot, arguments.bag, named, print_note)


def train(arguments: Namespace) -> tuple[str, int]:
    if arguments.seeds is not None:
        return _train_seeds(arguments)
    controller = given(arguments, "controller", "trust")
    with Display() as display:
        if arguments.resume:
            run = train_run(
                arguments.env, resume=arguments.resume, device=arguments.device, _callback=display, **controller
            )
        else:
            warm_start = given(arguments, *_WARM_START_FLAGS)
            run = train_run(
                _train_settings(arguments), out=arguments.out, _callback=display, **controller, **warm_start
            )
    print(f"The run is in {run.path}.", file=sys.stderr)
    return judged(run.certificate, arguments.json, read_config(RunFolder.open(run.path)).has_bound)


def _train_settings(arguments: Namespace) -> dict[str, Any]:
    return _settings(arguments, *_REQUIREMENT_FLAGS, *_METHOD_FLAGS, *_TRAINING_FLAGS, "budget")


def _train_seeds(arguments: Namespace) -> tuple[str, int]:
    # Workflows that draw are imported late, so that a single run does not wait for matplotlib.
    from saferl_dual.cli.seeds import describe_seeds
    from saferl_dual.workflows.seed_summary import CURVES, PICTURE
    from saferl_dual.workflows.seeds import train_seeds

    options = given(arguments, "jobs", "controller", "trust", *_WARM_START_FLAGS)
    with Display() as display:
        seeds = train_seeds(
            _train_settings(arguments), arguments.seeds, out=arguments.out, _callback=display, **options
        )
    print(f"The runs are in {seeds.path}, with {SEEDS}, {CURVES} and {PICTURE}.", file=sys.stderr)
    status = STATUS[seeds.summary["verdict"]]
    if arguments.json:
        return json.dumps(seeds.summary, indent=2), status
    return describe_seeds(seeds), status


def frontier(arguments: Namespace) -> tuple[str, int]:
    from saferl_dual.workflows.frontier import PICTURE, Point, frontier

    display = Display()

    def tell(point: Point) -> None:
        measured = f"return {point['mean_return']:.4g}, risk {point['estimate']:.3g}"
        display.on_note(f"Finished {point_name(point)}, seed {point['seed']}: {measured}.")

    result = frontier(
        _settings(arguments, *_TRAINING_FLAGS),
        arguments.out,
        deltas=arguments.deltas,
        penalties=arguments.penalties,
        seeds=arguments.seeds,
        workers=Workers(arguments.ray, arguments.jobs),
        on_note=display.on_note,
        on_point=tell,
    )
    display.on_note(f"The picture is {arguments.out / PICTURE}.")
    status = STATUS[worst(point["verdict"] for point in result["points"])]
    if arguments.json:
        return json.dumps(result, indent=2), status
    return aligned(frontier_table(result["points"])), status


def check(arguments: Namespace) -> tuple[str, int]:
    # With no bound, a config still says what a collision is.
    config = without_bound(_settings(arguments, "delta", "cost_limit"))
    stated = list(config.stated_requirements.values())
    signals = arguments.cost
    if not signals:
        signals = [each.cost for each in config.all_requirements.values()]
    # A signal is checked with its requirement, where the user stated one.
    stated_signals = [each.cost for each in stated]
    costs: list[Requirement | Signal] = [each for each in stated if each.cost in signals]
    costs += [signal for signal in dict.fromkeys(signals) if signal not in stated_signals]
    with Display():
        results = check_env(engine_of(config), costs)
    is_fit = all(each.level == "note" for each in results)
    status = 0 if is_fit else 2
    if arguments.json:
        summary = {"task": config.task, "ok": is_fit, "findings": [each._asdict() for each in results]}
        return json.dumps(summary, indent=2), status
    return describe_check(config.task, results), status


def report(arguments: Namespace) -> tuple[str, int]:
    from saferl_dual.workflows.report import report

    target = arguments.out or arguments.run / "report.html"
    report(arguments.run, target, arguments.env)
    return f"Wrote {target}.", 0


def export(arguments: Namespace) -> tuple[str, int]:
    options = (arguments.delta, arguments.cost_limit, arguments.env)
    with Display() as display:
        text, action_repeat, new_certificate = export_run(
            arguments.run, arguments.onnx, *options, display.on_episodes, display.on_note, arguments.ros
        )
    if action_repeat > 1:
        text += f" Hold each action for {action_repeat} steps."
    if new_certificate:
        return f"{describe_certificate(new_certificate)}\n{text}", STATUS[new_certificate.verdict]
    return text, 0


def bench(arguments: Namespace) -> tuple[str, int]:
    def tell(index: int, rounds: int) -> None:
        print(f"Measuring, round {index} of {rounds} ...", file=sys.stderr)

    benchmark = import_module(BENCHMARK)
    result = benchmark.bench(tell)
    if arguments.json:
        return json.dumps(result, indent=2), 0
    return benchmark.describe_bench(result), 0
