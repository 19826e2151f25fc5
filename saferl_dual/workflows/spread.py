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

import torch
from safetensors import SafetensorError

from saferl_dual.envs.engines import home_of, names_module
from saferl_dual.evaluation.agent import Agent
from saferl_dual.evaluation.episodes import EvaluationSettings, Played, play
from saferl_dual.rl.statistics import Totals
from saferl_dual.storage.archive import pack_tree, read_tree
from saferl_dual.storage.files import versions, write_output
from saferl_dual.storage.folder import RunFolder
from saferl_dual.storage.weights import read_agent
from saferl_dual.workflows.jobs import Workers

_PIECE_FORMAT = 1
# About a minute's work on the engine for which it matters.
PIECE_EPISODES = {"native": 100_000, "mujoco": 256, "gymnasium": 1024}


def _play_piece(
    contents: Mapping[str, bytes], multipliers: Mapping[str, float] | None, trial: EvaluationSettings
) -> dict[str, Any]:
    with TemporaryDirectory() as scratch:
        agent = read_agent(RunFolder.unpack(Path(scratch), contents), "cpu")
    played = play(agent.at(*multipliers.values()) if multipliers else agent, trial)
    # As arrays: torch would send a tensor as shared memory, which ends with its process.
    totals = [column.numpy() for column in played.totals]
    return {"format": _PIECE_FORMAT, "totals": totals, "goals": played.reports_goals, "moving": played.moving_share}


def _users_code(task: str) -> str:
    """A digest of the Python files in the environment's package, or beside its module."""
    if not names_module(task):
        return ""
    home = home_of(task)
    files = home.rglob("*.py") if home.is_dir() else home.parent.glob("*.py")
    return sha256(b"".join(file.read_bytes() for file in sorted(files))).hexdigest()


@dataclass(frozen=True)
class Spread:
    """Plays as `play` does. Pieces are kept in the folder `keep`, under names that change with what they came from."""

    run: RunFolder
    workers: Workers
    keep: Path | None
    on_note: Callable[[str], None]

    def __call__(
        self, agent: Agent, trial: EvaluationSettings, on_progress: Callable[[int, int], None] | None
    ) -> Played:
        size, contents, pieces = PIECE_EPISODES[trial.engine], self.run.contents(), {}
        code = [versions(), _users_code(str(trial.task)) if self.keep else ""]
        for start in range(0, trial.episodes, size):
            piece = replace(trial, first_seed=trial.first_seed + start, episodes=min(size, trial.episodes - start))
            facts = json.dumps([_PIECE_FORMAT, self.run.manifest["files"], agent.multipliers, repr(piece), code])
            pieces[f"episodes_{start}_{sha256(facts.encode()).hexdigest()[:16]}"] = piece
        done = {name: kept for name in pieces if (kept := self._kept(name))}
        if done:
            self.on_note(f"{len(done)} of {len(pieces)} pieces are in {self.keep} already.")
        jobs = {
            name: partial(_play_piece, contents, agent.multipliers, piece)
            for name, piece in pieces.items()
            if name not in done
        }
        for name, result in self.workers.run(jobs, str(trial.task), self.on_note):
            done[name] = result
            if self.keep:
                write_output(self.keep / f"{name}.safetensors", pack_tree(result))
            if on_progress:
                on_progress(sum(pieces[name].episodes for name in done), trial.episodes)

        results = [done[name] for name in pieces]
        columns = zip(*(each["totals"] for each in results), strict=True)
        totals = Totals(*(torch.cat([torch.tensor(part) for part in column]) for column in columns))
        shares = [each["moving"] for each in results if each["moving"] is not None]
        return Played(totals, any(each["goals"] for each in results), sum(shares) / len(shares) if shares else None)

    def _kept(self, name: str) -> dict[str, Any] | None:
        """A damaged piece is played again."""
        if self.keep:
            with suppress(OSError, ValueError, KeyError, TypeError, SafetensorError):
                return read_tree(self.keep / f"{name}.safetensors")
        return None
