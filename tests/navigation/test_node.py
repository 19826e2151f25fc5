"""The ROS node, with stand-ins for ROS."""

from types import SimpleNamespace

import numpy as np

from examples.ros2_node import STOP, Pilot
from saferl_dual import make_navigation
from tests.conftest import ROOT
from tests.navigation.worlds import room, write_map

GRAPH = ROOT / "results/navigation/depot_seed1.onnx"


def test_the_ros_nodes_logic_follows_a_plan_with_another_scanner_and_stops_when_it_must(tmp_path):
    pilot, lidar = Pilot(GRAPH), {"beams": 720, "angle_min": 0.0, "angle_max": 6.27446}
    env = make_navigation(
        write_map(tmp_path, room(300)), lidar=lidar, world={"start": [1.0, 1.0, 2.0], "goal": [13.0, 3.0]}
    )
    observation, info = env.reset(seed=0)
    while not (info.get("goals") or info.get("no_arrival")):
        scan = SimpleNamespace(
            ranges=observation["scan"], angle_min=0, angle_increment=np.pi / 360, range_min=0.1, range_max=5
        )
        points = (np.linspace(1 + 1j, 13 + 3j, 100) - complex(*info["pose"][:2])) * np.exp(-1j * info["pose"][2])
        plan = np.stack([points.real, points.imag], 1)
        observation, *_, info = env.step(pilot.command(scan, 0.05, plan, observation["velocity"]))
    assert info["goals"] == 1
    assert pilot.command(scan, 0.05, [2, 0], (0, 0)) != STOP
    blind, narrow = (SimpleNamespace(**vars(scan) | {"ranges": each}) for each in ([0.0] * 720, scan.ranges[:100]))
    for arguments in [
        (scan, 0.5, [2, 0]),
        (None, 0, [2, 0]),
        (blind, 0, [2, 0]),
        (narrow, 0, [2, 0]),
        (scan, 0, [0.1, 0]),
        (scan, 0, []),
    ]:
        assert pilot.command(*arguments, (0, 0)) == STOP
