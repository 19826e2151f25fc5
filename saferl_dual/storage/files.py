"""Writing files so that nothing is lost, and reading them so that damage is named."""

import errno
import json
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from saferl_dual import __version__
from saferl_dual.errors import InputError

LOCK = ".lock"
# Pages and pictures carry this, so that making one again replaces nothing but an earlier one.
SIGNATURE = "made by saferl-dual"
_PACKAGES = ("torch", "stable-baselines3", "gymnasium", "numpy", "numba", "scipy", "mujoco", "safety-gymnasium")


def versions() -> dict[str, str]:
    found = {"saferl-dual": __version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def to_json(value: Any) -> bytes:
    return (json.dumps(value, indent=2, allow_nan=False) + "\n").encode()


def write_atomically(path: Path, content: bytes) -> None:
    """After a crash or a full disk, `path` holds all of the old content or all of the new."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def check_new(path: Path, own_start: bytes = b"") -> None:
    """A signed file that begins with `own_start` is an earlier one of the same kind, and may be replaced."""
    if own_start and path.is_file():
        with path.open("rb") as file:
            if (head := file.read(4096)).startswith(own_start) and SIGNATURE.encode() in head:
                return
    if path.exists():
        raise InputError(f"{path} exists already. Choose another name, or remove it yourself.")


def check_unused(folder: Path, first_file: str = "") -> None:
    """A lock, and drafts of the `first_file` to be written, are what a killed start leaves."""
    leftovers = {folder / LOCK, *folder.glob(f".{first_file}.*.tmp")}
    if folder.exists() and (not folder.is_dir() or set(folder.iterdir()) - leftovers):
        raise InputError(f"{folder} exists and is not an empty folder. Choose another --out.")


def unused_folder(name: str) -> Path:
    """For a result whose place the user has not chosen."""
    return next(path for number in count(1) if not (path := Path("runs", f"{name}-{number}")).exists())


def write_output(path: Path, content: bytes) -> None:
    """A file whose place the user chose."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place for it.") from error


@contextmanager
def reading(path: Path) -> Iterator[Path]:
    """What a stored file's content causes is reported as damage to it, and a fault of the machine as itself."""
    try:
        yield path
    except (InputError, MemoryError, ImportError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.ENOENT, errno.EISDIR):
            raise
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise InputError(f"{path} is damaged: {cause}. Restore it, or train again.") from error


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """The system lets go of the lock when a process dies, so none is ever stale."""
    lock = FileLock(path / LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"Another process is writing {path}. Wait for it to end, or stop it.") from None
    try:
        yield
    finally:
        # Where an open file can be removed, that is safest before letting go.
        with suppress(OSError):
            (path / LOCK).unlink()
        lock.release()
