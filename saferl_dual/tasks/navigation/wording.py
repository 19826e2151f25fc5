"""A certificate's robot, lidar and world in sentences."""

from collections.abc import Mapping, Sequence
from typing import Any


def describe_conditions(course: Mapping[str, Any]) -> list[str]:
    return [
        f"Robot: {_robot(course['robot'])}.",
        f"Lidar: {_lidar(course['lidar'])}.",
        f"World: {course['maps']} (hash {course['maps_hash'][:12]}), {_world(course['world'])}.",
    ]


def describe_measures(measures: Mapping[str, float]) -> list[str]:
    lines = []
    if "seconds_to_arrive" in measures:
        lines.append(f"Arriving takes {measures['seconds_to_arrive']:.3g} s.")
    if measures:
        lines.append(
            f"From one command to the next, the speed changes by {measures['speed_jitter']:.2g} m/s and the turn rate "
            f"by {measures['turn_jitter']:.2g} rad/s."
        )
    return lines


def _robot(robot: Mapping[str, Any]) -> str:
    if robot["footprint"]:
        length, width = (max(side) - min(side) for side in zip(*robot["footprint"], strict=True))
        body = f"a footprint of {length:.3g} by {width:.3g} m"
    else:
        body = f"radius {robot['radius']:g} m"
    delay = f"delay {_interval(robot['delay'])} s" if any(robot["delay"]) else "no delay"
    slip = f"slip {_interval(robot['slip'])}" if any(robot["slip"]) else "no slip"
    return f"{body}, up to {robot['max_speed']:g} m/s, a command every {robot['period']:g} s, {delay}, {slip}"


def _lidar(lidar: Mapping[str, Any]) -> str:
    dropout = f"dropout {lidar['dropout']:g}" if lidar["dropout"] else "no dropout"
    reach = f"{lidar['range_min']:g} to {lidar['range_max']:g} m"
    return f"{lidar['beams']} beams, {reach}, noise {lidar['noise']:g} m, {dropout}"


def _world(world: Mapping[str, Any]) -> str:
    is_fixed = world["start"] and world["goal"]
    route = "one route" if is_fixed else f"goals {_interval(world['goal_distance'])} m away"
    people = f"{world['people']} people" if world["people"] else "no people"
    clutter = f"up to {world['clutter']} pieces of clutter" if world["clutter"] else "no clutter"
    return f"{route}, {world['time_limit']:g} s to arrive, {people}, {clutter}"


def _interval(ends: Sequence[float]) -> str:
    least, most = ends
    return f"{least:g}" if least == most else f"{least:g} to {most:g}"
