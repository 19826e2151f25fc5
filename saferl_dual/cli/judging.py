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
from saferl_dual.cli.wording import describe_comparison, describe_varied
from saferl_dual.errors import InputError
from saferl_dual.evaluation.certificate import Certificate, stated_verdict
from saferl_dual.evaluation.certification import Certification
from saferl_dual.evaluation.decidability import warn_of_what_cannot_be_met
from saferl_dual.evaluation.episodes import Source, run_episodes
from saferl_dual.files.disk import check_new, write_new
from saferl_dual.files.settings import parse_setting
from saferl_dual.stats.verdicts import worst
from saferl_dual.viz.sentences import describe_certificate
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
    if not has_bound:
        print(_NO_BOUND, file=sys.stderr)
    text = json.dumps(certificate.to_dict(), indent=2) if as_json else describe_certificate(certificate)
    verdict = stated_verdict(certificate, has_bound)
    if not (has_bound or as_json):
        text = (f"Verdict on the return: {verdict}\n" if verdict else "No verdict\n") + text.partition("\n")[2]
    return text, STATUS[verdict]


def _changes(arguments: Namespace) -> Changes:
    """What the flags name, and over that what `--set` does."""
    flags = {name: getattr(arguments, name) for name in _CHANGE_FLAGS if hasattr(arguments, name)}
    settings = dict(map(parse_setting, arguments.set or []))
    for key in settings:
        check_is_specified(key)
    return named_changes(arguments.env, maps=arguments.map, **flags).with_settings(**settings)


def evaluate(arguments: Namespace) -> tuple[str, int]:
    changes = _changes(arguments)
    conditions = conditions_of(arguments.vary or [])
    workers = Workers(arguments.ray, arguments.jobs)
    with Display() as display:
        source: Source = run_episodes
        if is_run(arguments.run):
            options = given(arguments, "episodes", "sequential", "seed", "device")
            evaluation = prepare_evaluation(Path(arguments.run), changes, **options)
            question = evaluation.question
            plan = evaluation.plan
            if given(arguments, "ray", "jobs", "keep"):
                source = Spread(evaluation.run, workers, arguments.keep, display.on_note, arguments.device or "auto")
        else:
            for name in given(arguments, "jobs", "ray", "keep"):
                raise InputError(f"--{name} is for a run folder. Leave it out: the episodes use every core already.")
            question = specify(open_policy(arguments.run, arguments.trust), changes)
            plan = question.certification(arguments.episodes, arguments.sequential, arguments.seed)
        if conditions:
            return _vary(arguments, plan, varied(question, changes, plan, conditions), display, source)
        certificate = certify_and_save(plan, arguments.csv, display.on_episodes, source)
    return judged(certificate, arguments.json, plan.specification.has_bound)


def _vary(
    arguments: Namespace, base: Certification, plans: list[Certification], display: Display, source: Source
) -> tuple[str, int]:
    picture = arguments.plot or next(path for number in count(1) if not (path := Path(f"vary-{number}.png")).exists())
    check_new(picture)
    specification = base.specification
    warn_of_what_cannot_be_met(specification, base.policy, base.settings, base.seed)
    certificates = []
    for plan in plans:
        [(key, value)] = (plan.varied or {}).items()
        certificate, _ = plan.run(partial(display.on_episodes, stage=f"Certifying at {key} = {value}:"), source)
        certificates.append(certificate)
    idle_keys = [f"Every value of {key} gave the very same episodes." for key in unchanged_by(certificates)]
    certificates = [replace(each, warnings=(*each.warnings, *idle_keys)) for each in certificates]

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
    """Returns where the picture is, or why it is not. The verdict is printed either way."""
    # Late, so that other commands do not wait for matplotlib.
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
    return json.dumps(comparison.to_dict(), indent=2) if arguments.json else describe_comparison(comparison), 0


def replay(arguments: Namespace) -> tuple[str, int]:
    from saferl_dual.workflows.replay import replay

    evaluation = prepare_evaluation(arguments.run, _changes(arguments), **given(arguments, "seed", "device"))
    target = arguments.out or arguments.run / "replay.gif"
    shown = replay(evaluation, target, arguments.numbers or [0], arguments.failures)
    if not shown:
        return f"None of the {evaluation.settings.episodes:,} episodes failed, so there is nothing to show.", 0
    lines = (f"  episode {each.number}: seed {each.seed}, cost {each.cost:g}" for each in shown)
    return "\n".join([f"Wrote {target}.", *lines]), 0
