"""BARN's fields of cylinders as ROS maps, with its robot and its route."""

import numpy as np
from PIL import Image

RESOLUTION, CYLINDER = 0.025, 0.075
WEST, SOUTH, WIDTH, HEIGHT = -6.0, -0.5, 7.5, 15.5
CONFIG = """
task = "navigation"
robot = { footprint = [[0.21, 0.165], [-0.21, 0.165], [-0.21, -0.165], [0.21, -0.165]], max_speed = 2.0 }
world = { maps = "%s/*.yaml", start = [-2.25, 3.0, 1.5708], goal = [-2.25, 13.0], goal_tolerance = 1.0, margin = 0.02 }
"""


def write_worlds(data, folder):
    """Every fifth world is kept out of training. A cell is solid if any of it is in a cylinder."""
    rows = np.loadtxt(data / "barn_cylinders.csv.gz", delimiter=",", skiprows=1)
    for index, world in enumerate(np.unique(rows[:, 0])):
        solid = np.zeros((round(HEIGHT / RESOLUTION), round(WIDTH / RESOLUTION)), bool)
        for x, y in (rows[rows[:, 0] == world, 1:] - (WEST, SOUTH)) / RESOLUTION:
            near = np.ogrid[int(y) - 4 : int(y) + 5, int(x) - 4 : int(x) + 5]
            gaps = [(abs(each + 0.5 - at) - 0.5).clip(0) for each, at in zip(near, (y, x), strict=True)]
            solid[tuple(near)] |= np.hypot(*gaps) < CYLINDER / RESOLUTION - 1e-6
        (part := folder / ("unseen" if index % 5 == 4 else "seen")).mkdir(parents=True, exist_ok=True)
        Image.fromarray(~solid[::-1]).save(part / f"{world:03.0f}.png")
        described = f"image: {world:03.0f}.png\nresolution: {RESOLUTION}\norigin: [{WEST}, {SOUTH}, 0]\n"
        (part / f"{world:03.0f}.yaml").write_text(described)
    for part in ("seen", "unseen"):
        (folder / f"{part}.toml").write_text(CONFIG % part)
