"""The flags of the commands that run a policy's episodes, or judge a log."""

from pathlib import Path

from saferl_dual.cli.arguments.common import (
    add_engine_and_device,
    add_json,
    add_map,
    add_ranges,
    add_robot,
    add_workers,
)
from saferl_dual.cli.arguments.parser import Parser, as_typed, whole_number, whole_numbers

_POLICIES = "a run folder, FILE.onnx, FILE.zip or module:function"
_ONLY_WITH_LOG = ("encoding", "group_by", "done", "step", "row_per_episode")
_ALLOWED_WITH_LOG = {"log", "cost", "delta", "confidence", "sequential", "episodes", *_ONLY_WITH_LOG}


def add_evaluate(parser: Parser) -> None:
    parser.add_argument("run", nargs="?", metavar="POLICY", help=_POLICIES)
    add_ranges(parser)
    parser.add_argument("--sequential", action="store_true", help="stop as soon as the episodes decide")
    parser.add_argument("--vary", action="append", metavar="KEY=V,V", help="such as action_noise=0,0.1,0.2")
    parser.add_argument("--plot", type=Path, metavar="FILE.png", help="with --vary (default: vary-1.png)")
    _add_log_flags(parser)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep finished pieces here, for a rerun to skip")
    add_workers(parser)
    _add_test_flags(parser)
    _add_bounds(parser)
    _add_conditions(parser)
    add_robot(parser)


def check_evaluate(parser: Parser, given: set[str]) -> None:
    if "log" in given:
        extra = given - _ALLOWED_WITH_LOG
        if extra:
            parser.error(f"a log's episodes have been run already, so leave {as_typed(min(extra))} out")
    elif "run" not in given:
        parser.error("give POLICY, or --log FILE.csv")
    if {"vary", "csv"} <= given:
        parser.error("a table holds the episodes of one condition, so give --csv or --vary")
    parser.check_needs(given, log="delta", plot="vary")
    parser.check_needs(given, **dict.fromkeys(_ONLY_WITH_LOG, "log"))


def add_compare(parser: Parser) -> None:
    parser.add_argument("a", metavar="A", help=_POLICIES)
    parser.add_argument("b", metavar="B", help="likewise")
    _add_test_flags(parser)
    _add_conditions(parser)
    add_robot(parser)


def add_replay(parser: Parser) -> None:
    which = parser.add_mutually_exclusive_group()
    which.add_argument(
        "--episodes", dest="numbers", type=whole_numbers, metavar="E,E,...", help="by number (default: 0)"
    )
    which.add_argument(
        "--failures", type=whole_number, nargs="?", const=3, metavar="N", help="the first that fail (default: 3)"
    )
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="default: RUN/replay.gif; with --bag, it may be a .csv"
    )
    parser.add_argument("run", type=Path, metavar="RUN")
    parser.add_argument("--bag", metavar="BAG", help="run the policy, or FILE.onnx, over a ROS bag instead")
    parser.add_argument("--robot", metavar="NAV2.yaml", help="Nav2's parameters, for the footprint and the limits")
    _add_bounds(parser)
    _add_conditions(parser)


def check_replay(parser: Parser, given: set[str]) -> None:
    extra = given - {"run", "bag", "out"}
    if "bag" in given and extra:
        flag = as_typed(min(extra)).replace("--numbers", "--episodes")
        parser.error(f"a replay over a bag simulates nothing, so leave {flag} out")


def _add_log_flags(parser: Parser) -> None:
    parser.add_argument("--log", type=Path, metavar="FILE.csv", help="judge the episodes in this file")
    parser.add_argument(
        "--group-by", action="append", metavar="COLUMN", help="the log's rows are steps of the episode this names"
    )
    parser.add_argument("--done", action="append", metavar="COLUMN", help="marks an episode's last step in the log")
    parser.add_argument("--step", metavar="COLUMN", help="the log's step counter, which restarts with each episode")
    parser.add_argument("--row-per-episode", action="store_true", help="each row of the log is a whole episode")
    parser.add_argument("--encoding", metavar="NAME", help="the log's (default: UTF-8, UTF-16 or cp1252)")


def _add_test_flags(parser: Parser) -> None:
    """Add the flags that set up the statistical test and its output."""
    parser.add_argument(
        "--episodes",
        type=whole_number,
        help="default: max(4,000, 100/δ) natively, else 50/δ; with --log, the count that was fixed beforehand",
    )
    parser.add_argument("--confidence", type=float, help="default: the stored one, or 0.95")
    signal = parser.add_mutually_exclusive_group()
    signal.add_argument("--cost", metavar="NAME", help='the key of info, or a log\'s column (default: "cost")')
    signal.add_argument("--fail-on", choices=["terminated"], help="a termination is the collision")
    parser.add_argument("--csv", type=Path, metavar="FILE", help="a new file for the table of episodes")
    parser.add_argument("--trust", action="store_true", help="open an SB3 .zip, which can run any code")
    add_json(parser)


def _add_bounds(parser: Parser) -> None:
    parser.add_argument("--transfer", action="store_true", help="allow a task that the run was not trained on")
    parser.add_argument("--delta", type=float, help="the bound to test; an augmented policy gets the λ for it")
    parser.add_argument("--cost-limit", type=float, help="likewise, for the expected cost")


def _add_conditions(parser: Parser) -> None:
    """Add the flags that say where and how the episodes run."""
    parser.add_argument("--env", help="an id, CONFIG.toml or module:factory; a run's own factory must be named again")
    add_map(parser)
    parser.add_argument("--set", action="append", metavar="KEY=VALUE", help="such as robot.delay=0.2")
    parser.add_choice("--action-mode", "mean", "sample", help="default: the stored one, or mean")
    parser.add_argument("--seed", type=whole_number, help="chooses the episodes (default: the run's, or drawn)")
    add_engine_and_device(parser)
