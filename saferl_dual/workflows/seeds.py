"""Trains with each of several seeds, in one folder. Given the same command again, it goes on where it stopped."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from saferl_dual.envs.factories import name_of
from saferl_dual.envs.wrapped_task import unwrapped_task
from saferl_dual.errors import InputError, check_count, check_format, check_seed
from saferl_dual.evaluation.certificate import Certificate
from saferl_dual.files.disk import check_unused, reading, sole_writer, to_json, unused_folder, write_output
from saferl_dual.runs.env_kwargs import of_partial
from saferl_dual.runs.folder import SEEDS, RunFolder, has_begun
from saferl_dual.runs.tables import MAX_CANDIDATES
from saferl_dual.runs.weights import read_certificate, read_config
from saferl_dual.workflows.callback import Callback
from saferl_dual.workflows.jobs import Workers
from saferl_dual.workflows.seed_summary import summary_of, write_curves
from saferl_dual.workflows.train import Run, given_settings, train

_SEEDS_FORMAT = 1
# The arguments of `train` that a resumed run takes again. They may differ from the first time, or are checked by it.
_GIVEN_AGAIN = ("controller", "trust", "device", "callback", "tensorboard_log")


@dataclass(frozen=True)
class Seeds:
    """The finished `runs`, in the order of their seeds, and their `summary` as seeds.json has it."""

    path: Path
    runs: tuple[Run, ...]
    summary: dict[str, Any]

    @property
    def recommended(self) -> Run | None:
        """The run with the highest return among those that are `met` even if picked, if there is one."""
        return next((run for run in self.runs if run.certificate.seed == self.summary["recommended"]), None)


def train_seeds(
    task: Any,
    seeds: int,
    *,
    out: str | PathLike[str] | None = None,
    jobs: int = 1,
    _callback: Callback | None = None,
    **arguments: Any,
) -> Seeds:
    """Do what `saferl-dual train --seeds` does: a run for each seed, their interquartile means, and their curves.

    Each run has its own verdict, and in `certificate.if_picked` one that still holds if you pick it afterwards.

    :param task: whatever `train` takes.
    :param seeds: how many. They count up from `seed`, or from 0.
    :param out: a new or empty folder, or one where the same call was interrupted; by default one under runs/.
    :param jobs: how many train at once. With more than one, each has a process, to which the arguments are pickled.
        A script then needs an `if __name__ == "__main__":` around this call.
    :param arguments: those of `train`. A `budget` is for each seed.
    """
    progress = _callback or Callback()
    check_count("seeds", seeds, MAX_CANDIDATES, least=2)
    workers = Workers(jobs=jobs)
    if "resume" in arguments:
        raise InputError("To go on with several seeds, make the same call again, with the same `out`.")
    settings = _described(task, arguments)
    first = settings.get("seed", 0)
    check_seed(first)
    check_seed(first + seeds - 1)
    if "task" not in settings:
        raise InputError("Give a task to train on.")
    name = str(settings["task"])
    folder = Path(out) if out else unused_folder(re.sub(r"[^\w-]+", "-", name).strip("-"))
    paths = {seed: folder / "runs" / f"seed{seed}" for seed in range(first, first + seeds)}
    head = {"format": _SEEDS_FORMAT, "task": name, "seeds": list(paths), "settings": settings}

    with _claimed(folder, head, progress):
        waiting = {seed: path for seed, path in paths.items() if _finished(path) is None}
        progress.on_note(_describe_work(paths, waiting, settings.get("budget")))
        train_one = partial(_train_one, task, arguments | {"certificate.candidates": seeds})
        if jobs == 1:
            for seed, path in waiting.items():
                train_one(seed, path, _callback)
                progress.on_note(_describe_end(path))
        else:
            work = {path.name: partial(train_one, seed, path, None) for seed, path in waiting.items()}
            device = given_settings(task, {"device": arguments.get("device")}).get("device", "auto")
            for done, _ in workers.run(work, name, progress.on_note, device):
                progress.on_note(_describe_end(folder / "runs" / done))

        runs = tuple(filter(None, map(_finished, paths.values())))
        config = read_config(RunFolder.open(runs[0].path))
        summary = head | summary_of(runs, config)
        write_curves(folder, runs, config)
        write_output(folder / SEEDS, to_json(summary))
    return Seeds(folder, runs, summary)


def _described(task: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """All that decides the runs, as JSON would hold it."""
    deciding = {key: value for key, value in arguments.items() if key not in _GIVEN_AGAIN}
    settings = given_settings(task, deciding)
    settings.pop("device", None)
    if of_partial(task):
        settings["env_kwargs"] = of_partial(task) | settings.get("env_kwargs", {})
    controller = arguments.get("controller")
    if controller is not None:
        settings["controller"] = fspath(controller) if isinstance(controller, PathLike) else name_of(controller)
    return json.loads(json.dumps(settings, default=_as_text), parse_constant=str)


def _as_text(value: Any) -> Any:
    if isinstance(value, PathLike):
        return fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    return str(value)


@contextmanager
def _claimed(folder: Path, head: Mapping[str, Any], progress: Callback) -> Iterator[None]:
    """Locks an unused folder, or one that has the same seeds and settings. If no run begins, nothing is left."""
    existed = folder.exists()
    with ExitStack() as stack:
        try:
            if not (folder / SEEDS).exists():
                check_unused(folder, SEEDS)
            folder.mkdir(parents=True, exist_ok=True)
            if not existed:
                stack.callback(_remove_if_empty, folder)
            stack.enter_context(sole_writer(folder))
        except OSError as error:
            raise InputError(f"Cannot write in {folder}: {error.strerror}. Choose another --out.") from error
        if (folder / SEEDS).exists():
            _check_is_same(folder, head)
        else:
            write_output(folder / SEEDS, to_json(head))
        try:
            yield
        except BaseException:
            _remove_if_empty(folder / "runs")
            if (folder / "runs").exists():
                progress.on_note(f"The runs in {folder} are kept. To go on with all, give the same command again.")
            else:
                (folder / SEEDS).unlink()
            raise


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _check_is_same(folder: Path, head: Mapping[str, Any]) -> None:
    with reading(folder / SEEDS) as path:
        stored = json.loads(path.read_bytes())
        check_format(path, stored["format"], _SEEDS_FORMAT)
        seeds = [int(each) for each in stored["seeds"]]
        old = dict(stored["settings"])
    if seeds != head["seeds"]:
        raise InputError(
            f"{folder} holds the seeds {seeds[0]} to {seeds[-1]}, and its certificates pay for a pick among just "
            "those. Give the same --seeds and --seed, or choose another --out."
        )
    new = head["settings"]
    keys = sorted(key for key in old | new if key != "seed" and old.get(key) != new.get(key))
    if keys:
        raise InputError(f"{folder} holds runs with another {', '.join(keys)}. Choose another --out.")


def _finished(path: Path) -> Run | None:
    if not has_begun(path):
        return None
    stored = read_certificate(RunFolder.read(path))
    if stored is None:
        return None
    return Run(path, Certificate.from_dict(stored))


def _train_one(task: Any, arguments: Mapping[str, Any], seed: int, path: Path, callback: Callback | None) -> None:
    if arguments.get("tensorboard_log"):
        arguments = {**arguments, "tensorboard_log": Path(arguments["tensorboard_log"], path.name)}
    if not has_begun(path):
        train(task, out=path, _callback=callback, **{**arguments, "seed": seed})
        return
    if isinstance(task, str | PathLike) or unwrapped_task(task):
        task = given_settings(task, {})
    again = {key: arguments[key] for key in _GIVEN_AGAIN if key in arguments}
    train(task, resume=path, _callback=callback, **again)


def _describe_work(paths: Mapping[int, Path], waiting: Mapping[int, Path], budget: Any) -> str:
    message = f"Training with the {len(paths)} seeds from {min(paths)} to {max(paths)}."
    if len(waiting) < len(paths):
        message += f" Finished already: {len(paths) - len(waiting)}."
    if isinstance(budget, int):
        message += f" The budget of {budget:,} steps is for each, so they take up to {budget * len(paths):,} in all."
    return message


def _describe_end(path: Path) -> str:
    run = _finished(path)
    assert run
    certificate = run.certificate
    return f"Finished seed {certificate.seed}: return {certificate.mean_return:.4g}, risk {certificate.estimate:.3g}."
