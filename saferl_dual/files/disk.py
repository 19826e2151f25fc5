"""Writing files so that nothing is lost, and reading them so that damage is named."""

import errno
import json
import os
import platform
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from itertools import count
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from filelock import FileLock, Timeout

from saferl_dual import __version__
from saferl_dual.errors import InputError
from saferl_dual.tasks import SIMULATOR_PACKAGES

LOCK = ".lock"
# Pages and pictures carry this, so that making one again replaces nothing but an earlier one.
SIGNATURE = "made by saferl-dual"
_PACKAGES = ("torch", "stable-baselines3", "gymnasium", "numpy", "numba", "scipy", *SIMULATOR_PACKAGES)


def versions() -> dict[str, str]:
    found = {"saferl-dual": __version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def to_json(value: Any) -> bytes:
    return (json.dumps(value, indent=2, allow_nan=False) + "\n").encode()


def write_atomically(path: Path, content: bytes) -> None:
    """Write so that, after a crash or a full disk, `path` holds all of the old content or all of the new."""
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
    """Check, before the work, that the file can be written and would replace only an earlier output of its kind.

    Such an output begins with `own_start`, and holds the `SIGNATURE`.
    """
    if path.exists() and not _is_own(path, own_start):
        raise InputError(f"{path} exists already. Choose another name, or remove it yourself.")
    folder = next(each for each in path.absolute().parents if each.exists())
    try:
        TemporaryFile(dir=folder).close()
    except OSError as error:
        raise _cannot_write(path, error) from error


def _is_own(path: Path, own_start: bytes) -> bool:
    if not (own_start and path.is_file()):
        return False
    with path.open("rb") as file:
        head = file.read(4096)
    return head.startswith(own_start) and SIGNATURE.encode() in head


def _cannot_write(path: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write {path}: {error.strerror}. Choose another place for it.")


def write_new(path: Path, content: bytes, own_start: bytes = b"") -> Path:
    """Write a file that `check_new` has passed, and return its path.

    If another file has taken the name since, that one stays, and this one is written beside it with a number.
    """
    place = path
    if not _is_own(path, own_start):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            place = _claim_name(path)
        except OSError as error:
            raise _cannot_write(path, error) from error
    try:
        write_output(place, content)
    except BaseException:
        if place.stat().st_size == 0:
            place.unlink()
        raise
    if place != path:
        warnings.warn(f"{path} appeared in the meantime, and is kept. This one is {place}.", stacklevel=1)
    return place


def _claim_name(path: Path) -> Path:
    """Create an empty file under the first free name. Creation is exclusive, so no other writer gets that name."""
    place = path
    number = 1
    while True:
        with suppress(FileExistsError):
            place.touch(exist_ok=False)
            return place
        number += 1
        place = path.with_stem(f"{path.stem}-{number}")


def check_unused(folder: Path, first_file: str = "") -> None:
    """Refuse a folder that holds more than a killed start leaves: a lock, and drafts of its `first_file`."""
    leftovers = {folder / LOCK, *folder.glob(f".{first_file}.*.tmp")}
    if folder.exists() and (not folder.is_dir() or set(folder.iterdir()) - leftovers):
        raise InputError(f"{folder} exists and is not an empty folder. Choose another --out.")


def unused_folder(name: str) -> Path:
    """Return the first of runs/NAME-1, runs/NAME-2, ... that does not exist."""
    candidates = (Path("runs", f"{name}-{number}") for number in count(1))
    return next(path for path in candidates if not path.exists())


def write_output(path: Path, content: bytes) -> None:
    """Write a file whose place the user chose, so that a failure is reported as bad input."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
    except OSError as error:
        raise _cannot_write(path, error) from error


@contextmanager
def reading(path: Path) -> Iterator[Path]:
    """Report errors that a stored file's content causes as damage to it. Faults of the machine pass through."""
    try:
        yield path
    except (InputError, MemoryError, ImportError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.ENOENT, errno.EISDIR):
            raise
        if isinstance(error, KeyError):
            cause = f"{error} is missing"
        else:
            cause = str(error).partition("\n")[0]
        raise InputError(f"{path} is damaged: {cause}. Restore it, or train again.") from error


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Lock a folder for writing. The system releases the lock when a process dies, so it is never stale."""
    lock = FileLock(path / LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"Another process is writing {path}. Wait for it to end, or stop it.") from None
    try:
        yield
    finally:
        # Where an open file can be removed, it is safest to do so before releasing the lock.
        with suppress(OSError):
            (path / LOCK).unlink()
        lock.release()
