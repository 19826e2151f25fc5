"""The price of safety: a run for each δ, or each fixed penalty, and each seed."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from saferl_dual.envs.task import StoredFile
from saferl_dual.errors import InputError, check_count, check_format, check_seed
from saferl_dual.evaluation.certificate import Certificate
from saferl_dual.files.disk import check_unused, reading, sole_writer, to_json, write_output
from saferl_dual.rl.requirement_sets import delta_name
from saferl_dual.rl.requirements import Chance
from saferl_dual.runs.config import Config
from saferl_dual.runs.folder import MANIFEST, RunFolder
from saferl_dual.runs.loading import complete_config
from saferl_dual.runs.settings import with_flags, with_paths_from
from saferl_dual.runs.task_configs import build_config, without_bound
from saferl_dual.runs.weights import read_certificate, read_config
from saferl_dual.viz.charts import frontier_chart
from saferl_dual.viz.figures import to_png
from saferl_dual.workflows.jobs import Workers
from saferl_dual.workflows.train import train

FRONTIER = "frontier.json"
PICTURE = "frontier.png"
_FRONTIER_FORMAT = 1
_MAX_RUNS = 1000
_NORMAL_95 = 1.645

Point = dict[str, Any]


def _train(settings: Mapping[str, Any], files: Mapping[str, StoredFile]) -> dict[str, bytes]:
    """The config is completed here, for the hardware that trains. The files that it names travel with it."""
    with TemporaryDirectory() as scratch:
        for key, file in files.items():
            path = Path(scratch, file.name)
            path.write_bytes(file.content)
            settings = with_flags(settings, **{key: [str(path)]})
        return RunFolder.open(train(settings, out=Path(scratch, "run")).path).contents()


def _charted(config: Config) -> str | None:
    """The name of the chance that δ bounds."""
    name = delta_name(config.all_requirements)
    return name if isinstance(config.all_requirements.get(name), Chance) else None


def _point(run: RunFolder) -> Point:
    config, certificate = read_config(run), read_certificate(run)
    if certificate is None:
        raise InputError(f"{run.path} has no certificate. Remove it, and give the frontier's command again.")
    if (name := _charted(config)) is None:
        raise InputError(f"{run.path} bounds no chance, so it has no place on a frontier. Move it elsewhere.")
    found = certificate["constraints"][name]
    results = Certificate.from_dict(certificate).constraints if config.updates_multipliers else {}
    return {
        "run": f"runs/{run.path.name}",
        "delta": found["bound"] if config.updates_multipliers else None,
        "penalty": config.penalty,
        "seed": config.seed,
        **{key: certificate[key] for key in ("engine", "episodes", "confidence", "mean_return", "mean_goals")},
        "return_margin": _NORMAL_95 * certificate["return_std"] / certificate["episodes"] ** 0.5,
        **{key: found[key] for key in ("estimate", "lower", "upper")},
        "verdict": certificate["verdict"] if config.updates_multipliers else None,
        "others_unmet": [key for key, each in results.items() if key != name and each.verdict != "met"],
        "diagnoses": certificate.get("diagnoses", []),
    }


def read_frontier(folder: Path) -> dict[str, Any]:
    """With a point for every finished run that is in the folder now."""
    with reading(folder / FRONTIER) as path:
        stored = json.loads(path.read_bytes())
        check_format(path, stored["format"], _FRONTIER_FORMAT)
        head = {"format": stored["format"], "task": str(stored["task"]), "settings": dict(stored["settings"])}
    points = [_point(RunFolder.open(manifest.parent)) for manifest in folder.glob(f"runs/*/{MANIFEST}")]
    return head | {"points": sorted(points, key=lambda p: (-(p["delta"] or 0), p["penalty"] or 0, p["seed"]))}


def _at_delta(settings: Mapping[str, Any], delta: float) -> dict[str, Any]:
    """As in `evaluate`, δ replaces the bound of a lone chance, whatever its name."""
    named = settings.get("requirements", {})
    if named and (name := _charted(without_bound(settings))) in named:
        own = {key: value for key, value in named[name].items() if key != "target"} | {"bound": delta}
        return {**settings, "requirements": {**named, name: own}}
    return with_flags(settings, delta=delta)


def _plan(
    settings: Mapping[str, Any], deltas: Sequence[float], penalties: Sequence[float], seeds: range
) -> dict[str, dict[str, Any]]:
    if not deltas and not penalties:
        raise InputError("Give --deltas, such as 0.2,0.05,0.01, or --penalties, or both.")
    if (len(deltas) + len(penalties)) * len(seeds) > _MAX_RUNS:
        raise InputError(f"A frontier takes at most {_MAX_RUNS:,} runs. Give fewer values or seeds.")
    if settings.get("augmented") or "penalty" in settings:
        raise InputError("A frontier trains a policy for each value. Take `augmented` and `penalty` out of its config.")
    plan, steps = {}, 0
    for key, value in [*(("delta", each) for each in sorted(deltas)), *(("penalty", each) for each in penalties)]:
        given = _at_delta(settings, value) if key == "delta" else with_flags(settings, penalty=value)
        for seed in seeds:
            plan[f"{key}{value!r}_seed{seed}"] = last = given | {"seed": seed}
        # The device is the worker's to check.
        if not _charted(config := complete_config(last | {"device": "cpu"})):
            raise InputError("A frontier shows the chance of a collision. Give the config a delta.")
        steps = max(steps, 0 if config.stop_early else config.steps)
    # A recipe trains longer for a smaller δ, which would hide the price of safety.
    return {name: given | {"steps": steps, "effort": 1} for name, given in plan.items()} if steps else plan


def _claim(out: Path, settings: Mapping[str, Any]) -> None:
    if not (out / FRONTIER).exists():
        check_unused(out, FRONTIER)
        head = {"format": _FRONTIER_FORMAT, "task": settings["task"], "settings": settings, "points": []}
        write_output(out / FRONTIER, to_json(head))
    elif (old := read_frontier(out)["settings"]) != settings:
        keys = sorted(key for key in old | dict(settings) if old.get(key) != settings.get(key))
        raise InputError(f"{out} holds a frontier with another {', '.join(keys)}. Choose another --out.")


def frontier(
    settings: Mapping[str, Any],
    out: Path,
    deltas: Sequence[float],
    penalties: Sequence[float],
    seeds: int,
    workers: Workers,
    on_note: Callable[[str], None],
    on_point: Callable[[Point], None],
) -> dict[str, Any]:
    """Train what the folder lacks. The seeds count up from that of the settings, or from 1."""
    check_count("--seeds", seeds, _MAX_RUNS)
    shared = {key: value for key, value in settings.items() if key != "seed"}
    check_seed(first := settings.get("seed", 1))
    plan = _plan(shared, deltas, penalties, range(first, first + seeds))
    files = build_config(with_paths_from(Path(), next(iter(plan.values())))).built_task.stored_files()
    with ExitStack() as stack:
        try:
            out.mkdir(parents=True, exist_ok=True)
            stack.enter_context(sole_writer(out))
        except OSError as error:
            raise InputError(f"Cannot write in {out}: {error.strerror}. Choose another --out.") from error
        _claim(out, shared)
        jobs = {
            name: partial(_train, each, files)
            for name, each in plan.items()
            if not (out / "runs" / name / MANIFEST).exists()
        }
        on_note(f"Runs to train on {settings['task']}: {len(jobs)}. Finished already: {len(plan) - len(jobs)}.")
        try:
            for name, contents in workers.run(jobs, settings["task"], on_note, settings.get("device", "auto")):
                on_point(_point(RunFolder.unpack(out / "runs" / name, contents)))
        except InputError:
            if not (out / "runs").exists():
                # So that the mended command may use the folder.
                (out / FRONTIER).unlink()
            raise
        result = read_frontier(out)
        write_output(out / FRONTIER, to_json(result))
        write_output(out / PICTURE, to_png(frontier_chart(result["task"], result["points"])))
    return result
