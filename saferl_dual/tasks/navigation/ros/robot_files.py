"""Settings from the user's own files: Nav2's parameters, and a bag."""

import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict
from typing import Any

from saferl_dual.errors import InputError, import_extra
from saferl_dual.files.schema import build
from saferl_dual.files.settings import merged, value_at, with_keys
from saferl_dual.tasks.navigation.ros.findings import Findings
from saferl_dual.tasks.navigation.ros.nav2 import read_nav2
from saferl_dual.tasks.navigation.settings import ACKERMANN, NAVIGATION, OMNI, Robot

_SHAPE = ("robot.radius", "robot.footprint")
# The key that only this drive has.
_DRIVE_KEYS = {OMNI: "robot.max_sideways", ACKERMANN: "robot.min_turn_radius"}


def with_robot_files(
    settings: Mapping[str, Any],
    nav2: str | None,
    bag: str | None,
    named: Mapping[str, Any],
    on_note: Callable[[str], None],
) -> dict[str, Any]:
    """Return the settings with the files' values, but for the keys in `named`, which the user has set themselves.

    What was read goes to `on_note`, and what was not is named in a warning.
    """
    result = {"task": NAVIGATION, **settings}
    if result["task"] != NAVIGATION:
        raise InputError(f'A robot\'s files are for task = "{NAVIGATION}", and the task is {result["task"]}.')
    if any(_is_set(key, named) for key in _SHAPE):
        result = _without(result, _SHAPE)
    if nav2:
        result = _with_findings(result, read_nav2(nav2), named, on_note)
    if bag:
        robot = build(Robot, merged(result, named).get("robot", {}))
        result = _with_findings(result, _measure_bag(bag, robot), named, on_note)

    known = merged(result, named)
    if not bag and "lidar" not in known:
        warnings.warn(
            f"{nav2} does not give the lidar or the delay, so they stay as they were. Measure them with --bag.",
            stacklevel=1,
        )
    if not nav2 and not _is_set("robot.footprint", known):
        warnings.warn(
            f"{bag} does not give the footprint or the limits, so they stay as they were. Read them with --robot.",
            stacklevel=1,
        )
    return result


def _measure_bag(given: str, robot: Robot) -> Findings:
    import_extra("rosbags", "Reading a bag", "bags")
    import_extra("onnxruntime", "Reading a bag", "bags")
    # Imported here, since they need extras that reading Nav2's parameters does not.
    from saferl_dual.tasks.navigation.onboard.pilot import inscribed_radius
    from saferl_dual.tasks.navigation.ros.bag import Bag
    from saferl_dual.tasks.navigation.ros.latency import measure_delay
    from saferl_dual.tasks.navigation.ros.lidar import measure_lidar
    from saferl_dual.tasks.navigation.ros.recording import Recording

    bag = Bag(given)
    recording = Recording.of(bag)
    findings = Findings(bag.path)
    measure_lidar(findings, recording, bag.scan_topic, inscribed_radius(asdict(robot)))
    measure_delay(findings, recording, (robot.max_accel, robot.max_turn_accel))
    findings.missing["lidar.noise"] = (
        "it is not measured, and neither are lidar.dropout, robot.slip and robot.pose_error"
    )
    return findings


def _is_set(key: str, settings: Mapping[str, Any]) -> bool:
    """A radius and a footprint stand for each other."""
    if key in _SHAPE:
        return any(value_at(settings, each) for each in _SHAPE)
    return value_at(settings, key) is not None


def _without(settings: dict[str, Any], keys: Collection[str]) -> dict[str, Any]:
    if not isinstance(settings.get("robot"), Mapping):
        return settings
    robot = {key: value for key, value in settings["robot"].items() if f"robot.{key}" not in keys}
    return settings | {"robot": robot}


def _with_findings(
    settings: dict[str, Any], findings: Findings, named: Mapping[str, Any], on_note: Callable[[str], None]
) -> dict[str, Any]:
    drive = value_at(named, "robot.drive") or findings.values.get("robot.drive")
    if drive:
        other_keys = [key for name, key in _DRIVE_KEYS.items() if name != drive]
        findings.forget(other_keys)
        settings = _without(settings, other_keys)
    for key, fault in findings.faults.items():
        if not _is_set(key, named):
            raise InputError(f"In {findings.path}, {fault}. Correct that, or give the value with --set {key}=VALUE.")

    values = {key: value for key, value in findings.values.items() if not _is_set(key, named)}
    lines = [f"  {key} = {value}, from {findings.origins[key]}" for key, value in values.items()]
    on_note("\n".join([f"Read from {findings.path}:", *lines]))
    for key, cause in findings.missing.items():
        if not _is_set(key, merged(settings, named)):
            warnings.warn(f"{key} cannot be read from {findings.path}, and stays as it was: {cause}.", stacklevel=1)
    for warning in findings.warnings:
        warnings.warn(warning, stacklevel=1)

    if values.keys() & _SHAPE:
        settings = _without(settings, _SHAPE)
    return with_keys(settings, values)
