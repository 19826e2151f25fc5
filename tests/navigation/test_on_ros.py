"""The exported node on real rclpy, in a closed loop with the simulator.

ROS_VENV names an environment that scripts/setup-ros has made. ROS runs in a network namespace with only loopback.
"""

import csv
import json
import math
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from saferl_dual import InputError, certify_log, make_navigation
from saferl_dual.tasks.navigation.ros.package import NAME, write_package
from tests.conftest import ROOT
from tests.navigation.scans import ALL_AROUND, GRAPH, PLAN_GRAPH
from tests.navigation.worlds import room, write_map

pytestmark = [pytest.mark.slow, pytest.mark.skipif("ROS_VENV" not in os.environ, reason="see scripts/setup-ros")]

MOUNT = [-0.04, 0.0, math.pi / 2]
STOP = [0, 0]
GOAL = [8.0, 3.0]
# The statuses of an action's goal.
SUCCEEDED = 4
CANCELED = 5
ABORTED = 6


class World:
    """The simulator, with the node for a controller. It knows nothing of the goal, so the node has to stop there."""

    def __init__(self, bridge, env, by_action):
        self.bridge = bridge
        self.env = env
        self.by_action = by_action
        self.has_bumper = True
        self.results = []
        self.reset(0)

    def call(self, name, /, **arguments):
        print(json.dumps({"call": name, **arguments}), file=self.bridge.stdin, flush=True)
        self.reply = json.loads(self.bridge.stdout.readline())
        self.results += self.reply["results"]
        return self.reply["commands"]

    def reset(self, seed):
        self.seen, self.info = self.env.reset(seed=seed)
        self.command = STOP
        self.wait(2)
        self.results = []

    def send_plan(self, heading=None):
        points = np.linspace(self.info["pose"][:2], GOAL, 40)
        self.call("plan", points=points.tolist(), heading=heading, by_action=self.by_action)

    def publish(self, has_scan=True, is_touching=False):
        """Return the commands that came within one period."""
        state = {"pose": list(map(float, self.info["pose"])), "velocity": self.seen["velocity"].tolist()}
        if has_scan:
            ranges = np.where(self.seen["scan"] < 5, self.seen["scan"], math.inf).tolist()
            geometry = {"angle_min": -math.pi, "angle_increment": math.radians(1), "range_min": 0.05, "range_max": 5.0}
            state["scan"] = geometry | {"ranges": ranges}
        if self.has_bumper:
            state["contact"] = is_touching
        return self.call("step", **state)

    def wait(self, periods, **state):
        """Hold the robot where it is, and return the commands."""
        return [command for _ in range(periods) for command in self.publish(**state)]

    def drive(self, periods=400, heading=None, replans=False):
        """Go on for so many periods, or until the node has fallen silent. A collision fails the test."""
        silence = 0
        for number in range(periods):
            if replans and number % 10 == 9 and math.dist(self.info["pose"][:2], GOAL) > 1:
                self.send_plan(heading)
            commands = self.publish()
            silence = 0 if commands else silence + 1
            if silence == 5:
                return
            self.command = [self.command, *commands][-1]
            self.seen, _, terminated, truncated, self.info = self.env.step(np.array(self.command))
            assert not (terminated or truncated)

    def rests_within(self, metres):
        is_at_rest = self.command == STOP and not self.seen["velocity"].round(2).any()
        return is_at_rest and math.dist(self.info["pose"][:2], GOAL) < metres


@contextmanager
def world_with_node(folder, by_action, start=("-m", NAME), mount=MOUNT):
    """The action is tested with TwistStamped on a simulated clock, and the topics with Twist on the real one."""
    write_package(folder / "package", PLAN_GRAPH.read_bytes(), "")
    solid = room(200, 120)
    solid[56:64, 90:98] = True
    # The plans lead straight through the block. The robot has the default delay, slip and rate of scans.
    world = {"start": [2.0, 3.0, 2.0], "goal": [0.5, 5.5], "plan": False, "time_limit": 100, "clutter": 0}
    env = make_navigation(write_map(folder, solid), lidar=ALL_AROUND | {"mount": mount}, world=world)

    python = Path(os.environ["ROS_VENV"], "bin/python")
    isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    variables = {"PATH": os.environ["PATH"], "ROS_HOME": str(folder), "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}
    # Shared memory would reach past the namespace.
    variables |= {"FASTDDS_BUILTIN_TRANSPORTS": "UDPv4", "OMP_NUM_THREADS": "1"}
    words = [*isolated, python, Path(__file__).with_name("ros_bridge.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(words, cwd=folder / "package", env=variables, **pipes) as bridge:
        setup = {
            "command": [*start, "--ros-args", "-p", f"use_sim_time:={by_action}"],
            "command_type": "TwistStamped" if by_action else "Twist",
            "simulated_time": by_action,
            "mount": mount,
        }
        print(json.dumps(setup), file=bridge.stdin, flush=True)
        yield World(bridge, env, by_action)


def log_in(folder):
    [path] = folder.glob("saferl_dual/drives-*.csv")
    return path, [(row["outcome"], row["collided"]) for row in csv.DictReader(path.read_text().splitlines())]


def test_it_serves_follow_path(tmp_path):
    with world_with_node(tmp_path, by_action=True) as world:
        # Nav2 publishes plans that are not to be driven.
        world.call("plan", points=[GOAL], heading=None, by_action=False)
        assert world.wait(3) == []

        for seed, heading, replans in ((0, None, False), (1, 2.5, True)):
            world.reset(seed)
            world.send_plan(heading)
            world.drive(heading=heading, replans=replans)
            assert (world.rests_within(0.35), world.reply["feedback"] < 0.5) == (True, True)
            assert heading is None or abs(math.remainder(world.info["pose"][2] - heading, math.tau)) < 0.25
            assert world.results[-1] == [SUCCEEDED, 0]
            assert (len(world.results) > 3) == replans
            assert world.wait(2) == []
        path, rows = log_in(tmp_path)
        assert rows == [("arrived", "FALSE")] * 2
        assert certify_log(path, 0.5, "collided").episodes == 2

        world.reset(2)
        world.send_plan()
        world.drive(15)
        assert world.wait(10, has_scan=False)[-3:] == [STOP] * 3
        assert world.wait(3)[-1] != STOP
        world.call("cancel", by_action=True)
        assert (world.wait(3)[-2:], world.results) == ([STOP] * 2, [[CANCELED, 0]])

        world.send_plan()
        assert world.wait(3)[-1] != STOP
        assert (world.wait(3, is_touching=True)[-1], world.results[-1]) == (STOP, [ABORTED, 100])

        world.wait(2)
        world.send_plan()
        assert (world.wait(105)[-1], world.results[-1]) == (STOP, [ABORTED, 105])
        world.call("plan", points=[], heading=None, by_action=True)
        world.wait(2)
        assert world.results[-1] == [ABORTED, 103]

        world.send_plan()
        assert world.wait(3)[-1] != STOP
        assert (world.call("kill", name="SIGTERM")[-1], world.reply["exit"]) == (STOP, 0)
        assert world.results[-1] == [ABORTED, 100]
    endings = [("cancelled", "unknown"), ("contact", "TRUE"), ("stalled", "unknown"), ("shut_down", "unknown")]
    assert log_in(tmp_path)[1][2:] == endings


def test_an_old_graph_follows_a_topic_in_real_time_and_claims_nothing_without_a_bumper(tmp_path):
    start = (str(ROOT / "examples/ros2_node.py"), str(GRAPH))
    with world_with_node(tmp_path, by_action=False, start=start) as world:
        world.has_bumper = False
        world.send_plan()
        world.drive(replans=True)
        # A graph of 0.1.0 brakes only once it is there.
        assert world.rests_within(0.6)

        world.reset(1)
        world.send_plan()
        world.drive(10)
        assert world.command != STOP
        world.call("cancel", by_action=False)
        assert world.wait(4)[-1] == STOP

        world.send_plan()
        assert world.wait(5)[-1] != STOP
        assert (world.call("kill", name="SIGINT")[-1], world.reply["exit"]) == (STOP, 0)
    path, rows = log_in(tmp_path)
    assert rows == [("arrived", "unknown"), ("cancelled", "unknown"), ("shut_down", "unknown")]
    with pytest.raises(InputError, match="Cannot tell"):
        certify_log(path, 0.5, "collided")


def test_it_drives_by_odometry_alone_where_neither_nav2_nor_tf_is_installed(tmp_path):
    program = f"import sys; sys.modules.update(nav2_msgs=None, tf2_msgs=None); import {NAME}.__main__"
    start = ("-c", program, "--ros-args", "-p", "lidar_frame:=laser", "-p", "progress_seconds:=5", "--")
    with world_with_node(tmp_path, by_action=False, start=start, mount=[0, 0, 0]) as world:
        world.call("plan", points=[[1.0, 1.0], [7.0, 1.0]], heading=None, by_action=False, frame="odom")
        world.drive()
        assert world.rests_within(0.35)


def test_an_error_in_the_node_stops_the_robot(tmp_path):
    with world_with_node(tmp_path, by_action=True) as world:
        world.send_plan()
        assert world.wait(3)[-1] != STOP
        log_in(tmp_path)[0].write_text("something else")
        commands = world.wait(3, is_touching=True) + world.call("wait_for_exit")
        assert (commands[-3:], world.reply["exit"]) == ([STOP] * 3, 1)
