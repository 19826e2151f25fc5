"""Draw examples/office.png, the project's own small map."""

from PIL import Image, ImageDraw

CELLS_A_METRE = 20
# The greys of a ROS map.
FREE = 254
UNKNOWN = 205
OCCUPIED = 0
WALLS = [
    (0.5, 0.5, 13.5, 0.6), (0.5, 8.4, 13.5, 8.5), (0.5, 0.5, 0.6, 8.5), (13.4, 0.5, 13.5, 8.5),
    (0.5, 3.6, 1.6, 3.7), (2.9, 3.6, 5.6, 3.7), (6.9, 3.6, 8.6, 3.7), (4.5, 0.5, 4.6, 1.6), (4.5, 2.8, 4.6, 3.6),
    (8.5, 0.5, 8.6, 1.4), (8.5, 2.6, 8.6, 3.6),
]  # fmt: skip
FURNITURE = [
    (0.6, 0.6, 2.4, 1.3),
    (5.8, 0.6, 7.4, 1.3),
    (2.0, 5.5, 3.6, 6.4),
    (5.2, 5.5, 6.8, 6.4),
    (12.7, 2.0, 13.4, 6.0),
]
ROUND = [(10.8, 2.2, 0.55), (9.0, 5.2, 0.2), (9.0, 7.0, 0.2), (11.2, 6.2, 0.35), (1.0, 8.0, 0.25)]

if __name__ == "__main__":
    image = Image.new("L", (14 * CELLS_A_METRE, 9 * CELLS_A_METRE), UNKNOWN)
    pen = ImageDraw.Draw(image)
    for boxes, fill in (([(0.5, 0.5, 13.5, 8.5)], FREE), (FURNITURE, UNKNOWN), (WALLS, OCCUPIED)):
        for box in boxes:
            pen.rectangle([each * CELLS_A_METRE for each in box], fill, OCCUPIED)
    for x, y, radius in ROUND:
        pen.circle((x * CELLS_A_METRE, y * CELLS_A_METRE), radius * CELLS_A_METRE, UNKNOWN, OCCUPIED)
    image.save("examples/office.png", optimize=True)
