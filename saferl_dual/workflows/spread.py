"""An evaluation cut into pieces for `Workers`. The episodes are those of an uncut one."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from safetensors import SafetensorError

from saferl_dual.envs.factories import home_of, names_module
from saferl_dual.evaluation.episodes import Episodes, EvaluationSettings, Progress, run_all
from saferl_dual.evaluation.policies import AgentPolicy, Policy
from saferl_dual.storage.archive import pack_tree, read_tree
from saferl_dual.storage.files import versions, write_output
from saferl_dual.storage.folder import RunFolder
from saferl_dual.storage.weights import read_agent
from saferl_dual.workflows.jobs import Workers

_PIECE_FORMAT = 2


def _run_piece(
    contents: Mapping[str, bytes], multipliers: Mapping[str, float] | None, settings: EvaluationSettings
) -> dict[str, Any]:
    with TemporaryDirectory() as scratch:
        agent = read_agent(RunFolder.unpack(Path(scratch), contents), "cpu")
    table = run_all(AgentPolicy(agent.at(*multipliers.values()) if multipliers else agent), settings)
    return {"format": _PIECE_FORMAT, "columns": list(table)}


def _users_code(task: str) -> str:
    """A digest of the Python files in the environment's package, or beside its module."""
    if not names_module(task):
        return ""
    home = home_of(task)
    files = home.rglob("*.py") if home.is_dir() else home.parent.glob("*.py")
    return sha256(b"".join(file.read_bytes() for file in sorted(files))).hexdigest()


@dataclass(frozen=True)
class Spread:
    """Does what `run_all` does. Pieces are kept in `keep`, under names that change with what they came from."""

    run: RunFolder
    workers: Workers
    keep: Path | None
    on_note: Callable[[str], None]

    def __call__(self, policy: Policy, settings: EvaluationSettings, on_progress: Progress | None) -> Episodes:
        size, contents, pieces = settings.engine.episodes_a_minute, self.run.contents(), {}
        code = [versions(), _users_code(settings.engine.task) if self.keep else ""]
        for start in range(0, settings.episodes, size):
            piece = replace(
                settings, first_seed=settings.first_seed + start, episodes=min(size, settings.episodes - start)
            )
            facts = json.dumps([_PIECE_FORMAT, self.run.manifest["files"], policy.multipliers, repr(piece), code])
            pieces[f"episodes_{start}_{sha256(facts.encode()).hexdigest()[:16]}"] = piece
        done = {name: kept for name in pieces if (kept := self._kept(name))}
        if done:
            self.on_note(f"{len(done)} of {len(pieces)} pieces are in {self.keep} already.")
        jobs = {
            name: partial(_run_piece, contents, policy.multipliers, piece)
            for name, piece in pieces.items()
            if name not in done
        }
        for name, result in self.workers.run(jobs, settings.engine.task, self.on_note):
            done[name] = result
            if self.keep:
                write_output(self.keep / f"{name}.safetensors", pack_tree(result))
            if on_progress:
                on_progress(sum(pieces[name].episodes for name in done), settings.episodes)

        return Episodes(*map(np.concatenate, zip(*(done[name]["columns"] for name in pieces), strict=True)))

    def _kept(self, name: str) -> dict[str, Any] | None:
        """A damaged piece is run again."""
        if self.keep:
            with suppress(OSError, ValueError, KeyError, TypeError, SafetensorError):
                return read_tree(self.keep / f"{name}.safetensors")
        return None
