"""How a job tells of its progress."""

from collections.abc import Mapping

from saferl_dual.runs.config import Config


class Callback:
    """Hears how a job is going. This one keeps it to itself."""

    def on_start(self, config: Config, seconds: float | None) -> None:
        """The input is good, and training begins. Where it can be told, the whole run will take about `seconds`."""

    def on_note(self, message: str) -> None:
        """Where the training begins from, or how to go on with it."""

    def on_rollout(self, row: Mapping[str, float]) -> None:
        """A row of the metrics."""

    def on_plateau(self, steps: int, end: int) -> None:
        """The return has settled after these steps, and training will end sooner than its limit."""

    def on_validation(self, finished: int, total: int) -> None:
        """The progress of one validation."""

    def on_episodes(self, finished: int, total: int) -> None:
        """The certificate's progress."""
