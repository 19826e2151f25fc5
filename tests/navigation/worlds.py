import numpy as np
from PIL import Image

from saferl_dual import make_navigation
from saferl_dual.files.settings import merged
from tests.conftest import ROOT

OFFICE = ROOT / "examples/office.yaml"
EXACT_ROBOT = {
    "robot": {"delay": [0, 0], "slip": [0, 0], "pose_error": [0, 0]},
    "lidar": {"rate": 0},
    "world": {"clutter": 0},
}


def exact_robot(source="navigation", **tables):
    """With none of a real robot's faults, and no clutter, but for those that are named."""
    return make_navigation(source, **merged(EXACT_ROBOT, tables))


def room(columns=120, rows=80):
    return np.pad(np.zeros((rows - 2, columns - 2), bool), 1, constant_values=True)


def write_map(folder, solid, name="floor", resolution=0.05, origin=(0, 0, 0)):
    Image.fromarray(np.where(solid[::-1], 0, 254).astype(np.uint8)).save(folder / f"{name}.pgm")
    path = folder / f"{name}.yaml"
    path.write_text(f"image: {name}.pgm\nresolution: {resolution}\norigin: {list(origin)}\n")
    return path
