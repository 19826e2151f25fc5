"""A run's budget, kept on disk, so that a resumed run knows what was spent after its last checkpoint too."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from saferl_dual.envs.step_count import StepBudget
from saferl_dual.errors import check_format
from saferl_dual.files.archive import pack_tree, read_tree
from saferl_dual.files.disk import write_atomically
from saferl_dual.runs.folder import CERTIFICATE, LEDGER, RunFolder

_LEDGER_FORMAT = 1
# The file is written before the steps are taken, and covers this share of the budget ahead. A killed run loses it.
_SHARE_AHEAD = 0.002


@dataclass
class Ledger(StepBudget):
    """While it is `kept_in` a run, the count in its file is never under the true one.

    :param episode_length: the latest estimate for the certificate's episodes, in simulator steps.
    :param certificate_episodes: their number, once that is fixed. It never changes afterwards.
    :param finished: the certificate's finished episodes, of the "policy" and of a "controller".
    """

    episode_length: int = 0
    certificate_episodes: int | None = None
    finished: dict[str, Any] = field(default_factory=dict)
    _run: RunFolder | None = None
    _written: int = 0

    @classmethod
    def read(cls, run: RunFolder, limit: int) -> "Ledger":
        with run.reading(LEDGER) as path:
            stored = read_tree(path)
            check_format(path, stored.pop("format"), _LEDGER_FORMAT)
            return cls(limit, **stored)

    def spend(self, steps: int) -> None:
        super().spend(steps)
        if self.spent > self._written:
            self.write()

    def write(self) -> None:
        self._write(min(self.spent + int(_SHARE_AHEAD * self.limit), self.limit))

    @contextmanager
    def kept_in(self, run: RunFolder) -> Iterator[None]:
        """The file is removed once the run has its certificate."""
        self._run = run
        self.write()
        try:
            yield
        finally:
            if run.has(CERTIFICATE):
                (run.path / LEDGER).unlink()
            else:
                self._write(self.spent)
            self._run = None

    def _write(self, spent: int) -> None:
        if self._run is None:
            return
        stored = {
            "format": _LEDGER_FORMAT,
            "spent": spent,
            "episode_length": self.episode_length,
            "certificate_episodes": self.certificate_episodes,
            "finished": self.finished,
        }
        write_atomically(self._run.path / LEDGER, pack_tree(stored))
        self._written = spent
