"""A robot's drive, footprint, limits and goal tolerance, from the parameters of its Nav2 stack."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain

from saferl_dual.errors import InputError
from saferl_dual.tasks.navigation.ros.findings import Findings, split_choice
from saferl_dual.tasks.navigation.ros.parameters import Parameter, Parameters, UnreadableValue
from saferl_dual.tasks.navigation.settings import ACKERMANN, DIFFERENTIAL, OMNI

_NODES = ("controller_server", "velocity_smoother", "local_costmap", "global_costmap", "planner_server")
# What the controllers call each limit. In order: DWB and TEB, MPPI, regulated pure pursuit, and the graceful one.
_CONTROLLER_LIMITS = {
    "robot.max_speed": ("max_vel_x", "max_speed_xy", "vx_max", "desired_linear_vel", "max_linear_vel", "v_linear_max"),
    "robot.max_turn": ("max_vel_theta", "wz_max", "max_angular_vel", "v_angular_max"),
    "robot.max_accel": ("acc_lim_x", "decel_lim_x", "ax_max", "ax_min", "max_linear_accel", "max_linear_decel"),
    "robot.max_turn_accel": ("acc_lim_theta", "decel_lim_theta", "az_max", "max_angular_accel", "max_angular_decel"),
}
# The velocity smoother's lists, and the place in them: x is first and yaw is last.
_SMOOTHER_LIMITS = {
    "robot.max_speed": (("max_velocity",), 0),
    "robot.max_turn": (("max_velocity", "min_velocity"), -1),
    "robot.max_accel": (("max_accel", "max_decel"), 0),
    "robot.max_turn_accel": (("max_accel", "max_decel"), -1),
}
_SIDEWAYS_ACCELERATIONS = ("acc_lim_y", "decel_lim_y", "ay_max", "ay_min")
_TOLERANCES = {"world.goal_tolerance": "xy_goal_tolerance", "world.heading_tolerance": "yaw_goal_tolerance"}

Table = Mapping[str, Parameter]
# A value, and the parameter that it is from.
Candidates = Iterator[tuple[float, Parameter]]


def read_nav2(given: str) -> Findings:
    """Read FILE, or FILE:NAMESPACE. Where the file has several limits for one thing, the tightest counts."""
    path, namespace = split_choice(given)
    parameters = Parameters(path, _NODES, namespace)
    server = parameters.of("controller_server")
    controller = _plugin(server, "controller", "FollowPath")
    # Newer rotation shims keep the real controller's parameters in a table of their own.
    controller |= _below(controller, "primary_controller")
    smoother = parameters.of("velocity_smoother")
    checker = controller | _plugin(server, "goal_checker", "goal_checker")

    findings = Findings(path)
    _read_shape(findings, parameters.of("local_costmap"), parameters.of("global_costmap"))
    no_limit = "neither the controller nor the velocity_smoother has it"
    for key in _CONTROLLER_LIMITS:
        _add_least(findings, key, _limits(key, controller, smoother), no_limit)
    if "robot.max_turn" in findings.missing:
        # It is no limit, but the base is known to turn this fast.
        _add_least(findings, "robot.max_turn", _sizes(controller, "rotate_to_heading_angular_vel"), no_limit)
    _add_least(findings, "robot.max_reverse", _reverse_limits(controller, smoother), no_limit)
    for key, name in _TOLERANCES.items():
        _add_least(findings, key, _sizes(checker, name), f"the goal checker has no {name}")
    if findings.values.get("world.heading_tolerance", 0) > math.pi:
        findings.values["world.heading_tolerance"] = 3.1415

    if not (findings.values or findings.faults or "motion_model" in controller):
        raise InputError(
            f"{path} has no footprint and no limits: none of {', '.join(_NODES)} gives any. Give the file that Nav2 "
            "is launched with, such as nav2_params.yaml."
        )
    _read_drive(findings, controller, smoother, _plugin(parameters.of("planner_server"), "planner", "GridBased"))
    if findings.values.get("robot.drive") == OMNI and "robot.max_accel" in findings.values:
        # The simulator has one limit for both directions.
        key = "robot.max_accel"
        sideways = chain(
            _sizes(controller, *_SIDEWAYS_ACCELERATIONS), _sizes(smoother, "max_accel", "max_decel", index=1)
        )
        _add_least(findings, key, chain(_limits(key, controller, smoother), sideways), no_limit)
    return findings


def _below(table: Table, prefix: str) -> dict[str, Parameter]:
    return {name.removeprefix(f"{prefix}."): each for name, each in table.items() if name.startswith(f"{prefix}.")}


def _plugin(server: Table, kind: str, default: str) -> dict[str, Parameter]:
    """Return the parameters of the plugin with Nav2's default name if it is in use, or else of the first in use."""
    listed = server.get(f"{kind}_plugins") or server.get(f"{kind}_plugin")
    if listed and listed.texts and default not in listed.texts:
        return _below(server, listed.text)
    return _below(server, default)


def _read_drive(findings: Findings, controller: Table, smoother: Table, planner: Table) -> None:
    """A file that names no drive leaves it as it was."""
    model = controller.get("motion_model")
    own_table: Table = {}
    if model:
        # Newer releases name a table here, whose plugin is the model.
        own_table = _below(controller, model.text) | _below(controller, "AckermannConstraints")
        model = own_table.get("plugin", model)
    name = model.text.lower() if model else ""
    radius = _positive(controller.get("min_turning_radius"))
    sideways = _positive(controller.get("max_vel_y"))
    if model and not any(known in name for known in ("diff", "omni", "ackermann")):
        findings.faults["robot.drive"] = f"{model} is {model.text!r}, and not DiffDrive, Omni or Ackermann"
    elif "ackermann" in name or radius:
        findings.add("robot.drive", ACKERMANN, str(radius or model))
        _read_turning_radius(findings, {**controller, **own_table}, planner)
    elif "omni" in name or sideways:
        _read_sideways(findings, controller, smoother, str(sideways or model))
    elif model:
        findings.add("robot.drive", DIFFERENTIAL, str(model))
    else:
        turns = controller.get("use_rotate_to_heading")
        if turns and turns.text.lower() == "false" and "minimum_turning_radius" in planner:
            findings.warnings.append(
                f"The base in {findings.path} may be a car, by {turns}. Its drive stays as it was. For a car, "
                f'give --set robot.drive="{ACKERMANN}" and --set robot.min_turn_radius=METRES.'
            )


def _read_turning_radius(findings: Findings, controller: Table, planner: Table) -> None:
    """The controller's radius is the base's own. A planner's may be larger, so it serves only if there is no other."""
    key = "robot.min_turn_radius"
    _add_least(findings, key, _sizes(controller, "min_turning_r", "min_turning_radius"), "")
    if key in findings.missing:
        _add_least(findings, key, _sizes(planner, "minimum_turning_radius"), "")
    if key in findings.missing:
        del findings.missing[key]
        findings.faults[key] = "the base is a car, and neither the controller nor the planner has its turning radius"


def _read_sideways(findings: Findings, controller: Table, smoother: Table, origin: str) -> None:
    most = smoother.get("max_velocity")
    if most and len(most.texts) > 1 and most.texts[1].strip("0.") == "":
        findings.add("robot.drive", DIFFERENTIAL, f"{most}, which allows no sideways speed")
        return
    findings.add("robot.drive", OMNI, origin)
    limits = chain(_sizes(controller, "max_vel_y", "vy_max"), _sizes(smoother, "max_velocity", "min_velocity", index=1))
    _add_least(findings, "robot.max_sideways", limits, "neither the controller nor the velocity_smoother has it")


def _positive(parameter: Parameter | None) -> Parameter | None:
    """Return the parameter, unless it is missing or 0. One that cannot be read counts as given."""
    with suppress(UnreadableValue):
        if parameter and parameter.number() <= 0:
            return None
    return parameter


def _shape(costmap: Table) -> tuple[str, object, Parameter] | None:
    """Return the config key, its value, and the parameter. As in Nav2, a footprint overrides a radius."""
    footprint = costmap.get("footprint")
    radius = costmap.get("robot_radius")
    if footprint and footprint.points():
        return "robot.footprint", footprint.points(), footprint
    if radius:
        return "robot.radius", radius.number(), radius
    return None


def _read_shape(findings: Findings, local_costmap: Table, global_costmap: Table) -> None:
    """The local costmap's shape is the one that Nav2's own controller keeps clear of obstacles."""
    try:
        shapes = [shape for shape in (_shape(local_costmap), _shape(global_costmap)) if shape]
    except UnreadableValue as fault:
        findings.faults["robot.footprint"] = str(fault)
        return
    if not shapes:
        findings.missing["robot.footprint"] = "no costmap has a footprint or a robot_radius"
        return
    key, value, parameter = shapes[0]
    findings.add(key, value, str(parameter))
    _, other_value, other = shapes[-1]
    if other_value != value:
        findings.warnings.append(f"The costmaps in {findings.path} disagree: {parameter} is used, and not {other}.")


def _sizes(table: Table, *names: str, index: int | None = None) -> Candidates:
    """Yield the magnitudes of those that are given. Nav2's files write 0 for a limit that is not in use."""
    for name in names:
        if name in table and 0 < abs(table[name].number(index)) < math.inf:
            yield abs(table[name].number(index)), table[name]


def _limits(key: str, controller: Table, smoother: Table) -> Candidates:
    for size, parameter in _sizes(controller, *_CONTROLLER_LIMITS[key]):
        # DWB turns this limit off with a negative value.
        if not parameter.name.endswith("max_speed_xy") or parameter.number() > 0:
            yield size, parameter
    names, index = _SMOOTHER_LIMITS[key]
    yield from _sizes(smoother, *names, index=index)


def _reverse_limits(controller: Table, smoother: Table) -> Candidates:
    for name in ("min_vel_x", "vx_min", "min_linear_vel"):
        if name in controller:
            yield max(0.0, -controller[name].number()), controller[name]
    for name in ("allow_reversing", "allow_backward"):
        if name in controller and not controller[name].flag():
            yield 0.0, controller[name]
    yield from _sizes(controller, "max_vel_x_backwards")
    if "min_velocity" in smoother:
        yield max(0.0, -smoother["min_velocity"].number(0)), smoother["min_velocity"]


def _add_least(findings: Findings, key: str, candidates: Candidates, why_missing: str) -> None:
    findings.missing.pop(key, None)
    try:
        least = min(candidates, key=lambda each: each[0], default=None)
    except UnreadableValue as fault:
        findings.faults[key] = str(fault)
        return
    if least is None:
        findings.missing[key] = why_missing
    else:
        findings.add(key, least[0], str(least[1]))
