"""A scan as a few points around the robot, for the parts of the graph that test a motion against it."""

import numpy as np
import torch
from torch import Tensor, nn

from saferl_dual.tasks.navigation.settings import Lidar


class NearestReturns(nn.Module):
    """Finds the nearest return in each of at most so many `sectors`.

    :param no_return_range: the range at which to put a sector with no return, by default the lidar's own.
    """

    members: Tensor
    directions: Tensor

    def __init__(self, lidar: Lidar, sectors: int, no_return_range: float | None = None) -> None:
        super().__init__()
        self.lidar = lidar
        self.no_return_range = no_return_range
        members = lidar.sector_beams(min(sectors, lidar.beams))
        directions = np.stack([np.cos(lidar.angles), np.sin(lidar.angles)])
        self.register_buffer("members", torch.tensor(members), persistent=False)
        self.register_buffer("directions", torch.tensor(directions, dtype=torch.float32), persistent=False)

    def forward(self, scan: Tensor) -> tuple[Tensor, Tensor]:
        """Return their x and y in the robot's frame, each [N, sectors]."""
        ranges = scan.nan_to_num(self.lidar.range_max).clamp_(0.0, self.lidar.range_max)
        ranges, within = ranges.index_select(1, self.members.flatten()).unflatten(1, self.members.shape).min(1)
        if self.no_return_range is not None:
            ranges = torch.where(ranges < 0.999 * self.lidar.range_max, ranges, self.no_return_range)
        cos, sin = self.directions[:, self.members.gather(0, within)]
        mount_x, mount_y, _ = self.lidar.mount
        return mount_x + ranges * cos, mount_y + ranges * sin
