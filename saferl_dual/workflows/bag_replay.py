"""Runs a robot's policy over a ROS bag."""

import warnings
from importlib import import_module
from os import PathLike, fspath
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from saferl_dual.errors import InputError, import_extra
from saferl_dual.evaluation.onnx_policy import OnnxPolicy
from saferl_dual.tasks import ROS_REPLAY
from saferl_dual.workflows.export import export_run
from saferl_dual.workflows.policies import is_run


def replay_bag(policy: str | PathLike[str], bag: str | PathLike[str], out: str | PathLike[str] | None = None) -> Any:
    """Return what the ROS node would have sent to the robot that recorded a bag. Printing the result sums it up.

    Its `decisions` each have `time`, `speed`, `turn`, `recorded_speed`, `recorded_turn`, and `stopped`, which is the
    reason for a stop or else empty. The robot moves as it was recorded, so this is no verdict.

    :param policy: a robot's run, or its ONNX file.
    :param bag: a ROS 2 bag's folder, or a .mcap, .db3 or .bag file.
    :param out: a .gif for pictures, or a .csv for the decisions.
    """
    if not isinstance(policy, str | PathLike):
        raise InputError("A replay takes its robot from a certificate. Give the run or its graph, and not its policy.")
    import_extra("rosbags", "Reading a bag", "bags")
    import_extra("onnxruntime", "A replay over a bag", "onnx")
    with TemporaryDirectory() as folder:
        graph = Path(policy)
        if is_run(policy):
            graph = Path(folder, "policy.onnx")
            export_run(Path(policy), graph, on_note=warnings.warn)
        # This names the fault of a file that is no graph.
        OnnxPolicy(graph)
        return import_module(ROS_REPLAY).replay_to_file(graph, fspath(bag), Path(out) if out else None)
