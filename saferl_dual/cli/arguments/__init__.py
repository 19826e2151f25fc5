"""The commands and their flags. It imports nothing heavy, so that help and mistakes are answered at once.

To add a command, write a function that adds its flags, list it in `_COMMANDS`, and write the function that runs it.
"""

import argparse
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from saferl_dual import __version__
from saferl_dual.cli.arguments import judging, policies, supervised
from saferl_dual.cli.arguments.parser import Parser
from saferl_dual.errors import check_choice


class _Command(NamedTuple):
    # The module of `saferl_dual.cli` whose function of the command's name runs it.
    module: str
    add_flags: Callable[[Parser], None]
    summary: str
    # Refuses flags that do not go together. It gets the names of those that were given.
    check_combination: Callable[[Parser, set[str]], None] | None = None


_COMMANDS = {
    "train": _Command(
        "policies",
        policies.add_train,
        "Train a policy, keep the best feasible checkpoint, and certify it once.",
        policies.check_train,
    ),
    "frontier": _Command(
        "policies", policies.add_frontier, "Train for several δ and seeds, and draw return against risk."
    ),
    "evaluate": _Command(
        "judging",
        judging.add_evaluate,
        "Certify a policy, or a log. With no option, a run repeats its own certificate.",
        judging.check_evaluate,
    ),
    "compare": _Command(
        "judging", judging.add_compare, "Run two policies on the same episode seeds, and bound their differences."
    ),
    "replay": _Command(
        "judging",
        judging.add_replay,
        "Write episodes of a run's certificate as a GIF, or run its policy over a ROS bag.",
        judging.check_replay,
    ),
    "report": _Command("policies", policies.add_report, "Write one HTML page about a run or a frontier."),
    "export": _Command(
        "policies",
        policies.add_export,
        "Write a run's policy as an ONNX graph, or as a ROS 2 package.",
        policies.check_export,
    ),
    "check": _Command(
        "policies",
        policies.add_check,
        "Step an environment, and report what would corrupt training. Exits with 2 on a problem.",
    ),
    "bench": _Command(
        "policies", policies.add_bench, "Measure speed beside Safety-Gymnasium as shipped and stock SB3 PPO."
    ),
    "classify": _Command(
        "supervised",
        supervised.add_classify,
        "Train a classifier on a CSV file under requirements such as a least recall, and test it on held-out rows.",
    ),
    "fair": _Command(
        "supervised",
        supervised.add_fair,
        "Train a classifier that treats groups alike on a CSV file, and test it on held-out rows.",
    ),
    "predict": _Command(
        "supervised",
        supervised.add_predict,
        "Copy a CSV file's rows, with a column `prediction` from a model of `classify` or `fair`.",
    ),
    "solve": _Command(
        "supervised",
        supervised.add_solve,
        "Solve a supervised problem from its config, such as those in configs/supervised.",
    ),
}


def _parsers() -> tuple[Parser, dict[str, Parser]]:
    """Return the program's parser, and that of each command."""
    parser = Parser(prog="saferl-dual", description="State a requirement, train under it, and test it on fresh data.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in _COMMANDS.items():
        command.add_flags(subparsers.add_parser(name, help=command.summary, description=command.summary))
    return parser, dict(subparsers.choices)


def _with_negative_values_joined(words: Sequence[str]) -> list[str]:
    """Join each negative number to its flag with =, because argparse takes one such as -1e3 for an option."""
    joined: list[str] = []
    for word in words:
        if joined and re.fullmatch(r"--[\w-]+", joined[-1]) and re.match(r"-\.?\d", word):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def parse(words: Sequence[str]) -> argparse.Namespace:
    """Return the checked arguments. The function `command` in the module `module` of `saferl_dual.cli` runs them."""
    parser, command_parsers = _parsers()
    if words and not words[0].startswith("-"):
        check_choice("command", words[0], command_parsers)
        command_parsers[words[0]].check_flags(words[1:])
    arguments = parser.parse_args(_with_negative_values_joined(words))

    command = _COMMANDS[arguments.command]
    if command.check_combination:
        given = {name for name, value in vars(arguments).items() if value is not None and value is not False}
        command.check_combination(command_parsers[arguments.command], given - {"command", "json"})
    arguments.module = command.module
    if arguments.command == "evaluate" and arguments.log:
        arguments.module = "logs"
    return arguments
