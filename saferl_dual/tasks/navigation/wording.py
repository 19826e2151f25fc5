"""Describes a certificate's robot, lidar, world and measures in sentences."""

from collections.abc import Mapping, Sequence
from typing import Any

from saferl_dual.tasks.navigation.settings import LONGEST_ROUTE
from saferl_dual.tasks.navigation.sim.drives import QUANTITIES


def describe_conditions(course: Mapping[str, Any]) -> list[str]:
    lines = [
        f"Robot: {_robot(course['robot'])}.",
        f"Lidar: {_lidar(course['lidar'])}.",
        f"World: {course['maps']} (hash {course['maps_hash'][:12]}), {_world(course['world'])}.",
    ]
    if course["world"].get("plan"):
        parking = "braking there is" if course["robot"].get("min_turn_radius") else "braking and turning there are"
        lines.append(f"Arrival: {_arrival(course['world'])}. The {parking} the pilot's.")
    return lines


def describe_measures(measures: Mapping[str, float]) -> list[str]:
    lines = []
    if "seconds_to_arrive" in measures:
        speed = ""
        if "mean_speed" in measures:
            speed = f", at a mean of {measures['mean_speed']:.2f} m/s along the plan"
        lines.append(f"Arriving takes {measures['seconds_to_arrive']:.3g} s{speed}.")
    if "contacts" in measures:
        lines += _people(measures)
    changes: list[str] = []
    for quantity in QUANTITIES:
        if quantity.jitter_measure in measures:
            verb = "by" if changes else "changes by"
            changes.append(f"the {quantity.name} {verb} {measures[quantity.jitter_measure]:.2g} {quantity.unit}")
    if changes:
        lines.append(f"From one command to the next, {' and '.join(changes)}.")
    return lines


def _people(measures: Mapping[str, float]) -> list[str]:
    return [
        f"Contacts: {measures['contacts']:,.0f}, of which {measures['contacts_with_people']:,.0f} with people, and "
        f"{measures['contacts_at_rest']:,.0f} of those while the robot stood still.",
        f"The least distance to a person was {measures['least_distance']:.2f} m. Nine drives in ten kept "
        f"{measures['least_distance_tenth']:.2f} m, and half of them {measures['least_distance_median']:.2f} m.",
    ]


def _robot(robot: Mapping[str, Any]) -> str:
    if robot["footprint"]:
        xs, ys = zip(*robot["footprint"], strict=True)
        body = f"a footprint of {max(xs) - min(xs):.3g} by {max(ys) - min(ys):.3g} m"
    else:
        body = f"radius {robot['radius']:g} m"
    if robot.get("max_sideways"):
        body += f", omnidirectional, sideways up to {robot['max_sideways']:g} m/s"
    if robot.get("min_turn_radius"):
        body += f", Ackermann, turning radius {robot['min_turn_radius']:g} m"
    delay = "no delay"
    if any(robot["delay"]):
        delay = f"delay {_interval(robot['delay'])} s"
    slip = "no slip"
    if any(robot["slip"]):
        slip = f"slip {_interval(robot['slip'])}"
    text = f"{body}, up to {robot['max_speed']:g} m/s, a command every {robot['period']:g} s, {delay}, {slip}"
    if any(robot.get("pose_error", ())):
        metres, radians = robot["pose_error"]
        text += f", pose error {metres:g} m and {radians:g} rad"
    return text


def _lidar(lidar: Mapping[str, Any]) -> str:
    dropout = "no dropout"
    if lidar["dropout"]:
        dropout = f"dropout {lidar['dropout']:g}"
    reach = f"{lidar['range_min']:g} to {lidar['range_max']:g} m"
    text = f"{lidar['beams']} beams, {reach}, noise {lidar['noise']:g} m, {dropout}"
    if lidar.get("rate"):
        text += f", {lidar['rate']:g} scans a second"
    return text


def _arrival(world: Mapping[str, Any]) -> str:
    place = f"at rest within {world['goal_tolerance']:g} m of the goal, by the robot's estimate"
    heading = f"within {world['heading_tolerance']:g} rad of its heading"
    if len(world["goal"]) == 3:
        return f"{place}, and {heading}"
    if world["goal"] or not world["heading_share"]:
        return place
    return f"{place}, and in {world['heading_share']:.0%} of drives {heading}"


def _world(world: Mapping[str, Any]) -> str:
    if world["start"] and world["goal"]:
        route = "one route"
    elif not world["goal_distance"]:
        route = f"routes of {LONGEST_ROUTE / 2:g} to {LONGEST_ROUTE:g} m where the map is that large"
    elif world.get("plan"):
        route = f"routes of {_interval(world['goal_distance'])} m"
    else:
        route = f"goals {_interval(world['goal_distance'])} m away"
    time = "a time limit by the route's length"
    if world["time_limit"]:
        time = f"{world['time_limit']:g} s to arrive"
    people = "no people"
    if world["people"]:
        people = f"{world['people']} people"
    if world["people"] and not world.get("people_yield", True):
        people += " who ignore the robot"
    if world.get("personal_space"):
        people += f" and are to be kept {world['personal_space']:g} m away"
    clutter = "no clutter"
    if world["clutter"]:
        clutter = f"up to {world['clutter']} pieces of clutter"
    return f"{route}, {time}, {people}, {clutter}"


def _interval(ends: Sequence[float]) -> str:
    least, most = ends
    if least == most:
        return f"{least:g}"
    return f"{least:g} to {most:g}"
