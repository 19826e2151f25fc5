"""The `saferl-dual` command. Heavy imports wait until the arguments are known to be good."""

import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib import import_module
from typing import NoReturn

from saferl_dual.cli.arguments import parse
from saferl_dual.errors import InputError, WorkerError


def _interrupt(*_: object) -> NoReturn:
    raise KeyboardInterrupt


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        signal.signal(signal.SIGTERM, _interrupt)
        for stream in (sys.stdout, sys.stderr):
            # A terminal without Greek letters gets a question mark, and not a traceback.
            stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        arguments = parse(sys.argv[1:] if argv is None else argv)
        # Whatever a user's environment prints must not spoil the JSON.
        with redirect_stdout(sys.stderr):
            output, status = getattr(import_module(f"saferl_dual.cli.{arguments.home}"), arguments.command)(arguments)
    except (InputError, WorkerError, OSError, KeyboardInterrupt) as error:
        message = "Interrupted." if isinstance(error, KeyboardInterrupt) else str(error)
        print("saferl-dual:", message, file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    print(output)
    return status
