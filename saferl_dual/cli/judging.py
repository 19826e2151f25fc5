"""The commands that run episodes. Each returns what to print and the exit status."""

import json
import sys
from argparse import Namespace
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

from saferl_dual.cli.display import Display
from saferl_dual.cli.shared import STATUS, given
from saferl_dual.cli.wording import describe_comparison, describe_conditions
from saferl_dual.errors import InputError
from saferl_dual.evaluation.certificate import Certificate, Certification, check_same_task, stated_verdict
from saferl_dual.evaluation.episodes import Source, run_episodes
from saferl_dual.evaluation.policies import Policy
from saferl_dual.recipes.config import Config
from saferl_dual.recipes.loading import describes_navigation, engine_of
from saferl_dual.rl.requirement_sets import with_delta
from saferl_dual.rl.requirements import CONFIDENCE, USUAL_DELTA, Requirement
from saferl_dual.stats.verdicts import worst
from saferl_dual.storage.files import check_new, write_output
from saferl_dual.storage.folder import RunFolder
from saferl_dual.storage.weights import read_config, require_named
from saferl_dual.viz.sentences import describe_certificate
from saferl_dual.workflows.certify import certify_and_save, plan_certification, requirements_for
from saferl_dual.workflows.certify import compare as compare_policies
from saferl_dual.workflows.evaluate import RunEvaluation, prepare_evaluation
from saferl_dual.workflows.jobs import Workers
from saferl_dual.workflows.navigation import moved, open_engine
from saferl_dual.workflows.policies import is_run, open_policy
from saferl_dual.workflows.spread import Spread
from saferl_dual.workflows.vary import conditions_of, varied

_NO_BOUND = "No bound was given, so there is nothing to judge in the risk: δ is only a yardstick."


def judged(certificate: Certificate, as_json: bool, has_bound: bool = True) -> tuple[str, int]:
    if not has_bound:
        print(_NO_BOUND, file=sys.stderr)
    text = json.dumps(certificate.to_dict(), indent=2) if as_json else describe_certificate(certificate)
    verdict = stated_verdict(certificate, has_bound)
    if not (has_bound or as_json):
        text = (f"Verdict on the return: {verdict}\n" if verdict else "No verdict\n") + text.partition("\n")[2]
    return text, STATUS[verdict]


def _prepared(arguments: Namespace, *more: str) -> RunEvaluation:
    names = ("env", "map", "transfer", "engine", "delta", "cost_limit", "action_mode", "seed", "device", *more)
    return prepare_evaluation(Path(arguments.run), **given(arguments, *names))


def _on_signal(requirements: dict[str, Requirement], arguments: Namespace) -> dict[str, Requirement]:
    signal = arguments.fail_on or arguments.cost
    return {name: replace(each, cost=signal or each.cost) for name, each in requirements.items()}


def _plan_elsewhere(arguments: Namespace) -> Certification:
    """For a policy that is not a run's."""
    for name in given(arguments, "jobs", "ray", "keep"):
        raise InputError(f"--{name} is for a run folder. Leave it out: the episodes use every core already.")
    if not (arguments.env or arguments.map):
        raise InputError(f"Say where {arguments.run} is to act, with --env ID or --env MODULE:FACTORY.")
    engine = open_engine(arguments.env, arguments.engine, arguments.map)
    policy = open_policy(arguments.run, arguments.trust)
    check_same_task(policy.task, engine.task, arguments.transfer, "--transfer")
    bounds = given(arguments, "delta", "cost_limit")
    stated = (
        Config("" if engine.arrival else engine.task, **bounds).all_requirements
        if bounds and (arguments.cost_limit is not None or not policy.requirements)
        else None
    )
    requirements = _on_signal(dict(requirements_for(policy, stated, arguments.delta)), arguments)
    confidence = CONFIDENCE if arguments.confidence is None else arguments.confidence
    how = arguments.episodes, arguments.seed, confidence, arguments.sequential, arguments.action_mode or "mean"
    return plan_certification(policy, engine, requirements, *how, arguments.min_return)


def evaluate(arguments: Namespace) -> tuple[str, int]:
    conditions, workers = conditions_of(arguments.vary or []), Workers(arguments.ray, arguments.jobs)
    with Display() as display:
        source: Source = run_episodes
        if is_run(arguments.run):
            for name in given(arguments, "cost", "fail_on"):
                raise InputError(f"A run knows what its cost is. Leave --{name.replace('_', '-')} out.")
            evaluation = _prepared(arguments, "episodes", "sequential", "confidence", "min_return")
            plan, has_bound = evaluation.plan, evaluation.config.has_bound
            if given(arguments, "ray", "jobs", "keep"):
                source = Spread(evaluation.run, workers, arguments.keep, display.on_note, arguments.device or "auto")
        else:
            plan, has_bound = _plan_elsewhere(arguments), True
        if not conditions:
            return judged(certify_and_save(plan, arguments.csv, display.on_episodes, source), arguments.json, has_bound)
        return _vary(arguments, plan, conditions, display, source, has_bound)


def _vary(
    arguments: Namespace, plan: Certification, conditions: list, display: Display, source: Source, has_bound: bool
) -> tuple[str, int]:
    # Late, so that other commands do not wait for matplotlib.
    from saferl_dual.viz.charts import conditions_chart
    from saferl_dual.viz.figures import to_png

    picture = arguments.plot or next(path for number in count(1) if not (path := Path(f"vary-{number}.png")).exists())
    check_new(picture)
    certificates = []
    for (key, value), each in zip(conditions, varied(plan, conditions), strict=True):
        stage = partial(display.on_episodes, stage=f"Certifying at {key} = {value}:")
        certificates.append(each.run(stage, source)[0])
    write_output(picture, to_png(conditions_chart(certificates)))
    display.on_note(f"The picture is {picture}." + ("" if has_bound else f" {_NO_BOUND}"))
    verdict = worst(stated_verdict(each, has_bound) for each in certificates)
    result = {
        "verdict": verdict,
        "confidence": plan.confidence,
        "certificates": [each.to_dict() for each in certificates],
    }
    text = (
        json.dumps(result, indent=2) if arguments.json else describe_conditions(certificates, verdict, plan.confidence)
    )
    return text, STATUS[verdict]


def compare(arguments: Namespace) -> tuple[str, int]:
    names = arguments.a, arguments.b
    configs = [read_config(RunFolder.open(Path(name))) for name in names if is_run(name)]
    if configs and (arguments.map or describes_navigation(arguments.env)):
        engine = engine_of(moved(configs[0], arguments.env, arguments.map))
    elif not arguments.map and arguments.env in (None, *(each.task for each in configs[:1])):
        places = {(each.task, repr(engine_of(each).description) if each.world else each.course) for each in configs}
        if len(places) != 1 and not (arguments.env and configs):
            raise InputError("Say where both policies are to act, with --env ID or --env MODULE:FACTORY.")
        require_named(config := configs[0], arguments.env)
        engine = engine_of(config).on(arguments.engine or config.certificate.engine)
    else:
        engine = open_engine(arguments.env, arguments.engine, arguments.map)
    device = str(engine.choose_device(arguments.device or "auto"))
    policies: list[Policy] = [open_policy(name, arguments.trust, device) for name in names]
    options = given(arguments, "episodes", "seed", "confidence", "action_mode", "csv")
    if arguments.fail_on or arguments.cost:
        options["requirements"] = _on_signal(with_delta({}, USUAL_DELTA), arguments)
    with Display() as display:
        progress = partial(display.on_episodes, stage="Comparing")
        comparison = compare_policies(policies[0], policies[1], engine, on_progress=progress, **options)
    return json.dumps(comparison.to_dict(), indent=2) if arguments.json else describe_comparison(comparison), 0


def replay(arguments: Namespace) -> tuple[str, int]:
    from saferl_dual.workflows.replay import replay

    evaluation = _prepared(arguments)
    target = arguments.out or arguments.run / "replay.gif"
    if not (shown := replay(evaluation, target, arguments.numbers or [0], arguments.failures)):
        return f"None of the {evaluation.settings.episodes:,} episodes failed, so there is nothing to show.", 0
    lines = (f"  episode {each.number}: seed {each.seed}, cost {each.cost:g}" for each in shown)
    return "\n".join([f"Wrote {target}.", *lines]), 0
