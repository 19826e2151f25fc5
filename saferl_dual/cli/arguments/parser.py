"""An argument parser whose mistakes are one message each, and the types of its values."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from saferl_dual.errors import InputError, check_choice, unknown

_EXITS = "Exit status: 0 met or nothing to judge, 2 bad input, 3 not met, 4 undecided, 1 anything else."
_POSITIONALS = {"task": "TASK", "run": "POLICY"}


class Parser(argparse.ArgumentParser):
    """Raises an `InputError` for a mistake, and suggests the nearest name for a misspelling."""

    def __init__(self, **kwargs: Any) -> None:
        # A prefix that is unique today would break scripts when a flag is added.
        super().__init__(allow_abbrev=False, epilog=_EXITS, **kwargs)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")

    def add_choice(self, flag: str, *options: str, help: str) -> None:
        def choose(word: str) -> str:
            if word not in options:
                raise argparse.ArgumentTypeError(str(unknown("value", word, options)).rstrip(".?"))
            return word

        self.add_argument(flag, type=choose, metavar="|".join(options), help=help)

    def check_flags(self, words: Sequence[str]) -> None:
        """Refuse a flag that this parser does not have."""
        flags: list[str] = []
        for action in self._actions:
            flags += action.option_strings
        for word in words:
            if word.startswith("--") and word != "--":
                check_choice("option", word.partition("=")[0], flags)

    def check_needs(self, given: set[str], **needs: str) -> None:
        """Refuse an option without the one that it needs: plot="vary" says that --plot needs --vary."""
        for name, needed in needs.items():
            if name in given and needed not in given:
                self.error(f"the option {as_typed(name)} goes with {as_typed(needed)}")


def as_typed(name: str) -> str:
    """Return an argument's name as the help shows it: --cost-limit for cost_limit."""
    return _POSITIONALS.get(name, f"--{name.replace('_', '-')}")


def whole_number(word: str) -> int:
    """Parse a whole number, also as 2e6 or 2_000_000."""
    if not float(word).is_integer():
        raise ValueError(word)
    return int(float(word))


def numbers(word: str) -> list[float]:
    return [float(each) for each in word.split(",") if each.strip()]


def whole_numbers(word: str) -> list[int]:
    return [whole_number(each) for each in word.strip(", ").split(",")]
