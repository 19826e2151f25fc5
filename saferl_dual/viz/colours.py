"""The colours and the size of pictures from above."""

# In the order of drawing.
COLOURS = {
    "circle": "#e3f2e6",
    "goal": "#7fcf95",
    "hazard": "#a9b8f0",
    "wall": "#d9b310",
    "button": "#f0a04b",
    "pillar": "#6b7fb8",
    "vase": "#5cc8d0",
    "push_box": "#e3c84f",
    "gremlin": "#9b59b6",
    "robot": "#22303c",
}
FLOOR, INK, TRAIL, RED = "#f7f7f4", "#22303c", "#8a939b", "#e0301e"
SIDE = 360
# Drawn larger and then reduced, which smooths the edges.
FINER = 2
