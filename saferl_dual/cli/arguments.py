"""The commands and their flags. It imports nothing heavy, so that help and mistakes are answered at once."""

import argparse
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from saferl_dual import __version__
from saferl_dual.errors import InputError, check_choice, unknown

_TASKS = "a Safety-Gymnasium or Gymnasium id, module:factory, navigation, or CONFIG.toml"
_POLICIES = "a run folder, FILE.onnx, FILE.zip or module:function"
_EXITS = "Exit status: 0 met or nothing to judge, 2 bad input, 3 not met, 4 undecided, 1 anything else."


class _Parser(argparse.ArgumentParser):
    """Reports a mistake in one message, with the nearest name."""

    def __init__(self, **kwargs: Any) -> None:
        # A prefix that is unique today would break scripts when a flag is added.
        super().__init__(allow_abbrev=False, epilog=_EXITS, **kwargs)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")

    def check_flags(self, words: Sequence[str]) -> None:
        flags = [flag for action in self._actions for flag in action.option_strings]
        for word in words:
            if word.startswith("--") and word != "--":
                check_choice("option", word.partition("=")[0], flags)

    def add_choice(self, flag: str, *options: str, help: str) -> None:
        def choose(word: str) -> str:
            if word not in options:
                raise argparse.ArgumentTypeError(str(unknown("value", word, options)).rstrip(".?"))
            return word

        self.add_argument(flag, type=choose, metavar="|".join(options), help=help)

    def add_json(self) -> None:
        self.add_argument("--json", action="store_true", help="print one JSON object on standard output")

    def add_engine_and_device(self) -> None:
        self.add_argument(
            "--engine", metavar="NAME", help="the simulator, such as native or mujoco (default: the fastest)"
        )
        self.add_choice("--device", "auto", "cpu", "cuda", help="default: auto, a GPU if there is one")

    def add_map(self) -> None:
        self.add_argument("--map", nargs="+", action="extend", metavar="MAP.yaml", help="ROS maps, for navigation")

    def add_settings(self) -> None:
        self.add_choice("--fail-on", "terminated", help='a termination is the collision, and not info["cost"]')
        self.add_argument("--set", action="append", metavar="KEY=VALUE", help="any config key, such as ppo.gamma=0.995")

    def add_ranges(self) -> None:
        self.add_argument("--worst-cost", type=float, metavar="C", help="the most that one episode can cost")
        self.add_argument("--min-return", type=float, metavar="R", help="also require this mean return")
        self.add_argument("--worst-return", type=float, metavar="R", help="the least that one episode can return")

    def add_workers(self) -> None:
        self.add_argument("--jobs", type=whole_number, metavar="N", help="how many at once (default: one a core)")
        self.add_argument("--ray", metavar="ADDRESS", help="run the jobs on this Ray cluster")


def whole_number(word: str) -> int:
    """Also 2e6 and 2_000_000."""
    if not float(word).is_integer():
        raise ValueError(word)
    return int(float(word))


def numbers(word: str) -> list[float]:
    return [float(each) for each in word.split(",") if each.strip()]


def whole_numbers(word: str) -> list[int]:
    return [whole_number(each) for each in word.strip(", ").split(",")]


Add = Callable[[str, str], _Parser]


def _add_training(add: Add) -> None:
    train = add("train", "Train a policy, keep the best feasible checkpoint, and certify it once.")
    train.add_argument("task", nargs="?", metavar="TASK", help=_TASKS)
    train.add_argument("--delta", type=float, help="the bound on the chance of any collision in an episode")
    train.add_argument("--cost-limit", type=float, help="the bound on the expected cost of an episode")
    train.add_ranges()
    train.add_argument("--out", type=Path, metavar="RUN", help="a new or empty folder")
    train.add_argument("--target", type=float, help="the risk that training aims at (default: about 0.6 δ)")
    train.add_argument("--seed", type=whole_number, help="default: 0")
    method = train.add_mutually_exclusive_group().add_argument
    method("--augmented", action="store_const", const=True, help="one policy for every δ, with λ as an input")
    method("--penalty", type=float, metavar="W", help="a baseline: hold λ at W")
    method("--unconstrained", dest="penalty", action="store_const", const=0.0, help="a baseline: --penalty 0")
    train.add_argument("--resume", type=Path, metavar="RUN", help="go on with a run that was broken off")
    train.add_argument("--env", metavar="MODULE:FACTORY", help="with --resume: name the run's factory again")
    train.add_argument("--init-from", type=Path, metavar="RUN", help="start from a finished run's networks")
    train.add_choice("--multipliers", "keep", "reset", help="with --init-from: what becomes of λ (default: keep)")
    train.add_argument("--transfer", action="store_true", help="with --init-from: allow another task")

    frontier = add("frontier", "Train for several δ and seeds, and draw return against risk.")
    frontier.add_argument("task", metavar="TASK", help=_TASKS)
    frontier.add_argument("--deltas", type=numbers, default=[], metavar="D,D,...", help="such as 0.2,0.05,0.01")
    frontier.add_argument("--penalties", type=numbers, default=[], metavar="W,W,...", help="fixed λ to compare with")
    frontier.add_argument("--seeds", type=whole_number, default=3, metavar="N", help="how many for each (default: 3)")
    frontier.add_argument("--seed", type=whole_number, help="the first (default: 1)")
    frontier.add_argument("--out", type=Path, required=True, metavar="DIR", help="finished runs in it are skipped")
    frontier.add_workers()

    for command in (train, frontier):
        command.add_argument(
            "--steps", type=whole_number, help="simulator steps (default: the recipe's, or while it gains)"
        )
        command.add_argument("--effort", type=float, metavar="X", help="train X times as long, for more return")
        command.add_settings()
        command.add_map()
        command.add_engine_and_device()
        command.add_json()


def _add_judging(add: Add) -> None:
    evaluate = add("evaluate", "Certify a policy, or a log. With no option, a run repeats its own certificate.")
    evaluate.add_argument("run", nargs="?", metavar="POLICY", help=_POLICIES)
    evaluate.add_ranges()
    evaluate.add_argument("--sequential", action="store_true", help="stop as soon as the episodes decide")
    evaluate.add_argument("--vary", action="append", metavar="KEY=V,V", help="such as action_noise=0,0.1,0.2")
    evaluate.add_argument("--plot", type=Path, metavar="FILE.png", help="with --vary (default: vary-1.png)")
    evaluate.add_argument("--log", type=Path, metavar="FILE.csv", help="judge the episodes in this file")
    evaluate.add_argument(
        "--group-by", action="append", metavar="COLUMN", help="the log's rows are steps of the episode this names"
    )
    evaluate.add_argument("--done", action="append", metavar="COLUMN", help="marks an episode's last step in the log")
    evaluate.add_argument("--step", metavar="COLUMN", help="the log's step counter, which restarts with each episode")
    evaluate.add_argument("--row-per-episode", action="store_true", help="each row of the log is a whole episode")
    evaluate.add_argument("--encoding", metavar="NAME", help="the log's (default: UTF-8, UTF-16 or cp1252)")
    evaluate.add_argument("--keep", type=Path, metavar="DIR", help="keep finished pieces here, for a rerun to skip")
    evaluate.add_workers()

    compare = add("compare", "Run two policies on the same episode seeds, and bound their differences.")
    compare.add_argument("a", metavar="A", help=_POLICIES)
    compare.add_argument("b", metavar="B", help="likewise")

    for command in (evaluate, compare):
        command.add_argument(
            "--episodes",
            type=whole_number,
            help="default: max(4,000, 100/δ) natively, else 50/δ; with --log, the count that was fixed beforehand",
        )
        command.add_argument("--confidence", type=float, help="default: the stored one, or 0.95")
        signal = command.add_mutually_exclusive_group().add_argument
        signal("--cost", metavar="NAME", help='the key of info, or a log\'s column (default: "cost")')
        signal("--fail-on", choices=["terminated"], help="a termination is the collision")
        command.add_argument("--csv", type=Path, metavar="FILE", help="a new file for the table of episodes")
        command.add_argument("--trust", action="store_true", help="open an SB3 .zip, which can run any code")
        command.add_json()

    replay = add("replay", "Write episodes of a run's certificate as a GIF.")
    which = replay.add_mutually_exclusive_group().add_argument
    which("--episodes", dest="numbers", type=whole_numbers, metavar="E,E,...", help="by number (default: 0)")
    which("--failures", type=whole_number, nargs="?", const=3, metavar="N", help="the first that fail (default: 3)")
    replay.add_argument("--out", type=Path, metavar="FILE", help="default: RUN/replay.gif")

    replay.add_argument("run", type=Path, metavar="RUN")

    for command in (evaluate, replay):
        command.add_argument("--transfer", action="store_true", help="allow a task that the run was not trained on")
        command.add_argument("--delta", type=float, help="the bound to test; an augmented policy gets the λ for it")
        command.add_argument("--cost-limit", type=float, help="likewise, for the expected cost")
    for command in (evaluate, compare, replay):
        command.add_argument(
            "--env", help="an id, CONFIG.toml or module:factory; a run's own factory must be named again"
        )
        command.add_map()
        command.add_argument("--set", action="append", metavar="KEY=VALUE", help="such as robot.delay=0.2")
        command.add_choice("--action-mode", "mean", "sample", help="default: the stored one, or mean")
        command.add_argument("--seed", type=whole_number, help="chooses the episodes (default: the run's, or drawn)")
        command.add_engine_and_device()


def _add_others(add: Add) -> None:
    report = add("report", "Write one HTML page about a run or a frontier.")
    report.add_argument("run", type=Path, metavar="RUN|DIR")
    report.add_argument("--out", type=Path, metavar="FILE", help="default: report.html in that folder")

    export = add("export", "Write a run's policy as an ONNX graph.")
    export.add_argument("run", type=Path, metavar="RUN")
    export.add_argument("--onnx", type=Path, required=True, metavar="FILE", help="a file that does not exist yet")
    export.add_argument("--delta", type=float, help="fix an augmented policy's λ for this bound, and certify it")
    export.add_argument("--cost-limit", type=float, metavar="C", help="likewise, if it was trained with one")

    for command in (report, export):
        command.add_argument("--env", metavar="MODULE:FACTORY", help="the run's factory again, to run episodes")

    check = add("check", "Step an environment, and report what would corrupt training. Exits with 2 on a problem.")
    check.add_argument("task", metavar="ENV", help=_TASKS)
    check.add_argument("--cost", action="append", metavar="KEY", help="a key of info to read; may be repeated")
    check.add_argument("--delta", type=float, help="the cost is a collision, whose chance will be bounded")
    check.add_argument("--cost-limit", type=float, help="the cost's mean will be bounded")
    check.add_settings()
    check.add_json()

    add("bench", "Measure speed beside Safety-Gymnasium as shipped and stock SB3 PPO.").add_json()


def _add_supervised(add: Add) -> None:
    fair = add("fair", "Train a classifier that treats groups alike on a CSV file, and test it on held-out rows.")
    fair.add_argument("file", type=Path, metavar="FILE.csv")
    fair.add_argument("--label", required=True, metavar="COLUMN", help="what to predict; it has two classes")
    fair.add_argument("--group", required=True, action="append", metavar="COLUMN", help="may be repeated")
    fair.add_argument("--bound", required=True, type=float, metavar="C", help="on |a group's rate − the overall rate|")
    criteria = ("demographic_parity", "equal_opportunity", "equalized_odds")
    fair.add_choice("--criterion", *criteria, help="among which rows the rates are compared (default: the first)")
    fair.add_argument("--test", type=Path, metavar="FILE.csv", help="default: 30%% of the rows")
    fair.add_argument("--drop", action="append", metavar="COLUMN", help="no feature; may be repeated")
    fair.add_argument("--positive", metavar="CLASS", help="default: the larger number, or the later word")
    fair.add_argument("--intersect", action="store_true", help="each combination of the groups is a group too")
    fair.add_argument("--merge-rare", type=whole_number, metavar="ROWS", help="groups with fewer rows become one")
    fair.add_argument("--hide-group", action="store_true", help="keep the group columns out of the features")
    fair.add_argument("--hidden", type=whole_numbers, metavar="W,W,...", help="hidden layers (default: linear)")
    fair.add_argument("--tighten", action="store_true", help="aim lower, so that the bound holds on new rows")
    fair.add_argument("--confidence", type=float, help="default: 0.95")
    fair.add_argument("--out", type=Path, metavar="DIR", help="a new or empty folder for the model")

    predict = add("predict", "Copy a CSV file's rows, with a column `prediction` from a model of `fair`.")
    predict.add_argument("model", type=Path, metavar="DIR")
    predict.add_argument("file", type=Path, metavar="FILE.csv")
    predict.add_argument("--out", type=Path, required=True, metavar="FILE.csv", help="a file that does not exist yet")

    solve = add("solve", "Solve a supervised problem from its config, such as those in configs/supervised.")
    solve.add_argument("config", type=Path, metavar="CONFIG.toml")
    solve.add_argument("--out", type=Path, metavar="DIR", help="a new or empty folder (default: one under runs/)")

    for command in (fair, predict):
        command.add_argument("--encoding", metavar="NAME", help="such as cp1251 (default: UTF-8, UTF-16 or cp1252)")
        command.add_argument("--decimal", choices=[".", ","], metavar="MARK", help=". or , where the file cannot tell")
    for command in (fair, solve):
        command.add_argument("--seed", type=whole_number, help="default: 0")
        command.add_json()


def _parsers() -> tuple[_Parser, dict[str, _Parser]]:
    parser = _Parser(prog="saferl-dual", description="State a requirement, train under it, and test it on fresh data.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(home: str, name: str, text: str) -> _Parser:
        """`home` is the module that has a function of this name."""
        (command := commands.add_parser(name, help=text, description=text)).set_defaults(home=home)
        return command

    _add_training(partial(add, "policies"))
    _add_judging(partial(add, "judging"))
    _add_others(partial(add, "policies"))
    _add_supervised(partial(add, "supervised"))
    return parser, dict(commands.choices)


def _with_negative_values_joined(words: Sequence[str]) -> list[str]:
    """argparse takes a number such as -1e3 for an option, unless = joins it to its flag."""
    joined: list[str] = []
    for word in words:
        if joined and re.fullmatch(r"--[\w-]+", joined[-1]) and re.match(r"-\.?\d", word):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def parse(words: Sequence[str]) -> argparse.Namespace:
    parser, commands = _parsers()
    if words and not words[0].startswith("-"):
        check_choice("command", words[0], commands)
        commands[words[0]].check_flags(words[1:])
    arguments = parser.parse_args(_with_negative_values_joined(words))
    if check := {"train": _check_train, "evaluate": _check_evaluate}.get(arguments.command):
        given = {name for name, value in vars(arguments).items() if value is not None and value is not False}
        check(commands[arguments.command], given - {"command", "home", "json"})
    if arguments.command == "evaluate" and arguments.log:
        arguments.home = "logs"
    return arguments


def _flag(name: str) -> str:
    return {"task": "TASK", "run": "POLICY"}.get(name, f"--{name.replace('_', '-')}")


def _check_needs(parser: _Parser, given: set[str], **needs: str) -> None:
    for name, needed in needs.items():
        if name in given and needed not in given:
            parser.error(f"the option {_flag(name)} goes with {_flag(needed)}")


def _check_train(parser: _Parser, given: set[str]) -> None:
    if "resume" in given:
        for name in sorted(given - {"resume", "env", "device"}):
            parser.error(f"a resumed run keeps its own settings, so leave {_flag(name)} out, or use --init-from")
    elif "out" not in given or not {"task", "map"} & given:
        parser.error("give TASK and --out RUN, or --resume RUN")
    _check_needs(parser, given, env="resume", multipliers="init_from", transfer="init_from")


_LOG_OPTIONS = {
    "log",
    "cost",
    "delta",
    "confidence",
    "sequential",
    "episodes",
    "encoding",
    "group_by",
    "done",
    "step",
    "row_per_episode",
}


def _check_evaluate(parser: _Parser, given: set[str]) -> None:
    if "log" in given:
        for name in sorted(given - _LOG_OPTIONS):
            parser.error(f"a log's episodes have been run already, so leave {_flag(name)} out")
    elif "run" not in given:
        parser.error("give POLICY, or --log FILE.csv")
    if {"vary", "csv"} <= given:
        parser.error("a table holds the episodes of one condition, so give --csv or --vary")
    _check_needs(parser, given, log="delta", encoding="log", plot="vary")
    _check_needs(parser, given, group_by="log", done="log", step="log", row_per_episode="log")
