"""The colours and the size of pictures from above."""

PALE_GREEN = "#e3f2e6"
GREEN = "#7fcf95"
PALE_BLUE = "#a9b8f0"
OCHRE = "#d9b310"
ORANGE = "#f0a04b"
BLUE = "#6b7fb8"
CYAN = "#5cc8d0"
YELLOW = "#e3c84f"
PURPLE = "#9b59b6"
INK = "#22303c"
FLOOR = "#f7f7f4"
TRAIL = "#8a939b"
RED = "#e0301e"
# A GIF has these, and their blends with the floor.
PALETTE = (TRAIL, RED, PALE_GREEN, GREEN, PALE_BLUE, OCHRE, ORANGE, BLUE, CYAN, YELLOW, PURPLE, INK)

SIDE = 360
# Pictures are drawn this many times larger and then reduced, which smooths the edges.
FINER = 2
