"""Writes a ROS 2 package: the folder `onboard`, a graph, and what colcon needs to build them."""

import os
import shutil
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

from saferl_dual import __version__
from saferl_dual.errors import InputError
from saferl_dual.files.disk import check_new, write_output

NAME = "saferl_dual_follower"

_PACKAGE_XML = f"""\
<?xml version="1.0"?>
<package format="3">
  <name>{NAME}</name>
  <version>{__version__}</version>
  <description>Follows plans with a policy that saferl-dual has trained.</description>
  <maintainer email="nobody@example.com">nobody</maintainer>
  <license>MIT</license>

  <!-- It also needs onnxruntime, from pip. -->
  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>geometry_msgs</exec_depend>
  <exec_depend>nav_msgs</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>
  <exec_depend>tf2_msgs</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
"""
_SETUP_PY = f"""\
from setuptools import setup

setup(
    name="{NAME}",
    version="{__version__}",
    packages=["{NAME}"],
    package_data={{"{NAME}": ["policy.onnx"]}},
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/{NAME}"]),
        ("share/{NAME}", ["package.xml"]),
    ],
    install_requires=["numpy", "onnxruntime"],
    zip_safe=False,
    entry_points={{"console_scripts": ["follower = {NAME}.node:main"]}},
)
"""
_SETUP_CFG = f"""\
[develop]
script_dir=$base/lib/{NAME}
[install]
install_scripts=$base/lib/{NAME}
"""
_MAIN = """\
from .node import main

main()
"""
_README = f"""\
# {NAME}

A ROS 2 node that follows plans with a policy from saferl-dual {__version__}. Beside ROS it needs numpy and onnxruntime.
In this folder, with no build:

    python3 -m {NAME}

Or put the folder in a workspace, and then:

    colcon build --packages-select {NAME}
    ros2 run {NAME} follower

It reads `scan`, `odom` and tf, and publishes `cmd_vel`. Where nav2_msgs is installed, it serves Nav2's FollowPath as
`/saferl_dual/follow_path`. Otherwise, or with `--ros-args -p source:=topics`, it follows `plan` and `goal_pose`.
Publish your bumper as a std_msgs/Bool on `collision`, for its log of drives. The page docs/robot.md of saferl-dual has
the rest.

Keep the robot's own emergency stop, and its timeout on `cmd_vel`. This certificate is about a simulator:

"""


def check_package(folder: Path, certificate: Mapping[str, Any] | None) -> None:
    """Refuse, before the work, what `write_package` could not do."""
    if "lidar" not in ((certificate or {}).get("course") or {}):
        raise InputError("A ROS package needs a finished run of a robot on a map. For any other, export with --onnx.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists and is not an empty folder. Choose another for the package.")
    check_new(folder / "package.xml")


def write_package(folder: Path, graph: bytes, certificate_text: str) -> str:
    """Write the package, and return how to start it. A failure leaves nothing behind."""
    quoted = "".join(f"    {line}\n" for line in certificate_text.splitlines())
    texts = {
        "package.xml": _PACKAGE_XML,
        "setup.py": _SETUP_PY,
        "setup.cfg": _SETUP_CFG,
        "README.md": _README + quoted,
        f"resource/{NAME}": "",
        f"{NAME}/__main__.py": _MAIN,
    }
    contents = {name: text.encode() for name, text in texts.items()}
    contents[f"{NAME}/policy.onnx"] = graph
    for module in files("saferl_dual.tasks.navigation.onboard").iterdir():
        if module.name.endswith(".py"):
            contents[f"{NAME}/{module.name}"] = module.read_bytes()

    draft = folder / f".{os.getpid()}.tmp"
    try:
        for name, content in contents.items():
            write_output(draft / name, content)
        for part in list(draft.iterdir()):
            part.rename(folder / part.name)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return f"Start it there with `python3 -m {NAME}`, or build it with colcon."
