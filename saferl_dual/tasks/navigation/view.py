"""The beams of a scan that a policy reads."""

from typing import Any, NamedTuple

from saferl_dual.tasks.navigation.sim.records import part_widths


class Beams(NamedTuple):
    """A `View` that keeps the `used` beams out of `total`. The simulator need cast no others for such a policy."""

    total: int
    used: tuple[int, ...]
    command_width: int
    has_plan: bool

    @property
    def inputs(self) -> dict[str, int]:
        return part_widths(self.total, self.command_width, self.has_plan)

    @property
    def output(self) -> str:
        return "cmd_vel"

    def select(self, observation: Any) -> Any:
        scan = observation["scan"]
        if scan.shape[-1] != self.total or len(self.used) == self.total:
            return observation
        return {**observation, "scan": scan[..., list(self.used)]}

    def narrowest(self) -> "Beams":
        return self._replace(used=(0,))
