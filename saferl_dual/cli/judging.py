"""The commands that run episodes. Each returns what to print and the exit status."""

import json
import sys
from argparse import Namespace
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

from saferl_dual.cli.display import Display
from saferl_dual.cli.shared import STATUS, given, print_note
from saferl_dual.cli.wording import describe_comparison, describe_varied
from saferl_dual.errors import InputError
from saferl_dual.evaluation.certificate import Certificate, stated_verdict
from saferl_dual.evaluation.certification import Certification
from saferl_dual.evaluation.decidability import warn_of_what_cannot_be_met
from saferl_dual.evaluation.episodes import Source, run_episodes
from saferl_dual.files.disk import check_new, write_new
from saferl_dual.files.settings import parse_setting
from saferl_dual.runs.settings import with_robot_files
from saferl_dual.stats.verdicts import worst
from saferl_dual.viz.sentences import describe_certificate, describe_choice
from saferl_dual.workflows.bag_replay import replay_bag
from saferl_dual.workflows.certify import certify_and_save
from saferl_dual.workflows.compare import compare_policies
from saferl_dual.workflows.evaluate import prepare_evaluation
from saferl_dual.workflows.jobs import Workers
from saferl_dual.workflows.policies import is_run, open_policy
from saferl_dual.workflows.specification.changes import Changes, check_is_specified, named_changes
from saferl_dual.workflows.specification.question import specify
from saferl_dual.workflows.spread import Spread
from saferl_dual.workflows.vary import conditions_of, unchanged_by, varied

_CHANGE_FLAGS = (
    "engine",
    "confidence",
    "action_mode",
    "cost",
    "fail_on",
    "transfer",
    "delta",
    "cost_limit",
    "worst_cost",
    "min_return",
    "worst_return",
)
_NO_BOUND = "No bound was given, so there is nothing to judge in the risk: δ is only a yardstick."


def judged(certificate: Certificate, as_json: bool, has_bound: bool = True) -> tuple[str, int]:
    """Return what to print for a certificate, and the exit status."""
    if not has_bound:
        print(_NO_BOUND, file=sys.stderr)
    verdict = stated_verdict(certificate, has_bound)
    status = STATUS[verdict]
    if as_json:
        return json.dumps(certificate.to_dict(), indent=2), status
    text = describe_certificate(certificate)
    if certificate.choice:
        text += f"\n{describe_choice(certificate.choice, certificate)}"
    if has_bound:
        return text, status
    # The first line has a verdict on a bound that the user did not state.
    details = text.partition("\n")[2]
    if verdict:
        return f"Verdict on the return: {verdict}\n{details}", status
    return f"No verdict\n{details}", status


def _changes(arguments: Namespace) -> Changes:
    """Return the changes that the flags name. `--set` overrides the other flags."""
    flags = {name: getattr(arguments, name) for name in _CHANGE_FLAGS if hasattr(arguments, name)}
    settings = dict(map(parse_setting, arguments.set or []))
    for key in settings:
        check_is_specified(key)
    if arguments.robot is not None or arguments.bag is not None:
        settings = with_robot_files({}, arguments.robot, arguments.bag, settings, print_note)
    return named_changes(arguments.env, maps=arguments.map, **flags).with_settings(**settings)


def evaluate(arguments: Namespace) -> tuple[str, int]:
    changes = _changes(arguments)
    conditions = conditions_of(arguments.vary or [])
    workers = Workers(arguments.ray, arguments.jobs)
    worker_flags = list(given(arguments, "jobs", "ray", "keep"))
    with Display() as display:
        source: Source = run_episodes
        if is_run(arguments.run):
            options = given(arguments, "episodes", "sequential", "seed", "device")
            evaluation = prepare_evaluation(Path(arguments.run), changes, **options)
            question = evaluation.question
            plan = evaluation.plan
            if worker_flags:
                source = Spread(evaluation.run, workers, arguments.keep, display.on_note, arguments.device or "auto")
        else:
            if worker_flags:
                name = worker_flags[0]
                raise InputError(f"--{name} is for a run folder. Leave it out: the episodes use every core already.")
            question = specify(open_policy(arguments.run, arguments.trust), changes)
            plan = question.certification(arguments.episodes, arguments.sequential, arguments.seed)
        if conditions:
            return _vary(arguments, plan, varied(question, changes, plan, conditions), display, source)
        certificate = certify_and_save(plan, arguments.csv, display.on_episodes, source)
    return judged(certificate, arguments.json, plan.specification.has_bound)


def _unused_picture() -> Path:
    candidates = (Path(f"vary-{number}.png") for number in count(1))
    return next(path for path in candidates if not path.exists())


def _vary(
    arguments: Namespace, base: Certification, plans: list[Certification], display: Display, source: Source
) -> tuple[str, int]:
    picture = arguments.plot or _unused_picture()
    check_new(picture)
    specification = base.specification
    warn_of_what_cannot_be_met(specification, base.policy, base.settings, base.seed)
    certificates = []
    for plan in plans:
        [(key, value)] = (plan.varied or {}).items()
        certificate, _ = plan.run(partial(display.on_episodes, stage=f"Certifying at {key} = {value}:"), source)
        certificates.append(certificate)
    no_effect = [f"Every value of {key} gave the very same episodes." for key in unchanged_by(certificates)]
    certificates = [replace(each, warnings=(*each.warnings, *no_effect)) for each in certificates]

    display.on_note(_draw(picture, certificates))
    if not specification.has_bound:
        display.on_note(_NO_BOUND)
    verdict = worst(stated_verdict(each, specification.has_bound) for each in certificates)
    if not arguments.json:
        return describe_varied(certificates, verdict, base), STATUS[verdict]
    result = {
        "verdict": verdict,
        "confidence": specification.confidence,
        "certificates": [each.to_dict() for each in certificates],
    }
    return json.dumps(result, indent=2), STATUS[verdict]


def _draw(picture: Path, certificates: list[Certificate]) -> str:
    """Write the chart, and say where it is or why it is not saved. The verdict is printed either way."""
    # Imported late, so that other commands do not wait for matplotlib.
    from saferl_dual.viz.charts import conditions_chart
    from saferl_dual.viz.figures import to_png

    try:
        return f"The picture is {write_new(picture, to_png(conditions_chart(certificates)))}."
    except InputError as error:
        return f"Warning: the picture is not saved. {error}"


def compare(arguments: Namespace) -> tuple[str, int]:
    a = open_policy(arguments.a, arguments.trust, arguments.device or "auto")
    b = open_policy(arguments.b, arguments.trust, arguments.device or "auto")
    with Display() as display:
        progress = partial(display.on_episodes, stage="Comparing")
        comparison = compare_policies(
            (a, b), _changes(arguments), arguments.episodes, arguments.seed, arguments.csv, progress
        )
    if arguments.json:
        return json.dumps(comparison.to_dict(), indent=2), 0
    return describe_comparison(comparison), 0


def _replay_bag(arguments: Namespace) -> tuple[str, int]:
    target = arguments.out
    if not target:
        folder = arguments.run if is_run(arguments.run) else arguments.run.parent
        target = folder / "replay.gif"
    replayed = replay_bag(arguments.run, arguments.bag, target)
    return f"{replayed}\nWrote {target}.", 0


def replay(arguments: Namespace) -> tuple[str, int]:
    from saferl_dual.workflows.replay import replay

    if arguments.bag is not None:
        return _replay_bag(arguments)
    evaluation = prepare_evaluation(arguments.run, _changes(arguments), **given(arguments, "seed", "device"))
    target = arguments.out or arguments.run / "replay.gif"
    shown = replay(evaluation, target, arguments.numbers or [0], arguments.failures)
    if not shown:
        return f"None of the {evaluation.settings.episodes:,} episodes failed, so there is nothing to show.", 0
    lines = (f"  episode {each.number}: seed {each.seed}, cost {each.cost:g}" for each in shown)
    return "\n".join([f"Wrote {target}.", *lines]), 0
