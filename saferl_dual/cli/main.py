"""The `saferl-dual` command. Heavy imports wait until the arguments are known to be good."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from saferl_dual.cli.arguments import parse
from saferl_dual.cli.shared import harmless
from saferl_dual.errors import InputError, WorkerError


def _interrupt(*_: object) -> NoReturn:
    raise KeyboardInterrupt


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    if argv is None:
        # Importing torch makes a million lasting objects, which the collector would go through again and again.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
        # OpenMP's threads would spin for milliseconds on one that another process has pushed off its core.
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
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
        with _output_to_errors(is_own_process=argv is None):
            output, status = getattr(import_module(f"saferl_dual.cli.{arguments.home}"), arguments.command)(arguments)
    except (InputError, WorkerError, OSError, MemoryError, KeyboardInterrupt) as error:
        message = {KeyboardInterrupt: "Interrupted.", MemoryError: "Out of memory."}.get(type(error), str(error))
        print("saferl-dual:", harmless(message), file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    try:
        print(harmless(output), flush=True)
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would flush once more as it ends.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return status


@contextmanager
def _output_to_errors(is_own_process: bool) -> Iterator[None]:
    """Whatever a user's environment prints must not spoil the JSON, even from C."""
    with redirect_stdout(sys.stderr), ExitStack() as stack:
        if is_own_process:
            stack.callback(os.close, kept := os.dup(1))
            stack.callback(os.dup2, kept, 1)
            os.dup2(2, 1)
        yield
