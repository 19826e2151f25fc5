import numpy as np
import pytest
from PIL import Image

from saferl_dual import InputError, make_navigation
from saferl_dual.tasks.navigation.maps import Map, packed, read_maps
from tests.navigation.worlds import OFFICE, room, write_map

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
    solid[:, 60] = True
    solid[30:38, 60] = False
    solid[60, 60:] = True
    with pytest.raises(InputError, match=message):
        make_navigation(write_map(tmp_path, solid), **tables)


def read_image(folder, pixels, name="a.png", is_mask=False, **keys):
    """The solid cells, in the image's order of rows."""
    if pixels is not None:
        Image.fromarray(np.uint8(pixels)).save(folder / name)
    keys = {"image": name, "resolution": 0.05, "origin": [0, 0, 0], "free_thresh": 0.25} | keys
    (folder / "a.yaml").write_text("".join(f"{key}: {value}\n" for key, value in keys.items()))
    return read_maps([str(folder / "a.yaml")], is_mask)[0].solid[::-1]


def office_pixels():
    return np.asarray(Image.open(OFFICE.with_suffix(".png")).convert("L"))


@pytest.mark.parametrize(
    ("keys", "pixels", "marked"),
    [
        ({"mode": "trinary", "occupied_thresh": 1.0}, [0, 1, 255], [True, False, False]),
        ({"mode": "trinary", "occupied_thresh": 1.0, "negate": 1}, [255, 254, 0], [True, False, False]),
        ({"mode": "scale", "occupied_thresh": 1.0, "free_thresh": 0}, [0, 1, 2, 255], [True, True, False, False]),
        ({"mode": "raw", "occupied_thresh": 1.0}, [100, 99, 255], [True, False, False]),
    ],
)
def test_a_mask_marks_what_nav2_takes_as_occupied(tmp_path, keys, pixels, marked):
    assert read_image(tmp_path, [pixels], is_mask=True, **keys).tolist() == [marked]


@pytest.mark.parametrize(("mode", "floor"), [("trinary", 255), ("scale", 254)])
def test_a_floor_at_the_free_threshold_is_free(tmp_path, mode, floor):
    assert read_image(tmp_path, [[0, floor]], mode=mode, free_thresh=0, occupied_thresh=1).tolist() == [[True, False]]


@pytest.mark.parametrize("negate", [0, 1])
@pytest.mark.parametrize("free_thresh", [0.196, 0.25, 0.6])
def test_unknown_space_of_any_grey_is_solid(tmp_path, free_thresh, negate):
    for unknown in (127, 128, 192, 200, 204, 205, 206, 220, 240):
        pixels = np.array([[0, unknown, 254, 255]])
        solid = read_image(tmp_path, abs(255 * negate - pixels), free_thresh=free_thresh, negate=negate)
        assert solid.tolist() == [[True, True, False, False]], unknown


@pytest.mark.parametrize("quality", [30, 75, 95])
@pytest.mark.parametrize("unknown", [128, 205, 220])
def test_a_jpeg_frees_nothing_and_keeps_its_floor_also_when_saved_again_as_png(tmp_path, quality, unknown):
    pixels = office_pixels()
    Image.fromarray(np.uint8(np.where(pixels == 205, unknown, pixels))).save(tmp_path / "a.jpg", quality=quality)
    solid = read_image(tmp_path, None, "a.jpg")
    assert solid[pixels != 254].all()
    assert solid[pixels == 254].mean() < 0.07
    assert (read_image(tmp_path, Image.open(tmp_path / "a.jpg")) == solid).all()


def test_a_resampled_map_is_free_where_it_is_lighter_than_unknown_space(tmp_path):
    pixels = np.asarray(Image.fromarray(office_pixels()).rotate(20, Image.Resampling.BILINEAR, fillcolor=205))
    assert (read_image(tmp_path, pixels) == (pixels <= 205)).all()


def test_the_example_is_free_where_its_image_is_white():
    assert (read_maps([str(OFFICE)])[0].solid[::-1] == (office_pixels() != 254)).all()


def test_an_origins_yaw_is_ignored_aloud_and_a_stored_map_keeps_its_own(tmp_path):
    path = write_map(tmp_path, room(), origin=(10, 20, 1.5))
    with pytest.warns(UserWarning, match="yaw of 1.5"):
        env = make_navigation(path, world={"start": [15.0, 21.0, 0.0], "goal": [11.0, 21.0]}, lidar={"noise": 0.0})
    # The east wall begins at x = 15.95.
    assert env.reset(seed=0)[0]["scan"][90] == pytest.approx(0.95, abs=1e-3)
    (tmp_path / "maps.safetensors").write_bytes(packed([Map("floor", room(), 0.05, (10, 20, 1.5))]))
    assert read_maps([str(tmp_path / "maps.safetensors")])[0].origin == (10, 20, 1.5)


def rooms_with_a_closet(door):
    """Two rooms of 3 by 4 m, with a door so many cells wide between them, and a shut closet in the second."""
    solid = room()
    solid[:, 60] = True
    solid[30 : 30 + door, 60] = False
    solid[58, 98:] = solid[58:, 98] = True
    return solid


def zone(rows, columns):
    marked = np.zeros((80, 120), bool)
    marked[rows, columns] = True
    return marked


START = {"start": [1.0, 1.0, 0.0], "goal": [2.0, 3.5]}
SECOND_ROOM = zone(slice(10, 20), slice(61, 80))


@pytest.mark.parametrize(
    ("marked", "origin", "door", "world", "message"),
    [
        (np.zeros((80, 120), bool), (0, 0, 0), 20, {}, "marks no cell"),
        (SECOND_ROOM, (-50, 0, 0), 20, {}, "none of its free cells"),
        (rooms_with_a_closet(20), (0, 0, 0), 20, {}, "none of its free cells"),
        (zone(slice(59, 63), slice(99, 103)), (0, 0, 0), 20, {}, "cannot get to"),
        (zone(slice(59, 79), slice(99, 119)), (0, 0, 0), 20, {}, "cannot get to"),
        (SECOND_ROOM, (0, 0, 0), 0, START, "cannot get to"),
        (SECOND_ROOM, (0, 0, 0), 7, START, "cannot get to"),
        (SECOND_ROOM, (0, 0, 0), 0, {"goal": [2.0, 3.5]}, "cannot get to"),
    ],
    ids=["blank", "outside", "on walls", "in a closet", "a whole closet", "behind a wall", "a narrow door", "a goal"],
)
def test_a_mask_that_the_robot_could_not_enter_is_refused(tmp_path, marked, origin, door, world, message):
    mask = write_map(tmp_path, marked, "mask", origin=origin)
    with pytest.raises(InputError, match=message):
        make_navigation(write_map(tmp_path, rooms_with_a_closet(door)), world=world | {"keepout": str(mask)})


@pytest.mark.parametrize(
    ("marked", "door", "world"),
    [
        (SECOND_ROOM, 0, {}),
        (SECOND_ROOM, 9, START),
        (zone(slice(None), slice(60, None)), 20, START),
        (zone(1, slice(20, 30)), 0, START),
    ],
    ids=["a room with routes of its own", "a door too narrow for routes", "a whole room", "a strip along a wall"],
)
def test_a_mask_that_the_robot_could_enter_is_kept(tmp_path, marked, door, world):
    solid = rooms_with_a_closet(door)
    mask = write_map(tmp_path, marked, "mask")
    [layout] = make_navigation(write_map(tmp_path, solid), world=world | {"keepout": str(mask)}).site.layouts
    assert layout.keepout.sum() == (marked & ~solid).sum()


def test_one_of_several_maps_may_have_a_blank_mask(tmp_path):
    maps = [str(write_map(tmp_path, room(), name)) for name in ("first", "second")]
    masks = [str(write_map(tmp_path, SECOND_ROOM, "zones")), str(write_map(tmp_path, np.zeros((4, 4), bool), "none"))]
    site = make_navigation(world={"maps": maps, "keepout": masks}).site
    assert "The mask none is blank, so its map has no keep-out zone." in site.notes()
