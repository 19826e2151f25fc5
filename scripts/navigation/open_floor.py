"""An open floor of 12 by 12 m, as a ROS map."""

import numpy as np
from PIL import Image

SIDE = 12.0
RESOLUTION = 0.05


def write_map(folder):
    cells = round(SIDE / RESOLUTION)
    folder.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.pad(np.ones((cells, cells), bool), 1)).save(folder / "open_floor.png")
    path = folder / "open_floor.yaml"
    path.write_text(f"image: open_floor.png\nresolution: {RESOLUTION}\norigin: [0, 0, 0]\n")
    return path
