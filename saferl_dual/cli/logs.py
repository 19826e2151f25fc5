"""The command `evaluate --log`, which judges episodes that were run elsewhere."""

import json
from argparse import Namespace

from saferl_dual.cli.shared import STATUS, given
from saferl_dual.viz.sentences import claim_of, verdict_line
from saferl_dual.workflows.log import LogCertificate, certify_log


def evaluate(arguments: Namespace) -> tuple[str, int]:
    options = given(arguments, "cost", "confidence", "episodes", "sequential", "encoding")
    layout = given(arguments, "group_by", "done", "step", "row_per_episode")
    log = certify_log(arguments.log, arguments.delta, **options, **layout)
    status = STATUS[log.verdict]
    if arguments.json:
        return json.dumps(log.to_dict(), indent=2), status
    return describe_log(log), status


def describe_log(log: LogCertificate) -> str:
    claim = claim_of("P(collision in an episode)", "chance", log.constraints["collision"], log.confidence)
    lines = [
        verdict_line(log.verdict),
        f"{claim}.",
        f"Seen in {log.collisions:,} of {log.episodes:,} episodes ({log.estimate:.3g}).",
    ]
    if log.more_episodes:
        lines.append(f"It would be met after {log.more_episodes:,} more episodes with no collision.")
    lines.extend(log.warnings)
    return "\n  ".join(lines)
