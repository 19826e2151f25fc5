import numpy as np
import pytest
from PIL import Image

from saferl_dual import InputError, make_navigation
from saferl_dual.envs.navigation.maps import read_maps
from tests.navigation.worlds import room, write_map

GREY = np.uint8([[0, 254, 205], [254, 254, 0]])
KEYS = "image: {}\nresolution: 0.05\norigin: [1.0, 2.0, 0]\nnegate: 0\noccupied_thresh: 0.65\nfree_thresh: 0.25\n"
CLEAR = np.dstack([np.where(GREY == 205, 254, GREY)] * 3 + [255 * (GREY != 205)]).astype(np.uint8)


@pytest.mark.parametrize(
    ("name", "pixels", "change"),
    [
        ("a.pgm", GREY, str),
        ("a.bmp", np.dstack([GREY] * 3), str),
        ("a.png", CLEAR, str),
        ("a.png", GREY.astype(np.uint16) * 257, str),
        (
            "a.pgm",
            255 - np.where(GREY == 205, 128, GREY).astype(np.uint8),
            lambda text: text.replace("negate: 0", "negate: true"),
        ),
        ("a.pgm", np.uint8([[100, 0, 255], [0, 0, 100]]), lambda text: text + "mode: Raw\n"),
        ("a.pgm", GREY, lambda text: "\ufeff# saved\r\n" + text.replace("\n", "\r\n\r\n").replace(": ", ":\t")),
        ("a.pgm", GREY, lambda text: text.replace("image: ", "image: /home/robot/maps/").replace(", 0]", ", -nan]")),
        ("a.pgm", GREY, lambda text: text.replace("0.05", "5e-2").replace("image", "Image")),
    ],
    ids=["pgm", "colour", "alpha", "16 bits", "negated", "raw", "typed on Windows", "saved elsewhere", "an exponent"],
)
def test_a_map_as_other_tools_save_it(tmp_path, name, pixels, change):
    Image.fromarray(pixels).save(tmp_path / name)
    (tmp_path / "a.yaml").write_bytes(change(KEYS.format(name)).encode())
    [floor] = read_maps([str(tmp_path / "a.yaml")])
    assert floor.solid.tolist() == [[False, False, True], [True, False, True]]
    assert (floor.resolution, floor.origin, floor.unknown_share) == (0.05, (1, 2, 0), 1 / 6)


@pytest.mark.parametrize(
    ("keys", "image", "message"),
    [
        (KEYS.format("gone.pgm"), b"", "gone.pgm, which is missing"),
        (KEYS.format("a.pgm"), b"no picture", "as an image"),
        (KEYS.format("a.pgm"), b"P5 20 20 255 cut", "as an image"),
        (KEYS.format("a.pgm"), b"P5 6000 6000 255 ", "over 25,000,000 cells"),
        (KEYS.format("a.pgm"), b"P5 60000 60000 255 ", "over 25,000,000 cells"),
        (KEYS.format("a.pgm").replace("0.05", "0,05"), b"", "resolution must be a number"),
        (KEYS.format("a.pgm").replace(", 0]", "]"), b"", "origin must be"),
        (KEYS.format("a.pgm") + "mode: binary", b"", "Unknown mode"),
        ("image: [a", b"", "not valid YAML"),
        ("", b"", "has no image"),
    ],
)
def test_a_bad_map_is_refused_with_its_cause(tmp_path, keys, image, message):
    (tmp_path / "a.yaml").write_text(keys)
    (tmp_path / "a.pgm").write_bytes(image)
    with pytest.raises(InputError, match=message):
        read_maps([str(tmp_path / "a.yaml")])


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"world": {"start": [3.02, 1.0, 0.0], "goal": [1.0, 1.0]}}, "is in a wall"),
        ({"world": {"start": [2.9, 1.0, 0.0], "goal": [1.0, 1.0]}}, "too near a wall"),
        ({"world": {"goal": [30.0, 1.0]}}, "outside the map"),
        ({"world": {"start": [4.0, 1.0, 0.0], "goal": [1.0, 1.0]}}, "wider than every door"),
        ({"world": {"start": [4.0, 3.5, 0.0], "goal": [1.0, 1.0]}}, "walls part them"),
        ({"world": {"goal_distance": [7, 8]}}, "no route of 7 to 8 m"),
        ({"world": {"goal_distance": [8, 2]}}, "least, most"),
        ({"robot": {"radius": 2.0}}, "no room for a robot"),
        ({"robot": {"radius": 0.2, "footprint": [[1, 1], [-1, 1], [0, -1]]}}, "not both"),
        ({"robot": {"footprint": [[1, 1], [2, 1], [2, 2]]}}, "around"),
        ({"lidar": {"beams": 2049}}, "from 2 to 2,048"),
        ({"lidar": {"angle_min": -135}}, "angle_min must be from"),
    ],
)
def test_a_bad_robot_or_route_is_refused_with_its_cause(tmp_path, tables, message):
    solid = room()
    solid[:, 60], solid[30:38, 60], solid[60, 60:] = True, False, True
    with pytest.raises(InputError, match=message):
        make_navigation(write_map(tmp_path, solid), **tables)
