"""A specification's conditions in words, and how they differ from the stored ones."""

from collections.abc import Mapping, Sequence
from typing import Any


def describe_conditions(course: Mapping[str, Any] | None) -> list[str]:
    """`course` is a certificate's."""
    if not course:
        return []
    if "robot" not in course:
        return [f"Course: {_value(course)}."]
    return [
        f"Robot: {_robot(course['robot'])}.",
        f"Lidar: {_lidar(course['lidar'])}.",
        f"World: {course['maps']} (hash {course['maps_hash'][:12]}), {_world(course['world'])}.",
    ]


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


def describe_changes(changes: Mapping[str, Mapping[str, Any]]) -> list[str]:
    lines = []
    for key, values in changes.items():
        if key == "maps_hash":
            # New names say so already.
            if "maps" not in changes:
                lines.append("Changed: the cells of the map or of its mask differ from the stored ones.")
        elif values["stored"] is None:
            lines.append(f"Added: {key} = {_value(values['judged'])}.")
        elif values["judged"] is None:
            lines.append(f"Left out: {key}, which was {_value(values['stored'])}.")
        else:
            lines.append(f"Changed: {key} from {_value(values['stored'])} to {_value(values['judged'])}.")
    return lines


def _value(value: Any) -> str:
    if isinstance(value, Mapping):
        given = [f"{key} = {_value(each)}" for key, each in value.items() if each not in (None, [], (), {})]
        return f"{{{', '.join(given)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    return f"{value:g}" if isinstance(value, float) else str(value)
