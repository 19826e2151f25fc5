"""The flags of the commands that train policies and hand them on."""

from pathlib import Path

from saferl_dual.cli.arguments.common import (
    add_engine_and_device,
    add_json,
    add_map,
    add_ranges,
    add_robot,
    add_workers,
)
from saferl_dual.cli.arguments.parser import Parser, as_typed, numbers, whole_number

_TASKS = "a Safety-Gymnasium or Gymnasium id, module:factory, navigation, or CONFIG.toml"


def add_train(parser: Parser) -> None:
    parser.add_argument("task", nargs="?", metavar="TASK", help=_TASKS)
    parser.add_argument("--delta", type=float, help="the bound on the chance of any collision in an episode")
    parser.add_argument("--cost-limit", type=float, help="the bound on the expected cost of an episode")
    add_ranges(parser)
    parser.add_argument("--out", type=Path, metavar="RUN", help="a new or empty folder")
    parser.add_argument("--target", type=float, help="the risk that training aims at (default: 0.6 δ or less)")
    parser.add_argument("--seed", type=whole_number, help="default: 0; with --seeds, the first")
    parser.add_argument(
        "--budget", type=whole_number, metavar="N", help="the most simulator steps of a whole run, with its certificate"
    )
    parser.add_argument(
        "--seeds", type=whole_number, metavar="N", help="a run for each of N seeds, each with the whole --budget"
    )
    parser.add_argument("--jobs", type=whole_number, metavar="N", help="with --seeds: how many at once (default: 1)")

    method = parser.add_mutually_exclusive_group()
    method.add_argument(
        "--augmented", action="store_const", const=True, help="one policy for every δ, with λ as an input"
    )
    method.add_argument("--penalty", type=float, metavar="W", help="a baseline: fix λ at W")
    method.add_argument(
        "--unconstrained", dest="penalty", action="store_const", const=0.0, help="a baseline: --penalty 0"
    )

    parser.add_argument(
        "--controller",
        metavar="MODULE:NAME|FILE|RUN",
        help="start from the controller that you have, and compare with it",
    )
    parser.add_argument("--trust", action="store_true", help="with --controller: open a .zip, which can run any code")
    parser.add_argument("--resume", type=Path, metavar="RUN", help="go on with a run that was interrupted")
    parser.add_argument("--env", metavar="MODULE:FACTORY", help="with --resume: name the run's factory again")
    parser.add_argument("--init-from", type=Path, metavar="RUN", help="start from a finished run's networks")
    parser.add_choice("--multipliers", "keep", "reset", help="with --init-from: what becomes of λ (default: keep)")
    parser.add_argument("--transfer", action="store_true", help="with --init-from: allow another task")
    _add_training_flags(parser)


def check_train(parser: Parser, given: set[str]) -> None:
    if {"resume", "seeds"} <= given:
        parser.error("to go on with several seeds, give their first command again, with no --resume")
    if "resume" in given:
        extra = given - {"resume", "env", "device", "controller", "trust"}
        if extra:
            flag = as_typed(min(extra))
            parser.error(f"a resumed run keeps its own settings, so leave {flag} out, or use --init-from")
    elif "out" not in given or not {"task", "map", "robot", "bag"} & given:
        parser.error("give TASK and --out RUN, or --resume RUN")
    if {"controller", "init_from"} <= given:
        parser.error("training starts from --controller or from --init-from, so give only one of the two")
    parser.check_needs(given, env="resume", trust="controller", multipliers="init_from", transfer="init_from")
    parser.check_needs(given, jobs="seeds")


def add_frontier(parser: Parser) -> None:
    parser.add_argument("task", metavar="TASK", help=_TASKS)
    parser.add_argument("--deltas", type=numbers, default=[], metavar="D,D,...", help="such as 0.2,0.05,0.01")
    parser.add_argument("--penalties", type=numbers, default=[], metavar="W,W,...", help="fixed λ to compare with")
    parser.add_argument("--seeds", type=whole_number, default=3, metavar="N", help="how many for each (default: 3)")
    parser.add_argument("--seed", type=whole_number, help="the first (default: 1)")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="finished runs in it are skipped")
    add_workers(parser)
    _add_training_flags(parser)


def add_report(parser: Parser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN|DIR")
    parser.add_argument("--out", type=Path, metavar="FILE", help="default: report.html in that folder")
    _add_factory(parser)


def add_export(parser: Parser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN")
    parser.add_argument("--onnx", type=Path, metavar="FILE", help="a file that does not exist yet")
    parser.add_argument("--ros", type=Path, metavar="DIR", help="a new or empty folder, for a ROS 2 package")
    parser.add_argument("--delta", type=float, help="fix an augmented policy's λ for this bound, and certify it")
    parser.add_argument("--cost-limit", type=float, metavar="C", help="likewise, if it was trained with one")
    _add_factory(parser)


def check_export(parser: Parser, given: set[str]) -> None:
    if not {"onnx", "ros"} & given:
        parser.error("give --onnx FILE, or --ros DIR")


def add_check(parser: Parser) -> None:
    parser.add_argument("task", metavar="ENV", help=_TASKS)
    parser.add_argument("--cost", action="append", metavar="KEY", help="a key of info to read; may be repeated")
    parser.add_argument("--delta", type=float, help="the cost is a collision, whose chance will be bounded")
    parser.add_argument("--cost-limit", type=float, help="the cost's mean will be bounded")
    _add_settings(parser)
    add_json(parser)


def add_bench(parser: Parser) -> None:
    add_json(parser)


def _add_training_flags(parser: Parser) -> None:
    parser.add_argument(
        "--steps", type=whole_number, help="steps of training (default: the recipe's, or while it gains)"
    )
    parser.add_choice("--algorithm", "ppo", "sac", help="the learner (default: sac under a small --budget, else ppo)")
    parser.add_argument("--effort", type=float, metavar="X", help="train X times as long, for more return")
    parser.add_argument(
        "--memory", action="store_const", const=True, help="a recurrent policy, for what one observation does not show"
    )
    _add_settings(parser)
    add_map(parser)
    add_engine_and_device(parser)
    add_json(parser)


def _add_settings(parser: Parser) -> None:
    parser.add_choice("--fail-on", "terminated", help='a termination is the collision, and not info["cost"]')
    add_robot(parser)
    parser.add_argument("--set", action="append", metavar="KEY=VALUE", help="any config key, such as ppo.gamma=0.995")


def _add_factory(parser: Parser) -> None:
    parser.add_argument("--env", metavar="MODULE:FACTORY", help="the run's factory again, to run episodes")
