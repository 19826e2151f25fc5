"""The callback through which a workflow reports its progress."""

from collections.abc import Mapping

from saferl_dual.runs.config import Config


class Callback:
    """Receives a workflow's progress. This base class ignores it."""

    def on_start(self, config: Config, seconds: float | None) -> None:
        """The input is valid, and training begins. The whole run will take about `seconds`, if that is known."""

    def on_note(self, message: str) -> None:
        """There is a message for the user, such as how to resume the training."""

    def on_rollout(self, row: Mapping[str, float]) -> None:
        """A rollout has ended, with this row of metrics."""

    def on_plateau(self, steps: int, end: int) -> None:
        """The return has settled after `steps`, so training will stop early, at `end`."""

    def on_plan(self, end: int) -> None:
        """By the latest division of the budget, training will stop after `end` steps."""

    def on_validation(self, finished: int, total: int) -> None:
        """So many episodes of a validation have finished."""

    def on_episodes(self, finished: int, total: int) -> None:
        """So many episodes of the certificate have finished."""

    def on_controller_episodes(self, finished: int, total: int) -> None:
        """So many of the certificate's episodes have finished with the user's controller."""
