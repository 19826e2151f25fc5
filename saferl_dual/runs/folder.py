"""The run folder. `run.json` lists each finished file with its checksum, and is the last thing that a write changes."""

import json
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import file_digest
from importlib import metadata
from pathlib import Path
from typing import Any

from saferl_dual import __version__
from saferl_dual.errors import InputError

RUN_FORMAT = 1
MANIFEST = "run.json"
CONFIG = "config.toml"
METRICS = "metrics.csv"
WEIGHTS = "weights.safetensors"
CERTIFICATE = "certificate.json"
_FILES = (CONFIG, METRICS, WEIGHTS, CERTIFICATE)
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


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def _check_unused(path: Path) -> None:
    if (path / MANIFEST).exists():
        raise InputError(f"{path} already holds a run. Choose another --out, or remove that folder yourself.")
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} exists and is not an empty folder. Choose another --out.")


class RunFolder:
    def __init__(self, path: Path, manifest: dict[str, Any]) -> None:
        self.path = path
        self.manifest = manifest

    @classmethod
    @contextmanager
    def create(cls, path: Path, seed: int) -> Iterator["RunFolder"]:
        """Claim an unused folder. If the work fails before there are weights, the folder is left as it was found."""
        try:
            _check_unused(path)
            existed = path.exists()
            path.mkdir(parents=True, exist_ok=True)
            # Exclusive, so that of two commands with the same folder only one goes on.
            (path / MANIFEST).touch(exist_ok=False)
        except OSError as error:
            raise InputError(f"Cannot start a run in {path}: {error.strerror}. Choose another --out.") from error
        run = cls(path, {"format": RUN_FORMAT, "seed": seed, "versions": versions(), "files": {}})
        try:
            yield run
        except BaseException:
            if WEIGHTS not in run.manifest["files"]:
                for name in (*_FILES, MANIFEST):
                    (path / name).unlink(missing_ok=True)
                if not existed:
                    with suppress(OSError):
                        path.rmdir()
            raise

    @classmethod
    def open(cls, path: Path) -> "RunFolder":
        """A run whose files are all as they were written."""
        if not (path / MANIFEST).is_file():
            cause = f"has no {MANIFEST}" if path.is_dir() else "is not a folder"
            raise InputError(f"{path} is not a run: it {cause}. Give the folder that `train --out` wrote.")
        run = cls(path, {})
        with run.reading(MANIFEST) as file:
            run.manifest = json.loads(file.read_bytes())
            if run.manifest["format"] > RUN_FORMAT:
                raise InputError(
                    f"{file} has format {run.manifest['format']}, from a later saferl-dual. Upgrade this one."
                )
            checksums = dict(run.manifest["files"])
            if run.manifest["format"] < 1 or not {CONFIG} <= checksums.keys() <= set(_FILES):
                raise ValueError("its format or its list of files is wrong")
        for name, checksum in checksums.items():
            with run.reading(name) as file:
                if not file.is_file():
                    raise ValueError("it is missing")
                if _checksum(file) != checksum:
                    raise ValueError(f"it does not match its checksum in {MANIFEST}")
        if WEIGHTS not in checksums:
            raise InputError(f"{path} has no {WEIGHTS} yet: its training is still running, or was killed.")
        return run

    @contextmanager
    def reading(self, name: str) -> Iterator[Path]:
        """A file's path. Whatever goes wrong while reading it is reported as damage to that file."""
        try:
            yield self.path / name
        except InputError:
            raise
        except Exception as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).partition("\n")[0]
            raise InputError(f"{self.path / name} is damaged: {cause}. Restore it, or train again.") from error

    def has(self, name: str) -> bool:
        return name in self.manifest["files"]

    def write(self, name: str, content: bytes) -> None:
        write_atomically(self.path / name, content)
        self.seal(name)

    def seal(self, name: str) -> None:
        """Declare a file finished."""
        manifest = self.manifest | {"files": self.manifest["files"] | {name: _checksum(self.path / name)}}
        write_atomically(self.path / MANIFEST, to_json(manifest))
        self.manifest = manifest
