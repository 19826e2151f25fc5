"""--bag: a lidar and a delay from a recording, and a policy's replay over one."""

import csv
import math
import sqlite3
from contextlib import closing

import pytest
from PIL import Image
from pytest import approx

from saferl_dual import InputError, make_navigation, replay_bag
from saferl_dual.runs.settings import with_keywords
from tests.conftest import ROOT
from tests.navigation.bags import MadeUpRobot
from tests.navigation.scans import GRAPH
from tests.navigation.worlds import OFFICE

pytestmark = pytest.mark.filterwarnings("ignore:.*(does not give|cannot be)")

LIDAR = {
    "beams": 360,
    "angle_min": approx(-math.pi, abs=1e-4),
    "angle_max": approx(math.radians(179), abs=1e-4),
    "range_min": 0.15,
    "range_max": 12,
    "rate": 7.4,
    "mount": approx([-0.04, 0.01, math.pi / 2], abs=1e-4),
}


def measured(folder, **robot):
    return with_keywords({}, bag=MadeUpRobot(**robot).write(folder))


@pytest.mark.parametrize(
    "robot",
    [
        {"storage": "ros1", "mount_topic": "tf"},
        {"storage": "mcap", "namespace": "/robot1"},
        {"has_odom": False},
        {"angle_min": math.radians(179), "increment": math.radians(-1)},
    ],
)
def test_the_lidar_and_the_delay_are_measured(tmp_path, robot):
    settings = measured(tmp_path, **robot)
    assert settings["lidar"] == LIDAR
    assert settings["robot"] == {"delay": [0.095, 0.145]}


def test_a_bag_with_no_definitions_of_messages_and_no_metadata_is_read(tmp_path):
    """Humble records the first, and a recorder that is killed leaves the second."""
    path = MadeUpRobot().write(tmp_path)
    (path / "metadata.yaml").unlink()
    with closing(sqlite3.connect(path / "drive.db3")) as database:
        database.executescript("DROP TABLE message_definitions; UPDATE schema SET schema_version = 3;")
    assert with_keywords({}, bag=path)["lidar"] == LIDAR


@pytest.mark.parametrize("response", [0.0, 0.2])
def test_the_bases_response_is_part_of_the_delay(tmp_path, response):
    assert measured(tmp_path, response=response, seconds=5)["robot"]["delay"] == approx(
        [0.095 + response] * 2, abs=0.015
    )


def test_an_upside_down_lidar_is_mirrored(tmp_path):
    lidar = measured(tmp_path, mount=(0, 0, math.pi, 0, 0.5), angle_min=-1.0, beams=101, increment=0.03)["lidar"]
    assert [lidar["angle_min"], lidar["angle_max"], lidar["mount"][2]] == approx([-2, 1, 0.5])


@pytest.mark.parametrize(
    ("blind", "view"),
    [(range(240, 301), [121, 419]), (range(265, 275), [-180, 179]), (range(60, 120), [-180, 179])],
    ids=["behind", "a post", "ahead"],
)
def test_only_a_wide_blind_sector_behind_is_left_out_of_the_view(tmp_path, blind, view):
    path = MadeUpRobot(blind=blind).write(tmp_path)
    lidar = make_navigation(OFFICE, bag=path).saferl_dual_task.settings["lidar"]
    assert [math.degrees(lidar[key]) % 360 for key in ("angle_min", "angle_max")] == approx(
        [x % 360 for x in view], abs=0.01
    )
    assert lidar["beams"] == view[1] - view[0] + 1


@pytest.mark.parametrize(
    ("robot", "table", "key", "cause"),
    [
        ({"mount": None}, "lidar", "mount", "from 'laser' to 'base_link'"),
        ({"epoch": 5}, "robot", "delay", "share a clock"),
        ({"latency": -0.3, "epoch": 1_700_000_000}, "robot", "delay", "share a clock"),
        ({"latency": 0}, "robot", "delay", "own stamps"),
    ],
)
def test_what_a_bag_does_not_show_is_named_and_left_alone(tmp_path, robot, table, key, cause):
    with pytest.warns(UserWarning, match=f"{table}.{key} cannot be read.*{cause}"):
        assert key not in measured(tmp_path, **robot).get(table, {})


@pytest.mark.parametrize(
    ("robot", "message"),
    [
        ({"scan_topics": ()}, "no sensor_msgs/LaserScan"),
        ({"mount": (0, 0, 0, 0.3, 0)}, "tilts the lidar by 17°"),
        ({"increment": 1.0}, "radians"),
        ({"increment": 0.0}, "valid angles"),
    ],
)
def test_a_lidar_that_cannot_be_simulated_is_refused(tmp_path, robot, message):
    with pytest.raises(InputError, match=message):
        measured(tmp_path, seconds=1, **robot)


def test_one_of_several_lidars_must_be_named(tmp_path):
    path = MadeUpRobot(scan_topics=("front/scan", "rear/scan"), seconds=1).write(tmp_path)
    with pytest.raises(InputError, match=r"several scans.*drive:/front/scan"):
        with_keywords({}, bag=path)
    assert with_keywords({}, bag=f"{path}:/rear/scan")["lidar"] == LIDAR


@pytest.mark.parametrize("storage", ["ros1", "sqlite", "mcap"])
def test_a_damaged_bag_gets_one_message(tmp_path, cli, storage):
    path = MadeUpRobot(storage, seconds=1).write(tmp_path)
    [file] = tmp_path.rglob("drive.*")
    file.write_bytes(file.read_bytes()[:5000])
    status, _, err = cli("check", "navigation", "--bag", path)
    assert (status, "Cannot read the bag" in err) == (2, True), err
    assert "is not a bag" in cli("check", "navigation", "--bag", OFFICE)[2]


@pytest.mark.slow
def test_both_files_make_one_robot(tmp_path, cli):
    path = MadeUpRobot().write(tmp_path)
    words = ("--robot", ROOT / "examples/nav2_params.yaml", "--bag", path, "--set", "lidar.range_max=6")
    _, _, err = cli("evaluate", GRAPH, "--map", OFFICE, "--episodes", 1, "--bag", path)
    assert "lidar.beams = 360, from /scan" in err
    _, _, err = cli("check", "navigation", *words)
    assert ("robot.max_speed = 0.6" in err, "lidar.range_min" in err, "lidar.range_max" in err) == (True, True, False)


@pytest.mark.parametrize("robot", [{}, {"epoch": 5, "storage": "mcap"}, {"mount": None, "storage": "ros1"}])
def test_a_replay_drives_along_the_recorded_track_and_stops_while_the_scans_are_out(tmp_path, robot):
    path = MadeUpRobot(seconds=8, response=0, outage=(2, 3.5), **robot).write(tmp_path)
    replay = replay_bag(GRAPH, path)
    for decision in replay.decisions:
        if 0.2 < decision.time < 1.8 or 3.7 < decision.time < 5:
            assert (decision.stopped, decision.speed > 0.3) == ("", True)
        if 2.6 < decision.time < 3.3:
            assert ("stamped" in decision.stopped, decision.speed) == (True, 0)
    assert "has arrived" in replay.decisions[-1].stopped
    assert "the track that the robot drove" in str(replay)


def test_a_replay_follows_the_bags_plan_and_writes_a_table_or_a_gif(tmp_path, cli):
    robot = MadeUpRobot(response=0, plan=(0, 5j))
    path = robot.write(tmp_path)
    status, out, err = cli("replay", GRAPH, "--bag", path, "--out", tmp_path / "replay.csv")
    assert (status, "plans are those on /plan" in out) == (0, True), err
    rows = list(csv.DictReader((tmp_path / "replay.csv").read_text().splitlines()))
    assert [row["stopped"] for row in rows[:8]] == ["there is no goal or plan"] * 8
    # The plan leads to the left, and the recorded robot goes straight on.
    assert min(float(row["turn"]) for row in rows[12:]) > 0.5
    recorded = [robot.command(float(row["time"]) + 0.1)[0] for row in rows]
    assert [float(row["recorded_speed"]) for row in rows] == approx(recorded, abs=0.05)

    assert cli("replay", GRAPH, "--bag", path, "--out", tmp_path / "replay.gif")[0] == 0
    assert Image.open(tmp_path / "replay.gif").n_frames == len(rows)
    assert "exists already" in cli("replay", GRAPH, "--bag", path, "--out", tmp_path / "replay.csv")[2]
    assert "leave --failures out" in cli("replay", GRAPH, "--bag", path, "--failures")[2]
