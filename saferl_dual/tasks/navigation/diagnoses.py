"""Names why drives fail: the time limit, a crowd, a car's heading, a narrow passage, or one place on the map."""

from collections.abc import Iterator, Mapping

import numpy as np

from saferl_dual.tasks.navigation.sim.motion import TOUCH
from saferl_dual.tasks.navigation.site import Site

# A little more than the clearance at which the simulator finds a contact, for rounding.
PERSON_CONTACT = 1.01 * TOUCH
# A cause is named if it has at least this many failures, and this share of them all.
_LEAST_FAILURES = 5
_LEAST_SHARE = 0.25
# A robot that ran out of time was still on its way if it had kept up this share of its top speed.
_BRISK = 0.6
# A passage is narrow if it leaves the robot at most this share of its own width to spare.
_NARROW = 0.6
# Failures within this many metres of one of them are at one place.
_PLACE_METRES = 1.0

Columns = Mapping[str, np.ndarray]


def diagnose(site: Site, episodes: Columns) -> Iterator[str]:
    """Yield a sentence or two for each cause. `episodes` has `seconds`, `arrived`, `cost` and the `ENDINGS`."""
    has_failed = episodes["arrived"] == 0
    is_late = has_failed & (episodes["cost"] == 0)
    enough = max(_LEAST_FAILURES, _LEAST_SHARE * has_failed.sum())
    of_all = f"of the {has_failed.sum():,} failures in the first {len(has_failed):,} drives"

    driven = episodes["plan_length"] - episodes["plan_left"]
    is_slow = is_late & (driven >= _BRISK * site.robot.max_speed * episodes["seconds"])
    if is_slow.sum() >= enough:
        yield (
            f"The robot is too slow for the time limit: {is_slow.sum():,} {of_all} were still on their way. The "
            f"longest of those routes has {episodes['plan_length'][is_slow].max():.3g} m, at up to "
            f"{site.robot.max_speed:g} m/s. Raise world.time_limit, or leave it out so that it follows from the route."
        )

    is_other = has_failed & ~is_slow
    is_run_into = is_other & (episodes["cost"] > 0) & (episodes["least_distance"] <= PERSON_CONTACT)
    if site.world.has_crowd and is_run_into.sum() >= enough:
        yield (
            f"The crowd is too much for the robot: {is_run_into.sum():,} {of_all} were contacts with people, and in "
            f"{(is_run_into & (episodes['end_at_rest'] > 0)).sum():,} it stood still. Train for longer (--effort), or "
            "give it a lidar that sees all around, more speed or less delay."
        )
        is_other &= ~is_run_into

    is_stranded = (
        is_other & is_late & (episodes["end_at_rest"] > 0) & (episodes["plan_left"] <= site.world.goal_tolerance)
    )
    if site.robot.min_turn_radius and is_stranded.sum() >= enough:
        yield (
            f"The car stops off its heading: {is_stranded.sum():,} {of_all} ended at the goal, where it cannot turn. "
            "Raise world.heading_tolerance."
        )
        is_other &= ~is_stranded

    width = 2 * site.robot.reach
    is_narrow = is_other & (episodes["end_passage"] > 0) & (episodes["end_passage"] <= (1 + _NARROW) * width)
    if is_narrow.sum() >= enough:
        is_there, place = _worst_place(site, episodes, is_narrow)
        yield (
            f"A door or a passage is too narrow: {is_narrow.sum():,} {of_all} were in one. The worst, {place}, is "
            f"about {np.median(episodes['end_passage'][is_there]):.1f} m wide, and the robot turns in {width:.2f} m. "
            "Raise world.margin and your planner's inflation, so that routes avoid it. Or lower robot.max_speed."
        )
        is_other &= ~is_narrow

    if is_other.sum() >= enough:
        is_there, place = _worst_place(site, episodes, is_other)
        if is_there.sum() >= enough:
            yield (
                f"Failures cluster at one place: {is_there.sum():,} {of_all} were within {_PLACE_METRES:g} m of each "
                f"other, {place}. Look at the map there, which `saferl-dual report` draws, and clean it or close it."
            )


def _worst_place(site: Site, episodes: Columns, is_chosen: np.ndarray) -> tuple[np.ndarray, str]:
    """Return which of the chosen episodes ended at the place where the most did, and that place in words."""
    ends = episodes["end_x"] + 1j * episodes["end_y"]
    maps = episodes["end_map"].astype(int)
    is_near = is_chosen & (maps == maps[is_chosen, None]) & (abs(ends - ends[is_chosen, None]) <= _PLACE_METRES)
    is_there = is_near[is_near.sum(1).argmax()]
    layout = site.layouts[maps[is_there][0]]
    centre = layout.in_frame(ends[is_there].mean())
    return is_there, f"at x = {centre.real:.1f}, y = {centre.imag:.1f} on {layout.map.name}"
