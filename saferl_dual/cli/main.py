"""The `saferl-dual` command. Heavy imports wait until the arguments are known to be good."""

import argparse
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from saferl_dual import __version__
from saferl_dual.errors import InputError, WorkerError, check_choice, unknown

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


def whole_number(word: str) -> int:
    """Also 2e6 and 2_000_000."""
    if not float(word).is_integer():
        raise ValueError(word)
    return int(float(word))


def _parsers() -> tuple[_Parser, dict[str, _Parser]]:
    parser = _Parser(prog="saferl-dual", description="Train a policy with P(collision) ≤ δ, and certify it.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    add: Callable[[str, str], _Parser] = lambda name, text: commands.add_parser(name, help=text, description=text)  # noqa: E731

    train = add("train", "Train a policy, keep the best feasible checkpoint, and certify it once.")
    tasks = "a Safety-Gymnasium or Gymnasium id, module:factory, or CONFIG.toml"
    train.add_argument("task", nargs="?", metavar="TASK", help=tasks)
    train.add_argument("--delta", type=float, help="the bound on the chance of any collision in an episode")
    train.add_argument("--cost-limit", type=float, help="the bound on the expected cost of an episode")
    train.add_argument("--out", type=Path, metavar="RUN", help="a new or empty folder")
    train.add_argument("--steps", type=whole_number, help="simulator steps, action repeats included")
    train.add_argument("--target", type=float, help="the risk that training aims at (default: about 0.6 δ)")
    train.add_argument("--seed", type=whole_number, help="default: 0")
    train.add_argument("--resume", type=Path, metavar="RUN", help="go on with a run that was broken off")
    train.add_argument("--env", metavar="MODULE:FACTORY", help="with --resume: name the run's factory again")
    train.add_argument("--init-from", type=Path, metavar="RUN", help="start from a finished run's networks")
    train.add_choice("--multipliers", "keep", "reset", help="with --init-from: what becomes of λ (default: keep)")

    evaluate = add("evaluate", "Certify a run's policy on fresh episodes. Defaults are the run's own.")
    evaluate.add_argument("run", type=Path, metavar="RUN")
    evaluate.add_argument(
        "--env", metavar="ENV", help="the run's module:factory again, or with --transfer another task"
    )
    evaluate.add_argument("--cost-limit", type=float, help="a bound on the expected cost to test")
    evaluate.add_argument("--delta", type=float, help="the bound to test")
    evaluate.add_argument("--episodes", type=whole_number, help="default: max(10,000, 100/δ) natively, else 50/δ")
    evaluate.add_argument("--confidence", type=float, help="default: 0.95")
    evaluate.add_choice("--action-mode", "mean", "sample", help="default: mean")
    evaluate.add_argument("--seed", type=whole_number, help="chooses the episodes")

    for command in (train, evaluate):
        command.add_choice("--engine", "native", "mujoco", "gymnasium", help="the simulator (default: the fastest)")
        command.add_choice("--device", "auto", "cpu", "cuda", help="default: auto, a card if there is one")
        command.add_argument("--transfer", action="store_true", help="allow a task that the run was not trained on")

    check = add("check", "Step an environment, and report what would corrupt training. Exits with 2 on a problem.")
    check.add_argument("task", metavar="ENV", help=tasks)
    check.add_argument("--cost", action="append", metavar="KEY", help="a key of info to read; may be repeated")

    export = add("export", "Write a run's policy as an ONNX graph.")
    export.add_argument("run", type=Path, metavar="RUN")
    export.add_argument("--onnx", type=Path, required=True, metavar="FILE", help="a file that does not exist yet")

    bench = add("bench", "Measure speed beside Safety-Gymnasium as shipped and stock SB3 PPO.")

    for command in (train, evaluate, check, bench):
        command.add_argument("--json", action="store_true", help="print one JSON object on standard output")
    return parser, dict(commands.choices)


def _parse(words: Sequence[str]) -> argparse.Namespace:
    parser, commands = _parsers()
    if words and not words[0].startswith("-"):
        check_choice("command", words[0], commands)
        commands[words[0]].check_flags(words[1:])
    arguments = parser.parse_args(words)
    if arguments.command == "train":
        _check_train(commands["train"], arguments)
    return arguments


def _check_train(parser: _Parser, arguments: argparse.Namespace) -> None:
    given = {name for name, value in vars(arguments).items() if value is not None and value is not False}
    if arguments.resume:
        for name in sorted(given - {"command", "resume", "env", "device", "json"}):
            word = "TASK" if name == "task" else f"--{name.replace('_', '-')}"
            parser.error(f"a resumed run keeps its own settings, so leave {word} out, or use --init-from")
    elif not {"task", "out"} <= given:
        parser.error("give TASK and --out RUN, or --resume RUN")
    for name, needed in {"env": "resume", "multipliers": "init_from", "transfer": "init_from"}.items():
        if name in given and needed not in given:
            parser.error(f"the option --{name} goes with --{needed.replace('_', '-')}")


def _interrupt(*_: object) -> NoReturn:
    raise KeyboardInterrupt


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        signal.signal(signal.SIGTERM, _interrupt)
        for stream in (sys.stdout, sys.stderr):
            # A terminal without Greek letters gets a question mark, and not a traceback.
            stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        arguments = _parse(sys.argv[1:] if argv is None else argv)
        # Whatever a user's environment prints must not spoil the JSON.
        with redirect_stdout(sys.stderr):
            output, status = getattr(import_module("saferl_dual.cli.commands"), arguments.command)(arguments)
    except (InputError, WorkerError, OSError, KeyboardInterrupt) as error:
        message = "Interrupted." if isinstance(error, KeyboardInterrupt) else str(error)
        print("saferl-dual:", message, file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    print(output)
    return status
