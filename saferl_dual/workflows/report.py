"""What the page of a run, or of a frontier, says."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import tomli_w

from saferl_dual.envs.factories import names_module
from saferl_dual.errors import InputError
from saferl_dual.evaluation.certificate import Certificate, stated_verdict
from saferl_dual.evaluation.inspection import forecasts
from saferl_dual.files.disk import SIGNATURE, check_new, write_new
from saferl_dual.rl.requirements import Chance
from saferl_dual.runs.config import Config
from saferl_dual.runs.folder import CERTIFICATE, CONFIG, MANIFEST, RunFolder
from saferl_dual.runs.metrics import read_metrics, suffixes
from saferl_dual.runs.weights import check_is_own, read_certificate, read_config, read_critic, read_weights
from saferl_dual.stats.verdicts import worst
from saferl_dual.viz.charts import calibration_chart, frontier_chart, learning_chart, requirement_chart
from saferl_dual.viz.figures import to_png
from saferl_dual.viz.page import Section, render
from saferl_dual.viz.replays import path_picture
from saferl_dual.viz.sentences import claim, describe_certificate, frontier_table, point_name, quantity
from saferl_dual.workflows.evaluate import RunEvaluation, prepare_evaluation
from saferl_dual.workflows.frontier import FRONTIER, read_frontier
from saferl_dual.workflows.replay import failures, moments_of, numbered
from saferl_dual.workflows.specification.changes import named_changes

_PATHS = 3
_OVERVIEW_PATHS = 40
_OVERVIEW_FAILURES = 100
_MOST_FORECASTS = 4000


def report(path: Path, target: Path, env: str | None = None) -> None:
    check_new(target, b"<!doctype")
    if (path / "runs").is_dir() and not (path / FRONTIER).exists() and not (path / MANIFEST).exists():
        raise InputError(f"{path} has neither a {FRONTIER} nor a {MANIFEST}. Give a frontier's folder, or a run's.")
    page = _frontier_page(path) if (path / FRONTIER).exists() else _run_page(RunFolder.open(path), env)
    write_new(target, page, b"<!doctype")


def _run_page(run: RunFolder, env: str | None) -> bytes:
    config, stored = read_config(run), read_certificate(run)
    check_is_own(config, env)
    if stored is None:
        raise InputError(f"{run.path} has no certificate yet. Take it: saferl-dual train --resume {run.path}")
    with run.reading(CERTIFICATE):
        certificate = Certificate.from_dict(stored)
        details = [line.strip() for line in describe_certificate(certificate, with_warnings=False).splitlines()[1:]]
    verdict = stated_verdict(certificate, config.has_bound) or "nothing to judge"
    claims = "; ".join(claim(name, certificate) for name in certificate.constraints)
    sections = [
        Section("Certificate", details),
        Section("Diagnoses", [*certificate.diagnoses, *certificate.warnings] or ["Nothing was found wrong."]),
        Section("Training", pictures=dict(_curves(run, config))),
        _calibration(run, config, env),
        *_overview(run, config),
        _paths(run, config),
        Section("Config", code=(run.path / CONFIG).read_text(encoding="utf-8")),
        _versions(run),
    ]
    headline = f"{verdict.replace('_', ' ').capitalize()}: {claims}."
    return render(f"{run.path.resolve().name}: {config.task}", verdict, headline, sections, SIGNATURE)


def _curves(run: RunFolder, config: Config) -> Iterator[tuple[str, bytes]]:
    columns = read_metrics(run)
    steps, kept = columns["steps"], read_weights(run)[1].get("kept_steps")
    mixed = ", over the whole range of λ" if config.augmented else ""
    yield f"Return{mixed}", to_png(learning_chart(steps, columns["return"], columns["validation_return"], kept))
    for name, suffix in suffixes(config).items():
        each = config.all_requirements[name]
        multiplier = None if config.augmented else columns[f"multiplier{suffix}"]
        target = each.target if config.updates_multipliers else None
        chart = requirement_chart(
            quantity(name, each.to_dict()), name, steps, columns[f"risk{suffix}"], multiplier, each.bound, target, kept
        )
        yield f"The requirement {name}, with sampled actions{mixed}", to_png(chart)


def _calibration(run: RunFolder, config: Config, env: str | None) -> Section:
    title = "Cost critic"
    discount = config.ppo.gamma if config.cost.gamma is None else config.cost.gamma
    only_chances = all(isinstance(each, Chance) and not each.budget for each in config.all_requirements.values())
    if not (only_chances and config.cost.signal == "first_hit" and discount == 1):
        advice = 'It does for a chance with no budget, under cost.signal = "first_hit" and cost.gamma = 1.'
        return Section(title, [f"This run's critic predicts no probability, so it has no calibration. {advice}"])
    if names_module(config.task) and env is None:
        return Section(title, ["Its calibration takes episodes. To run them, name the environment again with --env."])
    evaluation = prepare_evaluation(run.path, named_changes(env, engine=config.engine), device="cpu")
    episodes = min(_MOST_FORECASTS, evaluation.settings.engine.traits.episodes_a_minute)
    settings = replace(evaluation.settings, episodes=episodes, action_mode="sample")
    expected, came = forecasts(evaluation.agent, *read_critic(run, evaluation.agent), settings)
    if not len(expected):
        return Section(title, ["Every episode had collided or ended before its forecast was due."])
    summary = (
        f"At one random moment of each of {len(expected):,} episodes with sampled actions, the critic gave a collision "
        f"a mean chance of {expected.mean():.3g}, and {came.mean():.3g} of them had one."
    )
    return Section(
        title, [summary], {"Calibration: a true critic is on the dots": to_png(calibration_chart(expected, came))}
    )


def _paths(run: RunFolder, config: Config) -> Section:
    title = "Paths from above"
    drawing = config.built_task.drawing()
    if drawing is None:
        return Section(title, ["This environment's geometry is not known. `saferl-dual replay` shows its rendering."])
    try:
        evaluation = _on_the_fastest_engine(run, config)
        count = evaluation.settings.episodes
        first = numbered(evaluation, range(min(_PATHS, count)))
    except InputError as error:
        return Section(title, [str(error)])
    failed = failures(evaluation, _PATHS)
    pictures = {}
    for episode in [*first, *failed]:
        moments = list(moments_of(evaluation, episode))
        caption = f"Episode {episode.number}: return {sum(each.reward for each in moments):.3g}, cost {episode.cost:g}"
        pictures[caption] = path_picture(drawing, moments)
    found = "and then the first that failed" if failed else f"with no failure among {count:,}"
    legend = f"The first episodes on the {evaluation.settings.engine.name} engine, {found}. Red crosses are collisions."
    return Section(title, [f"{legend} {drawing.legend}"], pictures, small_pictures=True)


def _on_the_fastest_engine(run: RunFolder, config: Config) -> RunEvaluation:
    """A failure can take thousands of episodes to find. A slow engine gets as many as take it three seconds."""
    fastest = config.built_task.engine_types()[0]
    episodes = None if fastest.traits.is_fast else fastest.traits.episodes_a_minute // 20
    return prepare_evaluation(run.path, named_changes(engine=fastest.name), episodes=episodes, device="cpu")


def _overview(run: RunFolder, config: Config) -> list[Section]:
    """If the task has one."""
    title = "Where it fails"
    drawing = config.built_task.drawing()
    if drawing is None or not drawing.has_overview:
        return []
    try:
        evaluation = prepare_evaluation(run.path, device="cpu")
        failed = failures(evaluation, _OVERVIEW_FAILURES)
    except InputError as error:
        return [Section(title, [str(error)])]
    first = numbered(evaluation, range(min(_OVERVIEW_PATHS, evaluation.settings.episodes)))
    failed_numbers = {each.number for each in failed}
    overview = drawing.overview(
        [list(moments_of(evaluation, each)) for each in first if each.number not in failed_numbers],
        [list(moments_of(evaluation, each)) for each in failed],
    )
    which = "The first" if len(failed) == _OVERVIEW_FAILURES else "All"
    shown = f"{which} {len(failed)} of the certificate's failures are shown."
    return [Section(title, [f"{shown} {overview.legend}"], dict(overview.pictures))]


def _versions(run: RunFolder) -> Section:
    with run.reading(MANIFEST):
        return Section("Versions", table=[["Package", "Version"], *run.manifest["versions"].items()])


def _frontier_page(folder: Path) -> bytes:
    frontier = read_frontier(folder)
    points: list[dict[str, Any]] = frontier["points"]
    if not points:
        raise InputError(f"{folder} holds no finished run yet. Give the frontier's command again.")
    verdicts = [each["verdict"] for each in points if each["verdict"]]
    verdict = worst(verdicts) or ""
    safest, boldest = (pick(points, key=lambda each: each["estimate"]) for pick in (min, max))
    headline = (
        f"{verdicts.count('met')} of {len(verdicts)} runs met their requirements, and the" if verdicts else "The"
    ) + (
        f" return goes from {boldest['mean_return']:.4g} at a risk of {boldest['estimate']:.3g} to "
        f"{safest['mean_return']:.4g} at {safest['estimate']:.3g}."
    )
    caption = "Each mark is one run on fresh episodes. The ends of a bar are one-sided bounds, for that run alone."
    diagnoses = [f"{point_name(each)}, seed {each['seed']}: {text}" for each in points for text in each["diagnoses"]]
    sections = [
        Section(
            "Return against risk",
            (),
            {caption: to_png(frontier_chart(frontier["task"], points))},
            frontier_table(points),
        ),
        Section("Diagnoses", diagnoses or ["Nothing was found wrong."]),
    ]
    for point in (next(group) for _, group in groupby(points, point_name)):
        run = RunFolder.open(folder / point["run"])
        curves = dict(_curves(run, read_config(run)))
        sections.append(Section(f"Training for {point_name(point)}, seed {point['seed']}", pictures=curves))
    run = RunFolder.open(folder / points[0]["run"])
    paths = _paths(run, read_config(run))
    sections += [
        replace(paths, title=f"{paths.title}: {point_name(points[0])}, seed {points[0]['seed']}"),
        Section(
            "Config", ["What was given. Each run's folder has the whole."], code=tomli_w.dumps(frontier["settings"])
        ),
        _versions(run),
    ]
    return render(f"The price of safety on {frontier['task']}", verdict, headline, sections, SIGNATURE)
