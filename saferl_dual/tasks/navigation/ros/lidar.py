"""A lidar's geometry, mount and rate, measured from a recording."""

import math
from typing import Any

import numpy as np

from saferl_dual.errors import InputError
from saferl_dual.tasks.navigation.onboard.frames import seconds, yaw_of
from saferl_dual.tasks.navigation.onboard.pilot import MOST_TILT, wrapped
from saferl_dual.tasks.navigation.ros.findings import Findings
from saferl_dual.tasks.navigation.ros.recording import Recording
from saferl_dual.tasks.navigation.settings import MAX_BEAMS

_LONGEST_RANGE = 200.0
# How far the entries of a fixed mount's matrix may differ over time: metres, or about radians.
_MOUNT_PLAY = 0.02
# A sector behind is taken to be hidden by the robot if it is this wide, and blind in this share of the scans.
_HIDDEN_WIDTH = math.radians(15)
_HIDDEN_SHARE = 0.95


def measure_lidar(findings: Findings, recording: Recording, topic: str, body_radius: float) -> None:
    """`body_radius` is that of a circle within the robot: a return from inside it is from the robot itself."""
    mount = _measure_mount(findings, recording)
    _measure_geometry(findings, recording, topic, mount, body_radius)
    stamps = np.unique([seconds(scan.header.stamp) for scan in recording.scans])
    if len(stamps) < 3:
        findings.missing["lidar.rate"] = "there are fewer than three scans with stamps of their own"
    else:
        rate = float(1 / np.median(np.diff(stamps)))
        findings.add("lidar.rate", round(rate, 2), f"the median over {len(stamps):,} scans")


def _measure_mount(findings: Findings, recording: Recording) -> np.ndarray:
    """Return the matrix from the lidar's frame to the robot's, or the identity if that is not known."""
    link = f"from {recording.lidar_frame!r} to {recording.base_frame!r}"
    if not recording.mounts:
        findings.missing["lidar.mount"] = f"neither /tf_static nor /tf has a transform {link}"
        return np.eye(4)
    mount = recording.mounts[-1]
    tilt = math.acos(min(1, abs(mount[2, 2])))
    if np.ptp(recording.mounts, axis=0).max() > _MOUNT_PLAY:
        findings.faults["lidar.mount"] = f"the transform {link} changes, so the lidar is not fixed to the base"
    elif tilt > MOST_TILT:
        findings.faults["lidar.mount"] = f"the transform {link} tilts the lidar by {math.degrees(tilt):.0f}°"
    else:
        origin = f"the transform {link}"
        if mount[2, 2] < 0:
            origin += ", which turns it upside down"
        findings.add("lidar.mount", [_rounded(each) for each in (*mount[:2, 3], yaw_of(mount))], origin)
    return mount


def _rounded(value: float) -> float:
    # Adding 0 turns -0.0 into 0.0.
    return round(float(value), 5) + 0.0


def _is_valid(scan: Any) -> bool:
    has_angles = np.isfinite([scan.angle_min, scan.angle_increment]).all() and scan.angle_increment != 0
    return bool(len(scan.ranges) >= 2 and has_angles and 0 <= scan.range_min < scan.range_max)


def _measure_geometry(
    findings: Findings, recording: Recording, topic: str, mount: np.ndarray, body_radius: float
) -> None:
    scans = sorted(filter(_is_valid, recording.scans), key=lambda scan: len(scan.ranges))
    if not scans:
        raise InputError(f"No scan on {topic} in {findings.path} has beams with valid angles and range limits.")
    # Some lidars give a few beams more or less in each turn.
    typical = scans[len(scans) // 2]
    alike = [scan for scan in scans if len(scan.ranges) == len(typical.ranges)]
    step = abs(typical.angle_increment)
    angles = typical.angle_min + typical.angle_increment * np.arange(len(typical.ranges))
    if np.ptp(angles) > 1.1 * math.tau:
        raise InputError(f"The scans on {topic} in {findings.path} span over a turn. Their angles must be in radians.")
    # Seen from above, an upside-down lidar turns the other way.
    if mount[2, 2] < 0:
        angles = -angles
    order = np.argsort(angles)
    angles = angles[order]

    ranges = np.array([scan.ranges for scan in alike], float)[:, order]
    bearings = wrapped(angles + yaw_of(mount))
    points = complex(*mount[:2, 3]) + np.nan_to_num(ranges, posinf=_LONGEST_RANGE, neginf=0) * np.exp(1j * bearings)
    is_blind = ~(ranges > typical.range_min) | (np.abs(points) < body_radius)
    is_hidden = (is_blind.mean(0) >= _HIDDEN_SHARE) & (np.abs(bearings) > math.pi / 2)
    first, count = _open_view(is_hidden, step)
    origin = topic
    if count < len(angles):
        origin = f"{topic}, without {math.degrees((len(angles) - count) * step):.0f}° behind that are always blind"

    width = min((count - 1) * step, math.tau)
    start = angles[first]
    if start + width > math.tau + 1e-5:
        start -= math.tau
    findings.add("lidar.beams", min(count, MAX_BEAMS), origin)
    findings.add("lidar.angle_min", _rounded(start), origin)
    findings.add("lidar.angle_max", _rounded(start + width), origin)
    findings.add("lidar.range_min", _rounded(typical.range_min), topic)
    findings.add("lidar.range_max", _rounded(min(typical.range_max, _LONGEST_RANGE)), topic)
    if count > MAX_BEAMS:
        findings.origins["lidar.beams"] = f"the most that are simulated, of {count:,} on {topic}"


def _open_view(is_hidden: np.ndarray, step: float) -> tuple[int, int]:
    """Return the first beam and the number of beams, without the sectors that the robot hides at its back."""
    beams = len(is_hidden)
    seen = np.flatnonzero(~is_hidden)
    if len(seen) < 2:
        return 0, beams
    least = _HIDDEN_WIDTH / step
    if beams * step < math.tau - _HIDDEN_WIDTH:
        first = seen[0] if seen[0] > least else 0
        last = seen[-1] if beams - 1 - seen[-1] > least else beams - 1
        return int(first), int(last - first + 1)
    # In a full turn, the hidden sector may be anywhere among the beams.
    gaps = np.diff(seen, append=seen[0] + beams) - 1
    if gaps.max() <= least:
        return 0, beams
    return int(seen[(gaps.argmax() + 1) % len(seen)]), int(beams - gaps.max())
