"""The run folder. `run.json` lists each finished file with its checksum, and is the last thing that a write changes."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from hashlib import file_digest
from pathlib import Path
from typing import Any

from saferl_dual.errors import InputError, check_format
from saferl_dual.files.disk import check_unused, reading, sole_writer, to_json, versions, write_atomically

RUN_FORMAT = 1
CERTIFICATE_FORMAT = 2
MANIFEST = "run.json"
CONFIG = "config.toml"
METRICS = "metrics.csv"
WEIGHTS = "weights.safetensors"
CERTIFICATE = "certificate.json"
CHECKPOINT = "checkpoint.safetensors"
LEDGER = "budget.safetensors"
# It marks a folder that has a run for each of several seeds.
SEEDS = "seeds.json"
_DRAFTS = ".*.tmp"
_FILES = (CONFIG, METRICS, WEIGHTS, CERTIFICATE)


def _may_hold(name: str) -> bool:
    """Tell whether it names a run's own file or a task's `StoredFile`. No other path is ever read or written."""
    return name in _FILES or bool(re.fullmatch(r"[a-z_]+\.safetensors", name))


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def _remove_if_empty(path: Path) -> None:
    with suppress(OSError):
        path.rmdir()


def has_begun(path: Path) -> bool:
    """Whether it holds a run. One whose start was killed before it had a config does not count."""
    if not (path / MANIFEST).exists():
        return False
    with suppress(ValueError, KeyError, TypeError):
        return json.loads((path / MANIFEST).read_bytes())["files"] != {}
    return True


def _check_holds_no_run(path: Path) -> None:
    """Refuse a folder that is in use."""
    if has_begun(path):
        raise InputError(
            f"{path} already holds a run. Choose another --out, or go on with it: saferl-dual train --resume {path}"
        )
    if not (path / MANIFEST).exists():
        check_unused(path, MANIFEST)


class RunFolder:
    """The files of one run. `create` and `reopen` lock it for writing, and `open` only reads it."""

    def __init__(self, path: Path, manifest: dict[str, Any]) -> None:
        self.path = path
        self.manifest = manifest
        self.has_progress = False

    @classmethod
    @contextmanager
    def create(cls, path: Path, seed: int, inputs: Mapping[str, bytes], is_warm: bool = False) -> Iterator["RunFolder"]:
        """Claim an unused folder for a run's `inputs`. If the work fails with nothing learned, nothing is left."""
        manifest = {"format": RUN_FORMAT, "seed": seed, "warm_start": is_warm, "versions": versions(), "files": {}}
        run = cls(path, manifest)
        existed = path.exists()
        with ExitStack() as stack:
            try:
                _check_holds_no_run(path)
                path.mkdir(parents=True, exist_ok=True)
                if not existed:
                    stack.callback(_remove_if_empty, path)
                stack.enter_context(sole_writer(path))
                _check_holds_no_run(path)
            except OSError as error:
                raise InputError(f"Cannot start a run in {path}: {error.strerror}. Choose another --out.") from error
            try:
                run.seal()
                for name, content in inputs.items():
                    write_atomically(path / name, content)
                run.seal(*inputs)
                yield run
            except BaseException as error:
                if not run.outlives(error):
                    for name in (*_FILES, *inputs, CHECKPOINT, LEDGER, MANIFEST):
                        (path / name).unlink(missing_ok=True)
                raise

    @classmethod
    @contextmanager
    def reopen(cls, path: Path) -> Iterator["RunFolder"]:
        """Lock an existing run, to go on writing it."""
        cls.read(path)
        with sole_writer(path):
            for draft in path.glob(_DRAFTS):
                draft.unlink()
            yield cls.read(path)

    @classmethod
    def open(cls, path: Path) -> "RunFolder":
        """Open a trained run."""
        run = cls.read(path)
        if not run.has(WEIGHTS):
            raise InputError(
                f"{path} has no {WEIGHTS} yet. If its training is not still running, go on with it: "
                f"saferl-dual train --resume {path}"
            )
        return run

    @classmethod
    def read(cls, path: Path) -> "RunFolder":
        """Read the manifest, and check every file that it lists against its checksum. The run may be unfinished."""
        if (path / SEEDS).is_file():
            raise InputError(
                f"{path} has a run for each seed, in {path / 'runs'}. Give one of those, or to go on with all, give "
                "their `train --seeds` command again."
            )
        if not (path / MANIFEST).is_file():
            cause = f"has no {MANIFEST}" if path.is_dir() else "is not a folder"
            raise InputError(f"{path} is not a run: it {cause}. Give the folder that `train --out` wrote.")
        run = cls(path, {})
        with run.reading(MANIFEST) as file:
            run.manifest = json.loads(file.read_bytes())
            check_format(file, run.manifest["format"], RUN_FORMAT)
            checksums = dict(run.manifest["files"])
            if not checksums:
                raise InputError(f"{path} was stopped before it began. Give its `train` command again.")
            if run.manifest["format"] < 1 or CONFIG not in checksums or not all(map(_may_hold, checksums)):
                raise ValueError("its format or its list of files is wrong")
        for name, checksum in checksums.items():
            with run.reading(name) as file:
                if not file.is_file():
                    raise ValueError("it is missing")
                if _checksum(file) != checksum:
                    raise ValueError(f"it does not match its checksum in {MANIFEST}")
        return run

    def reading(self, name: str) -> AbstractContextManager[Path]:
        return reading(self.path / name)

    def outlives(self, error: BaseException) -> bool:
        """Tell whether to keep the run after this error. One from outside, such as Ctrl-C, need not recur."""
        from_outside = isinstance(error, OSError | KeyboardInterrupt) and self.has(CONFIG)
        return from_outside or self.has_progress or self.has(WEIGHTS)

    def contents(self) -> dict[str, bytes]:
        """Return its files by name, to send to another machine. The manifest is last, as in any write."""
        return {name: (self.path / name).read_bytes() for name in [*self.manifest["files"], MANIFEST]}

    @classmethod
    def unpack(cls, path: Path, contents: Mapping[str, bytes]) -> "RunFolder":
        path.mkdir(parents=True, exist_ok=True)
        for name in [*filter(_may_hold, contents), MANIFEST]:
            write_atomically(path / name, contents[name])
        return cls.open(path)

    def has(self, name: str) -> bool:
        return name in self.manifest["files"]

    def write(self, name: str, content: bytes) -> None:
        write_atomically(self.path / name, content)
        self.seal(name)

    def seal(self, *names: str) -> None:
        """Declare these files finished, all at once."""
        checksums = {name: _checksum(self.path / name) for name in names}
        manifest = self.manifest | {"files": self.manifest["files"] | checksums}
        write_atomically(self.path / MANIFEST, to_json(manifest))
        self.manifest = manifest
