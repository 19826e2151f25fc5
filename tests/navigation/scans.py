"""Scans and mounts, as a robot would report them."""

import math
from types import SimpleNamespace as Message

import numpy as np
from scipy.spatial.transform import Rotation

from tests.conftest import ROOT

# Trained with a radius of 0.2 m, and 181 beams over 270° that reach 5 m.
GRAPH = ROOT / "results/navigation/depot_seed1.onnx"
# The same robot and lidar, with a plan and today's defaults.
PLAN_GRAPH = ROOT / "results/navigation/willow_seed11.onnx"
OMNI_GRAPH = ROOT / "results/depot/omni_seed22.onnx"
CAR_GRAPH = ROOT / "results/depot/ackermann_seed21.onnx"
# An omnidirectional base, with the tracker.
CROWD_GRAPH = ROOT / "results/depot/open_crowd_seed21.onnx"
DEGREES = np.arange(-180, 180)
ALL_AROUND = {"beams": 360, "angle_min": -math.pi, "angle_max": math.radians(179)}


def scan_of(ranges, **changes):
    fields = {"angle_min": -math.pi, "angle_increment": math.radians(1), "range_min": 0.12, "range_max": 12.0}
    return Message(ranges=ranges, **fields | changes)


def hall(value=3.0, first=0, last=0, **changes):
    """A round hall of radius 3 m, in which the beams from `first` to `last` degrees read `value`."""
    return scan_of(np.where((first <= DEGREES) & (last >= DEGREES), value, 3.0), **changes)


def matrix(x=0.0, y=0.0, roll=0.0, pitch=0.0, yaw=0.0):
    result = np.eye(4)
    result[:3, :3] = Rotation.from_euler("xyz", [roll, pitch, yaw]).as_matrix()
    result[:2, 3] = x, y
    return result
