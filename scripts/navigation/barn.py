"""BARN's fields of cylinders as ROS maps, with its robot and its route."""

import numpy as np
import tomli_w
from PIL import Image

from saferl_dual.files.settings import merged

# In metres.
RESOLUTION = 0.025
CYLINDER_RADIUS = 0.075
WEST = -6.0
SOUTH = -0.5
WIDTH = 7.5
HEIGHT = 15.5
CONFIG = {
    "task": "navigation",
    "robot": {"footprint": [[0.21, 0.165], [-0.21, 0.165], [-0.21, -0.165], [0.21, -0.165]], "max_speed": 2.0},
    "world": {
        "start": [-2.25, 3.0, 1.5708],
        "goal": [-2.25, 13.0],
        "goal_tolerance": 1.0,
        "margin": 0.02,
        "clutter": 0,
    },
}
# As in the benchmark, the robot does not know the map. It is exact, and need not stop at the goal.
WITHOUT_PLAN = {
    "robot": {"delay": [0, 0], "slip": [0, 0], "pose_error": [0, 0]},
    "lidar": {"rate": 0},
    "world": {"plan": False},
}


def solid_cells(centres):
    """Return the grid of a world. A cell is solid if any of it is in a cylinder."""
    solid = np.zeros((round(HEIGHT / RESOLUTION), round(WIDTH / RESOLUTION)), bool)
    for x, y in (centres - (WEST, SOUTH)) / RESOLUTION:
        rows, columns = np.ogrid[int(y) - 4 : int(y) + 5, int(x) - 4 : int(x) + 5]
        # From the cylinder's centre to the nearest point of each cell.
        gap_y = (abs(rows + 0.5 - y) - 0.5).clip(0)
        gap_x = (abs(columns + 0.5 - x) - 0.5).clip(0)
        solid[rows, columns] |= np.hypot(gap_y, gap_x) < CYLINDER_RADIUS / RESOLUTION - 1e-6
    return solid


def write_worlds(data, folder, has_plan):
    """Write the maps, and the configs seen.toml and unseen.toml. Every fifth world is unseen."""
    config = CONFIG if has_plan else merged(CONFIG, WITHOUT_PLAN)
    for part in ("seen", "unseen"):
        (folder / part).mkdir(parents=True, exist_ok=True)
        (folder / f"{part}.toml").write_text(tomli_w.dumps(merged(config, {"world": {"maps": f"{part}/*.yaml"}})))
    cylinders = np.loadtxt(data / "barn_cylinders.csv.gz", delimiter=",", skiprows=1)
    for index, world in enumerate(np.unique(cylinders[:, 0])):
        part = "unseen" if index % 5 == 4 else "seen"
        name = f"{world:03.0f}"
        solid = solid_cells(cylinders[cylinders[:, 0] == world, 1:])
        Image.fromarray(~solid[::-1]).save(folder / part / f"{name}.png")
        description = f"image: {name}.png\nresolution: {RESOLUTION}\norigin: [{WEST}, {SOUTH}, 0]\n"
        (folder / part / f"{name}.yaml").write_text(description)
