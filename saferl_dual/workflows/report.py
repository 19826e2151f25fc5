"""Writes the HTML report of a run or of a frontier."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import tomli_w

from saferl_dual.envs.factories import names_module
from saferl_dual.errors import InputError
from saferl_dual.evaluation.certificate import Certificate, stated_verdict
from saferl_dual.evaluation.choice import Choice
from saferl_dual.evaluation.inspection import forecasts
from saferl_dual.files.disk import SIGNATURE, check_new, write_new
from saferl_dual.rl.requirements import Chance
from saferl_dual.runs.config import Config
from saferl_dual.runs.folder import CERTIFICATE, CONFIG, MANIFEST, SEEDS, RunFolder
from saferl_dual.runs.metrics import read_metrics, suffixes
from saferl_dual.runs.weights import check_is_own, read_certificate, read_config, read_critic, read_weights
from saferl_dual.stats.verdicts import worst
from saferl_dual.viz.charts import calibration_chart, choice_chart, frontier_chart, learning_chart, requirement_chart
from saferl_dual.viz.figures import to_png
from saferl_dual.viz.page import Section, render
from saferl_dual.viz.replays import path_picture
from saferl_dual.viz.sentences import choice_details, claim, describe_certificate, frontier_table, point_name, quantity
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
    is_frontier = (path / FRONTIER).exists()
    is_known = is_frontier or (path / MANIFEST).exists() or (path / SEEDS).exists()
    if (path / "runs").is_dir() and not is_known:
        raise InputError(f"{path} has neither a {FRONTIER} nor a {MANIFEST}. Give a frontier's folder, or a run's.")
    if is_frontier:
        page = _frontier_page(path)
    else:
        page = _run_page(RunFolder.open(path), env)
    write_new(target, page, b"<!doctype")


def _run_page(run: RunFolder, env: str | None) -> bytes:
    config = read_config(run)
    stored = read_certificate(run)
    check_is_own(config, env)
    if stored is None:
        raise InputError(f"{run.path} has no certificate yet. Take it: saferl-dual train --resume {run.path}")
    with run.reading(CERTIFICATE):
        certificate = Certificate.from_dict(stored)
        description = describe_certificate(certificate, with_warnings=False)
    details = [line.strip() for line in description.splitlines()[1:]]
    verdict = stated_verdict(certificate, config.has_bound) or "nothing to judge"
    claims = "; ".join(claim(name, certificate) for name in certificate.constraints)
    sections = [
        Section("Certificate", details),
        *_beside_controller(certificate),
        _diagnoses([*certificate.diagnoses, *certificate.warnings]),
        Section("Training", pictures=dict(_curves(run, config, certificate.choice))),
        _calibration(run, config, env),
        *_overview(run, config),
        _paths(run, config),
        Section("Config", code=(run.path / CONFIG).read_text(encoding="utf-8")),
        _versions(run),
    ]
    headline = f"{verdict.replace('_', ' ').capitalize()}: {claims}."
    if certificate.choice:
        headline += f" {certificate.choice.advice}"
    return render(f"{run.path.resolve().name}: {config.task}", verdict, headline, sections, SIGNATURE)


def _beside_controller(certificate: Certificate) -> list[Section]:
    choice = certificate.choice
    if choice is None:
        return []
    caption = "On the certificate's episodes. The ends of a requirement's bar are one-sided bounds."
    picture = to_png(choice_chart(choice, certificate.requirements))
    sentences = [choice.advice, *choice_details(choice, certificate)]
    return [Section("Beside your controller", sentences, {caption: picture})]


def _diagnoses(findings: list[str]) -> Section:
    if not findings:
        return Section("Diagnoses", ["Nothing was found wrong."])
    return Section("Diagnoses", findings)


def _curves(run: RunFolder, config: Config, choice: Choice | None = None) -> Iterator[tuple[str, bytes]]:
    """Yield the caption and the PNG of each learning curve."""
    columns = read_metrics(run)
    steps = columns["steps"]
    kept_steps = read_weights(run)[1].get("kept_steps")
    scope = ""
    if config.augmented:
        scope = ", over the whole range of λ"
    controller_return = None
    controller_risks = {}
    if choice:
        controller_return = choice.controller.mean_return.estimate
        controller_risks = {name: each.estimate for name, each in choice.controller.constraints.items()}
    chart = learning_chart(steps, columns["return"], columns["validation_return"], kept_steps, controller_return)
    yield f"Return{scope}", to_png(chart)

    for name, suffix in suffixes(config).items():
        requirement = config.all_requirements[name]
        multiplier = None
        if not config.augmented:
            multiplier = columns[f"multiplier{suffix}"]
        target = None
        if config.updates_multipliers:
            target = requirement.target
        label = quantity(name, requirement.to_dict())
        risk = columns[f"risk{suffix}"]
        chart = requirement_chart(
            label, name, steps, risk, multiplier, requirement.bound, target, kept_steps, controller_risks.get(name)
        )
        yield f"The requirement {name} in training{scope}", to_png(chart)


def _calibration(run: RunFolder, config: Config, env: str | None) -> Section:
    title = "Cost critic"
    if config.algorithm != "ppo":
        return Section(title, ["This run's critic predicts no probability, so it has no calibration."])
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
    critic, longest_episode = read_critic(run, evaluation.policy)
    if critic is None:
        return Section(title, ["This run's learner has no cost critic that predicts from an observation alone."])
    predicted, observed = forecasts(evaluation.policy, critic, longest_episode, settings)
    if not len(predicted):
        return Section(title, ["Every episode had collided or ended before its forecast was due."])
    summary = (
        f"At one random moment of each of {len(predicted):,} episodes with sampled actions, the critic gave a "
        f"collision a mean chance of {predicted.mean():.3g}, and {observed.mean():.3g} of them had one."
    )
    picture = to_png(calibration_chart(predicted, observed))
    return Section(title, [summary], {"Calibration: a calibrated critic lies on the dotted line": picture})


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
        episode_return = sum(moment.reward for moment in moments)
        caption = f"Episode {episode.number}: return {episode_return:.3g}, cost {episode.cost:g}"
        pictures[caption] = path_picture(drawing, moments)
    if failed:
        found = "and then the first that failed"
    else:
        found = f"with no failure among {count:,}"
    legend = f"The first episodes on the {evaluation.settings.engine.name} engine, {found}. Red crosses are collisions."
    return Section(title, [f"{legend} {drawing.legend}"], pictures, small_pictures=True)


def _on_the_fastest_engine(run: RunFolder, config: Config) -> RunEvaluation:
    """Prepare the search for failures, which can take thousands of episodes. A slow engine gets three seconds."""
    fastest = config.built_task.engine_types()[0]
    episodes = None
    if not fastest.traits.is_fast:
        episodes = fastest.traits.episodes_a_minute // 20
    return prepare_evaluation(run.path, named_changes(engine=fastest.name), episodes=episodes, device="cpu")


def _overview(run: RunFolder, config: Config) -> list[Section]:
    """Return a section that draws many episodes in one picture, if the task's drawing can do that."""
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
    if len(failed) == _OVERVIEW_FAILURES:
        shown = f"The first {len(failed)} of the certificate's failures are shown."
    else:
        shown = f"All {len(failed)} of the certificate's failures are shown."
    return [Section(title, [f"{shown} {overview.legend}"], dict(overview.pictures))]


def _versions(run: RunFolder) -> Section:
    with run.reading(MANIFEST):
        return Section("Versions", table=[["Package", "Version"], *run.manifest["versions"].items()])


def _frontier_headline(points: list[dict[str, Any]], verdicts: list[str]) -> str:
    safest = min(points, key=lambda point: point["estimate"])
    riskiest = max(points, key=lambda point: point["estimate"])
    trade_off = (
        f"return goes from {riskiest['mean_return']:.4g} at a risk of {riskiest['estimate']:.3g} to "
        f"{safest['mean_return']:.4g} at {safest['estimate']:.3g}."
    )
    if not verdicts:
        return f"The {trade_off}"
    return f"{verdicts.count('met')} of {len(verdicts)} runs met their requirements, and the {trade_off}"


def _run_label(point: dict[str, Any]) -> str:
    return f"{point_name(point)}, seed {point['seed']}"


def _frontier_page(folder: Path) -> bytes:
    frontier = read_frontier(folder)
    points: list[dict[str, Any]] = frontier["points"]
    if not points:
        raise InputError(f"{folder} holds no finished run yet. Give the frontier's command again.")
    caption = "Each mark is one run on fresh episodes. The ends of a bar are one-sided bounds, for that run alone."
    chart = to_png(frontier_chart(frontier["task"], points))
    findings = []
    for point in points:
        findings += [f"{_run_label(point)}: {text}" for text in point["diagnoses"]]
    sections = [
        Section("Return against risk", pictures={caption: chart}, table=frontier_table(points)),
        _diagnoses(findings),
    ]
    for _, seeds in groupby(points, point_name):
        first_seed = next(seeds)
        run = RunFolder.open(folder / first_seed["run"])
        curves = dict(_curves(run, read_config(run)))
        sections.append(Section(f"Training for {_run_label(first_seed)}", pictures=curves))

    first_run = RunFolder.open(folder / points[0]["run"])
    paths = _paths(first_run, read_config(first_run))
    settings = tomli_w.dumps(frontier["settings"])
    sections += [
        replace(paths, title=f"{paths.title}: {_run_label(points[0])}"),
        Section("Config", ["These settings were given. Each run's folder has its complete config."], code=settings),
        _versions(first_run),
    ]
    verdicts = [point["verdict"] for point in points if point["verdict"]]
    headline = _frontier_headline(points, verdicts)
    return render(f"The price of safety on {frontier['task']}", worst(verdicts) or "", headline, sections, SIGNATURE)
