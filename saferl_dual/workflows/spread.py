"""An evaluation cut into pieces for `Workers`. The episodes are those of an uncut one."""

import json
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from safetensors import SafetensorError

from saferl_dual.evaluation.episodes import EvaluationSettings, Tables, run_all
from saferl_dual.evaluation.freshness import is_replay
from saferl_dual.evaluation.policies import AgentPolicy, Policy
from saferl_dual.evaluation.table import Episodes
from saferl_dual.files.archive import pack_tree, read_tree
from saferl_dual.files.disk import versions, write_output
from saferl_dual.runs.folder import RunFolder
from saferl_dual.runs.weights import read_agent
from saferl_dual.workflows.jobs import Workers

_PIECE_FORMAT = 3


def _run_piece(
    contents: Mapping[str, bytes], multipliers: Mapping[str, float] | None, device: str, settings: EvaluationSettings
) -> dict[str, Any]:
    with TemporaryDirectory() as scratch:
        agent = read_agent(RunFolder.unpack(Path(scratch), contents), str(settings.engine.choose_device(device)))
    policy = AgentPolicy(agent.at(*multipliers.values()) if multipliers else agent)
    return {"format": _PIECE_FORMAT, "table": vars(run_all(policy, settings))}


def _joined(first: Episodes, second: Episodes) -> Episodes:
    """Each piece has opened the environment anew, and one that ignores its seed then gives the same episodes."""
    if (randomness := first.randomness) and is_replay(second.fingerprints[1], first.fingerprints[1]):
        randomness = randomness._replace(shared="a seed of its own in each job")
    return replace(first, rows=np.concatenate([first.rows, second.rows]), randomness=randomness)


def _own_code() -> str:
    """A checkout can change while its version stays."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return sha256(b"".join(map(Path.read_bytes, files))).hexdigest()


@dataclass(frozen=True)
class Spread:
    """Does what `run_episodes` does. Pieces are kept in `keep`, under names that change with what they came from."""

    run: RunFolder
    workers: Workers
    keep: Path | None
    on_note: Callable[[str], None]
    device: str = "cpu"

    def __call__(self, policy: Policy, settings: EvaluationSettings) -> Tables:
        engine, contents, pieces = settings.engine, self.run.contents(), {}
        if keeps := bool(self.keep) and engine.traits.is_built_in:
            code = [_PIECE_FORMAT, versions(), _own_code(), self.run.manifest["files"], policy.multipliers, self.device]
        elif self.keep:
            self.on_note("No piece is kept: a file that your environment imports or reads could change unseen.")
        for start in range(0, settings.episodes, size := engine.traits.episodes_a_minute):
            piece = replace(
                settings, first_seed=settings.first_seed + start, episodes=min(size, settings.episodes - start)
            )
            mark = (
                sha256(json.dumps([code, engine.task.conditions(), repr(piece)]).encode()).hexdigest()[:16]
                if keeps
                else ""
            )
            pieces[f"episodes_{start}_{mark}".strip("_")] = piece
        done = {name: kept for name in pieces if keeps and (kept := self._kept(name))}
        if done:
            self.on_note(f"{len(done)} of {len(pieces)} pieces are in {self.keep} already.")
        jobs = {
            name: partial(_run_piece, contents, policy.multipliers, self.device, piece)
            for name, piece in pieces.items()
            if name not in done
        }
        with closing(self.workers.run(jobs, engine.task.name, self.on_note, self.device)) as results:
            whole = None
            for name in pieces:
                while name not in done:
                    finished, done[finished] = next(results)
                    if keeps and self.keep:
                        write_output(self.keep / f"{finished}.safetensors", pack_tree(done[finished]))
                table = Episodes(**done[name]["table"])
                yield (whole := _joined(whole, table) if whole else table)

    def _kept(self, name: str) -> dict[str, Any] | None:
        """A damaged piece is run again."""
        if self.keep:
            with suppress(OSError, ValueError, KeyError, TypeError, SafetensorError):
                return read_tree(self.keep / f"{name}.safetensors")
        return None
