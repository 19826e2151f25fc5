"""The `saferl-dual` command. Heavy imports wait until the arguments are known to be good."""

import atexit
import gc
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from saferl_dual.cli.arguments import parse
from saferl_dual.errors import InputError, WorkerError


def _interrupt(*_: object) -> NoReturn:
    raise KeyboardInterrupt


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    if argv is None:
        # Importing torch makes a million lasting objects, which the collector would go through again and again.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
        for number in (getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)):
            # Under nohup, a hangup stays ignored.
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, _interrupt)
        for stream in (sys.stdout, sys.stderr):
            # A terminal without Greek letters gets a question mark, and not a traceback.
            stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    # So that `module:factory` finds module.py where the user stands. Last in line, so that it shadows nothing.
    if any(":" in word or word.lower().endswith(".toml") for word in words) and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        arguments = parse(words)
        # Whatever a user's environment prints must not spoil the JSON.
        with redirect_stdout(sys.stderr):
            output, status = getattr(import_module(f"saferl_dual.cli.{arguments.home}"), arguments.command)(arguments)
    except (InputError, WorkerError, OSError, KeyboardInterrupt) as error:
        message = "Interrupted." if isinstance(error, KeyboardInterrupt) else str(error)
        print("saferl-dual:", message, file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    print(output)
    return status
