"""One function for each command. It returns what to print and the exit status."""

import json
import sys
from argparse import Namespace
from pathlib import Path

from saferl_dual.cli.display import Display
from saferl_dual.cli.wording import describe_bench, describe_certificate, describe_check
from saferl_dual.rl.certificate import Certificate
from saferl_dual.runs.bench import bench as run_bench
from saferl_dual.runs.check import check as check_env
from saferl_dual.runs.evaluate import evaluate as evaluate_run
from saferl_dual.runs.export import export as export_run
from saferl_dual.runs.loading import load_config
from saferl_dual.runs.train import resume
from saferl_dual.runs.train import train as train_run
from saferl_dual.runs.warm_start import WarmStart

_STATUS = {"met": 0, "not_met": 3, "undecided": 4}


def _given(arguments: Namespace, *names: str) -> dict:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _look_in_working_folder(task: str | None) -> None:
    """So that `module:factory` finds module.py where the user stands. Last in line, so that it shadows nothing."""
    if task and ":" in task:
        sys.path.append(str(Path.cwd()))


def _judged(certificate: Certificate, as_json: bool) -> tuple[str, int]:
    text = json.dumps(certificate.to_dict(), indent=2) if as_json else describe_certificate(certificate)
    return text, _STATUS[certificate.verdict]


def train(arguments: Namespace) -> tuple[str, int]:
    out = arguments.resume or arguments.out
    if arguments.resume:
        _look_in_working_folder(arguments.env)
        with Display() as display:
            certificate = resume(out, arguments.env, arguments.device, display)
    else:
        start = arguments.init_from and WarmStart(
            arguments.init_from, arguments.multipliers != "reset", arguments.transfer
        )
        flags = _given(arguments, "delta", "cost_limit", "target", "seed", "steps", "engine", "device")
        config = load_config(arguments.task, start.inherited() if start else None, **flags)
        _look_in_working_folder(config.task)
        with Display() as display:
            certificate = train_run(config, out, display, start)
    print(f"The run is in {out}.", file=sys.stderr)
    return _judged(certificate, arguments.json)


def check(arguments: Namespace) -> tuple[str, int]:
    task, signals = arguments.task, ["cost"]
    if task.lower().endswith(".toml"):
        config = load_config(task, device="cpu")
        task, signals = config.source, [str(each.cost) for each in config.wanted.values()]
    _look_in_working_folder(str(task))
    remarks = check_env(task, list(dict.fromkeys(arguments.cost or signals)))
    fit = all(remark.level == "note" for remark in remarks)
    result = {"task": str(task), "ok": fit, "findings": [remark._asdict() for remark in remarks]}
    return json.dumps(result, indent=2) if arguments.json else describe_check(str(task), remarks), 0 if fit else 2


def evaluate(arguments: Namespace) -> tuple[str, int]:
    _look_in_working_folder(arguments.env)
    options = _given(
        arguments,
        "env",
        "transfer",
        "engine",
        "delta",
        "cost_limit",
        "episodes",
        "confidence",
        "action_mode",
        "seed",
        "device",
    )
    with Display() as display:
        certificate = evaluate_run(arguments.run, **options, on_progress=display.on_episodes)
    return _judged(certificate, arguments.json)


def export(arguments: Namespace) -> tuple[str, int]:
    repeat = int(export_run(arguments.run, arguments.onnx)["action_repeat"])
    return f"Wrote {arguments.onnx}." + (f" Hold each action for {repeat} steps." if repeat > 1 else ""), 0


def bench(arguments: Namespace) -> tuple[str, int]:
    result = run_bench(lambda index, rounds: print(f"Measuring, round {index} of {rounds} ...", file=sys.stderr))
    return json.dumps(result, indent=2) if arguments.json else describe_bench(result), 0
