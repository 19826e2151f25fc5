"""The `saferl-dual` command. Heavy imports wait until the arguments are known to be good."""

import atexit
import gc
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from saferl_dual.cli.arguments import parse
from saferl_dual.cli.shared import harmless
from saferl_dual.errors import InputError, WorkerError


def _interrupt(*_: object) -> NoReturn:
    raise KeyboardInterrupt


def _format_warning(message: Warning | str, *_: object, **__: object) -> str:
    return f"Warning: {harmless(str(message))}\n"


def _set_up_process() -> None:
    """Change the settings of the whole process, which `main` may do only if it is the program itself."""
    # Importing torch makes a million lasting objects, which the garbage collector would go through again and again.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # OpenMP's threads would spin for milliseconds on one that another process has pushed off its core.
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        # Under nohup, a hangup stays ignored.
        if number is not None and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _interrupt)
    warnings.formatwarning = _format_warning
    for stream in (sys.stdout, sys.stderr):
        # A terminal without Greek letters gets a question mark, and not a traceback.
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]


def _allow_local_imports(words: Sequence[str]) -> None:
    """Let `module:factory` find module.py in the current folder. That comes last, so that it shadows nothing."""
    may_name_module = any(":" in word or word.lower().endswith(".toml") for word in words)
    if may_name_module and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


@contextmanager
def _stdout_to_stderr(is_own_process: bool) -> Iterator[None]:
    """Send what a user's environment prints to standard error, even from C, so that it cannot spoil the JSON."""
    with redirect_stdout(sys.stderr):
        if not is_own_process:
            yield
            return
        stdout = os.dup(1)
        try:
            os.dup2(2, 1)
            yield
        finally:
            os.dup2(stdout, 1)
            os.close(stdout)


def _fail(message: str, status: int) -> int:
    print("saferl-dual:", harmless(message), file=sys.stderr)
    return status


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, print its output, and return the exit status. By default the words are the program's own."""
    is_own_process = argv is None
    if argv is None:
        argv = sys.argv[1:]
        _set_up_process()
    _allow_local_imports(argv)
    try:
        arguments = parse(argv)
        with _stdout_to_stderr(is_own_process):
            module = import_module(f"saferl_dual.cli.{arguments.module}")
            output, status = getattr(module, arguments.command)(arguments)
    except InputError as error:
        return _fail(str(error), 2)
    except (WorkerError, OSError) as error:
        return _fail(str(error), 1)
    except MemoryError:
        return _fail("Out of memory.", 1)
    except KeyboardInterrupt:
        return _fail("Interrupted.", 1)
    try:
        print(harmless(output), flush=True)
    except BrokenPipeError:
        # The reader, such as `head`, has closed the pipe. Python would flush once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return status
