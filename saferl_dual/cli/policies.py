"""The commands that train policies and hand them on. Each returns what to print and the exit status."""

import json
import sys
from argparse import Namespace
from importlib import import_module
from typing import Any

from saferl_dual.cli.display import Display
from saferl_dual.cli.judging import judged
from saferl_dual.cli.shared import STATUS, aligned, given
from saferl_dual.cli.wording import describe_check
from saferl_dual.envs.signals import Signal
from saferl_dual.files.settings import parse_setting
from saferl_dual.rl.requirements import Requirement
from saferl_dual.runs.folder import RunFolder
from saferl_dual.runs.loading import engine_of
from saferl_dual.runs.settings import on_map, read_settings, with_flags
from saferl_dual.runs.task_configs import without_bound
from saferl_dual.runs.weights import read_config
from saferl_dual.stats.verdicts import worst
from saferl_dual.tasks import BENCHMARK
from saferl_dual.viz.sentences import describe_certificate, frontier_table, point_name
from saferl_dual.workflows.check import check as check_env
from saferl_dual.workflows.export import export_run
from saferl_dual.workflows.jobs import Workers
from saferl_dual.workflows.train import train as train_run


def _settings(arguments: Namespace, *flags: str) -> dict[str, Any]:
    """The task or its config, under the flags, under `--set`."""
    settings = on_map(read_settings(arguments.task) if arguments.task else {}, getattr(arguments, "map", None))
    settings = with_flags(settings, **given(arguments, "fail_on", *flags))
    return with_flags(settings, **dict(map(parse_setting, arguments.set or [])))


def train(arguments: Namespace) -> tuple[str, int]:
    with Display() as display:
        if arguments.resume:
            run = train_run(arguments.env, resume=arguments.resume, device=arguments.device, _callback=display)
        else:
            flags = (
                "delta",
                "cost_limit",
                "worst_cost",
                "min_return",
                "worst_return",
                "target",
                "penalty",
                "augmented",
            )
            start = given(arguments, "init_from", "multipliers", "transfer")
            run = train_run(
                _settings(arguments, *flags, "seed", "steps", "effort", "engine", "device"),
                out=arguments.out,
                _callback=display,
                **start,
            )
    print(f"The run is in {run.path}.", file=sys.stderr)
    return judged(run.certificate, arguments.json, read_config(RunFolder.open(run.path)).has_bound)


def frontier(arguments: Namespace) -> tuple[str, int]:
    # Those that draw are imported late, so that `train` does not wait for matplotlib.
    from saferl_dual.workflows.frontier import PICTURE, Point, frontier

    def tell(point: Point) -> None:
        measured = f"return {point['mean_return']:.4g}, risk {point['estimate']:.3g}"
        display.on_note(f"Finished {point_name(point)}, seed {point['seed']}: {measured}.")

    settings = _settings(arguments, "seed", "steps", "effort", "engine", "device")
    plan = (arguments.deltas, arguments.penalties, arguments.seeds)
    workers = Workers(arguments.ray, arguments.jobs)
    result = frontier(settings, arguments.out, *plan, workers, (display := Display()).on_note, tell)
    display.on_note(f"The picture is {arguments.out / PICTURE}.")
    text = json.dumps(result, indent=2) if arguments.json else aligned(frontier_table(result["points"]))
    return text, STATUS[worst(each["verdict"] for each in result["points"])]


def check(arguments: Namespace) -> tuple[str, int]:
    # With no bound, a config still says what a collision is.
    config = without_bound(_settings(arguments, "delta", "cost_limit"))
    stated = list(config.stated_requirements.values())
    signals = arguments.cost or [each.cost for each in config.all_requirements.values()]
    costs: list[Requirement | Signal] = [each for each in stated if each.cost in signals]
    costs += [signal for signal in dict.fromkeys(signals) if all(each.cost != signal for each in stated)]
    with Display():
        results = check_env(engine_of(config), costs)
    fit = all(each.level == "note" for each in results)
    summary = {"task": config.task, "ok": fit, "findings": [each._asdict() for each in results]}
    return json.dumps(summary, indent=2) if arguments.json else describe_check(config.task, results), 0 if fit else 2


def report(arguments: Namespace) -> tuple[str, int]:
    from saferl_dual.workflows.report import report

    report(arguments.run, target := arguments.out or arguments.run / "report.html", arguments.env)
    return f"Wrote {target}.", 0


def export(arguments: Namespace) -> tuple[str, int]:
    options = arguments.delta, arguments.cost_limit, arguments.env
    with Display() as display:
        path, repeat, fresh = export_run(arguments.run, arguments.onnx, *options, display.on_episodes, display.on_note)
    wrote = f"Wrote {path}." + (f" Hold each action for {repeat} steps." if repeat > 1 else "")
    return (f"{describe_certificate(fresh)}\n{wrote}", STATUS[fresh.verdict]) if fresh else (wrote, 0)


def bench(arguments: Namespace) -> tuple[str, int]:
    benchmark = import_module(BENCHMARK)
    result = benchmark.bench(lambda index, rounds: print(f"Measuring, round {index} of {rounds} ...", file=sys.stderr))
    return json.dumps(result, indent=2) if arguments.json else benchmark.describe_bench(result), 0
