"""Spreads an evaluation over `Workers`, in pieces. It runs the same episodes as a single process would."""

import json
from collections.abc import Callable, Iterable, Mapping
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
from saferl_dual.evaluation.policies import Policy
from saferl_dual.evaluation.table import Episodes
from saferl_dual.files.archive import pack_tree, read_tree
from saferl_dual.files.disk import versions, write_output
from saferl_dual.runs.folder import RunFolder
from saferl_dual.runs.weights import read_policy
from saferl_dual.workflows.jobs import Workers

_PIECE_FORMAT = 4


def _run_piece(
    contents: Mapping[str, bytes], multipliers: Mapping[str, float] | None, device: str, settings: EvaluationSettings
) -> dict[str, Any]:
    with TemporaryDirectory() as scratch:
        policy = read_policy(RunFolder.unpack(Path(scratch), contents), str(settings.engine.choose_device(device)))
    if multipliers:
        policy = policy.at(*multipliers.values())
    return {"format": _PIECE_FORMAT, "table": vars(run_all(policy, settings))}


def _joined(first: Episodes, second: Episodes) -> Episodes:
    """Concatenate two tables, and record whether the second repeats the first.

    Each piece makes the environment anew, so one that ignores its seed gives the same episodes in every piece.
    """
    randomness = first.randomness
    if randomness and is_replay(second.fingerprints[1], first.fingerprints[1]):
        randomness = randomness._replace(shared="a seed of its own in each job")
    return replace(first, rows=np.concatenate([first.rows, second.rows]), randomness=randomness)


def _source_hash() -> str:
    """Hash this package's source, because a checkout can change while its version stays the same."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return sha256(b"".join(map(Path.read_bytes, files))).hexdigest()


def _cut(settings: EvaluationSettings) -> dict[int, EvaluationSettings]:
    """Return pieces of about a minute each, by the number of their first episode."""
    size = settings.engine.traits.episodes_a_minute
    pieces = {}
    for start in range(0, settings.episodes, size):
        episodes = min(size, settings.episodes - start)
        pieces[start] = replace(settings, first_seed=settings.first_seed + start, episodes=episodes)
    return pieces


def _read_kept(folder: Path, names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Return the pieces that are in `folder` already. A damaged one is left out, so that it is run again."""
    kept = {}
    for name in names:
        with suppress(OSError, ValueError, KeyError, TypeError, SafetensorError):
            piece = read_tree(folder / f"{name}.safetensors")
            if piece:
                kept[name] = piece
    return kept


@dataclass(frozen=True)
class Spread:
    """A replacement for `run_episodes` that runs on workers. It caches finished pieces in the folder `keep`."""

    run: RunFolder
    workers: Workers
    keep: Path | None
    on_note: Callable[[str], None]
    device: str = "cpu"

    def __call__(self, policy: Policy, settings: EvaluationSettings) -> Tables:
        contents = self.run.contents()
        cache = self.keep
        if cache and not settings.engine.traits.is_built_in:
            self.on_note("No piece is kept: a file that your environment imports or reads could change unseen.")
            cache = None

        if cache:
            pieces = self._pieces_by_cache_key(policy, settings)
            done = _read_kept(cache, pieces)
        else:
            pieces = {f"episodes_{start}": piece for start, piece in _cut(settings).items()}
            done = {}
        if done:
            self.on_note(f"{len(done)} of {len(pieces)} pieces are in {cache} already.")

        jobs = {
            name: partial(_run_piece, contents, policy.multipliers, self.device, piece)
            for name, piece in pieces.items()
            if name not in done
        }
        with closing(self.workers.run(jobs, settings.engine.task.name, self.on_note, self.device)) as results:
            whole: Episodes | None = None
            for name in pieces:
                # Jobs finish in any order, but the table must grow in the order of the seeds.
                while name not in done:
                    finished, result = next(results)
                    done[finished] = result
                    if cache:
                        write_output(cache / f"{finished}.safetensors", pack_tree(result))
                table = Episodes(**done[name]["table"])
                whole = _joined(whole, table) if whole else table
                yield whole

    def _pieces_by_cache_key(self, policy: Policy, settings: EvaluationSettings) -> dict[str, EvaluationSettings]:
        """Name each piece with a hash of everything that its episodes depend on."""
        files = self.run.manifest["files"]
        origin = [_PIECE_FORMAT, versions(), _source_hash(), files, policy.multipliers, self.device]
        conditions = settings.engine.task.conditions()
        pieces = {}
        for start, piece in _cut(settings).items():
            digest = sha256(json.dumps([origin, conditions, repr(piece)]).encode()).hexdigest()
            pieces[f"episodes_{start}_{digest[:16]}"] = piece
        return pieces
