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
    """Train one run in a worker, and return its files. The config is completed here, for this worker's hardware."""
    with TemporaryDirectory() as scratch:
        for key, file in files.items():
            path = Path(scratch, file.name)
            path.write_bytes(file.content)
            settings = with_flags(settings, **{key: [str(path)]})
        run = train(settings, out=Path(scratch, "run"))
        return RunFolder.open(run.path).contents()


def _charted(config: Config) -> str | None:
    """Return the name of the chance that δ bounds, or None if the config has none."""
    name = delta_name(config.all_requirements)
    if isinstance(config.all_requirements.get(name), Chance):
        return name
    return None


def _point(run: RunFolder) -> Point:
    """Return a run's entry in frontier.json. A run with a fixed penalty has no δ and no verdict."""
    config = read_config(run)
    certificate = read_certificate(run)
    if certificate is None:
        raise InputError(f"{run.path} has no certificate. Remove it, and give the frontier's command again.")
    name = _charted(config)
    if name is None:
        raise InputError(f"{run.path} bounds no chance, so it has no place on a frontier. Move it elsewhere.")
    found = certificate["constraints"][name]
    point = {
        "run": f"runs/{run.path.name}",
        "delta": None,
        "penalty": config.penalty,
        "seed": config.seed,
        **{key: certificate[key] for key in ("engine", "episodes", "confidence", "mean_return", "mean_goals")},
        "return_margin": _NORMAL_95 * certificate["return_std"] / certificate["episodes"] ** 0.5,
        **{key: found[key] for key in ("estimate", "lower", "upper")},
        "verdict": None,
        "others_unmet": [],
        "diagnoses": certificate.get("diagnoses", []),
    }
    if config.updates_multipliers:
        results = Certificate.from_dict(certificate).constraints
        point["delta"] = found["bound"]
        point["verdict"] = certificate["verdict"]
        point["others_unmet"] = [key for key, each in results.items() if key != name and each.verdict != "met"]
    return point


def _order(point: Point) -> tuple[float, float, int]:
    """Sort by falling δ, then by rising penalty, then by seed."""
    return -(point["delta"] or 0), point["penalty"] or 0, point["seed"]


def read_frontier(folder: Path) -> dict[str, Any]:
    """Read frontier.json, with a point for every finished run that is in the folder now."""
    with reading(folder / FRONTIER) as path:
        stored = json.loads(path.read_bytes())
        check_format(path, stored["format"], _FRONTIER_FORMAT)
        head = {"format": stored["format"], "task": str(stored["task"]), "settings": dict(stored["settings"])}
    points = [_point(RunFolder.open(manifest.parent)) for manifest in folder.glob(f"runs/*/{MANIFEST}")]
    return head | {"points": sorted(points, key=_order)}


def _at_delta(settings: Mapping[str, Any], delta: float) -> dict[str, Any]:
    """Return the settings at this δ. As in `evaluate`, it replaces the bound of a lone chance, whatever its name."""
    requirements = settings.get("requirements", {})
    if requirements:
        name = _charted(without_bound(settings))
        if name in requirements:
            chance = {key: value for key, value in requirements[name].items() if key != "target"}
            chance["bound"] = delta
            return {**settings, "requirements": {**requirements, name: chance}}
    return with_flags(settings, delta=delta)


def _plan(
    settings: Mapping[str, Any], deltas: Sequence[float], penalties: Sequence[float], seeds: range
) -> dict[str, dict[str, Any]]:
    """Return the settings of each run, by the name of its folder."""
    if not deltas and not penalties:
        raise InputError("Give --deltas, such as 0.2,0.05,0.01, or --penalties, or both.")
    if (len(deltas) + len(penalties)) * len(seeds) > _MAX_RUNS:
        raise InputError(f"A frontier takes at most {_MAX_RUNS:,} runs. Give fewer values or seeds.")
    if "budget" in settings:
        raise InputError("A frontier trains equally long for each δ, and a budget would not. Give --steps instead.")
    if settings.get("augmented") or "penalty" in settings:
        raise InputError("A frontier trains a policy for each value. Take `augmented` and `penalty` out of its config.")
    variants = {f"delta{delta!r}": _at_delta(settings, delta) for delta in sorted(deltas)}
    variants |= {f"penalty{penalty!r}": with_flags(settings, penalty=penalty) for penalty in penalties}

    most_steps = 0
    for variant in variants.values():
        # The worker checks the device.
        config = complete_config(variant | {"seed": seeds[-1], "device": "cpu"})
        if not _charted(config):
            raise InputError("A frontier shows the chance of a collision. Give the config a delta.")
        if not config.stop_early:
            most_steps = max(most_steps, config.steps)
    # A recipe trains longer for a smaller δ, which would hide the price of safety. So all train equally long.
    length = {}
    if most_steps:
        length = {"steps": most_steps, "effort": 1}

    plan = {}
    for name, variant in variants.items():
        for seed in seeds:
            plan[f"{name}_seed{seed}"] = variant | {"seed": seed} | length
    return plan


def _claim(out: Path, settings: Mapping[str, Any]) -> None:
    """Start a frontier in an unused folder, or check that the one in it has the same settings."""
    if not (out / FRONTIER).exists():
        check_unused(out, FRONTIER)
        head = {"format": _FRONTIER_FORMAT, "task": settings["task"], "settings": settings, "points": []}
        write_output(out / FRONTIER, to_json(head))
        return
    old = read_frontier(out)["settings"]
    if old != settings:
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
    """Train the runs that the folder lacks. The seeds count up from that of the settings, or from 1."""
    check_count("--seeds", seeds, _MAX_RUNS)
    shared = {key: value for key, value in settings.items() if key != "seed"}
    first_seed = settings.get("seed", 1)
    check_seed(first_seed)
    plan = _plan(shared, deltas, penalties, range(first_seed, first_seed + seeds))
    # The files that the config names are the same for every run, and are sent with each job.
    any_run = next(iter(plan.values()))
    files = build_config(with_paths_from(Path(), any_run)).built_task.stored_files()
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
                # This lets the corrected command use the same folder.
                (out / FRONTIER).unlink()
            raise
        result = read_frontier(out)
        write_output(out / FRONTIER, to_json(result))
        write_output(out / PICTURE, to_png(frontier_chart(result["task"], result["points"])))
    return result
