"""Progress on standard error: a live bar in a terminal, and a line every few seconds elsewhere."""

import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from datetime import timedelta
from time import monotonic
from typing import Any, Self

from numba.core import event
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from saferl_dual.cli.shared import harmless
from saferl_dual.cli.wording import describe_plan, describe_row
from saferl_dual.errors import TrainingWarning
from saferl_dual.runs.config import Config
from saferl_dual.workflows.callback import Callback

_SECONDS_BETWEEN_LINES = 10
_SECONDS_BETWEEN_FRAMES = 0.2


class _Compiling(event.Listener):
    """Tells the user once that numba is compiling, which it does only if its cache lacks a kernel."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._has_told = False

    def on_start(self, _: event.Event) -> None:
        if not self._has_told:
            self._console.print("Compiling kernels, for some seconds. Later runs will not need to.")
        self._has_told = True

    def on_end(self, _: event.Event) -> None:
        pass


class Display(Callback):
    """Shows progress and notes. Inside its `with` block it shows warnings too."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._exits = ExitStack()
        self._stage = ""
        # What to raise for a longer training.
        self._length_flag = "--steps"
        self._seen_stages: set[str] = set()
        self._stage_began = monotonic()
        self._done_at_first = 0
        self._last_shown = monotonic()

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._exits.enter_context(self._live)
        self._exits.enter_context(event.install_listener("numba:compile", _Compiling(self._console)))
        self._exits.enter_context(warnings.catch_warnings(action="always", category=TrainingWarning))
        warnings.showwarning = self._warn
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def on_start(self, config: Config, seconds: float | None) -> None:
        self._config = config
        if config.fill_budget:
            self._length_flag = "--budget"
        self._end = config.steps
        fine_tuning = config.fine_tuning()
        if fine_tuning:
            self._end += fine_tuning.config.steps
        self.on_note(describe_plan(config, seconds))

    def on_rollout(self, row: Mapping[str, float]) -> None:
        self._show("Training", int(row["steps"]), self._end, "steps", describe_row(row, self._config))

    def on_plateau(self, steps: int, end: int) -> None:
        self._end = end
        self.on_note(f"The return has settled after {steps:,} steps. Training winds down until {end:,}.")

    def on_plan(self, end: int) -> None:
        self._end = end

    def on_validation(self, finished: int, total: int) -> None:
        self.on_episodes(finished, total, "Validating")

    def on_episodes(self, finished: int, total: int, stage: str = "Certifying") -> None:
        self._show(stage, finished, total, "episodes", f"{finished:,} of {total:,} episodes")

    def on_controller_episodes(self, finished: int, total: int) -> None:
        self.on_episodes(finished, total, "Certifying your controller")

    def on_note(self, message: str) -> None:
        self._console.print(harmless(message))

    def _warn(self, message: Warning | str, *_: Any, **__: Any) -> None:
        self.on_note(f"Warning: {message}".replace("(--steps)", f"({self._length_flag})"))

    def _show(self, stage: str, done: int, total: int, unit: str, detail: str) -> None:
        now = monotonic()
        is_new = stage not in self._seen_stages
        if stage != self._stage or not done:
            self._stage = stage
            self._stage_began = now
            self._done_at_first = done
        is_last = done >= total and stage != "Validating"
        pause = _SECONDS_BETWEEN_FRAMES if self._live.is_started else _SECONDS_BETWEEN_LINES
        if not (is_new or is_last) and now - self._last_shown < pause:
            return
        self._seen_stages.add(stage)
        self._last_shown = now
        detail = harmless(detail)
        headline = f"{stage} {min(done / total, 1):4.0%}"
        if done > self._done_at_first:
            speed = (done - self._done_at_first) / max(now - self._stage_began, 1e-3)
            left = timedelta(seconds=round(max(total - done, 0) / speed))
            decimals = 2 if speed < 10 else 0
            headline += f"   {speed:,.{decimals}f} {unit}/s   {left} left"
        if self._live.is_started:
            self._live.update(Group(Text(headline), Text(detail), ProgressBar(total, done, width=60)), refresh=True)
        else:
            self._console.print(f"{headline}   {detail}")
