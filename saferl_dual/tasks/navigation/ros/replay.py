"""Runs the node's driver over a bag, in an open loop: the robot goes where it went, whatever the policy says."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from saferl_dual.errors import InputError
from saferl_dual.tasks.navigation.onboard.driver import Driver, Options
from saferl_dual.tasks.navigation.onboard.frames import frame_name, pose_of, seconds
from saferl_dual.tasks.navigation.onboard.pilot import Halt, Pilot
from saferl_dual.tasks.navigation.onboard.progress import InvalidPlan, Route
from saferl_dual.tasks.navigation.ros.bag import Bag
from saferl_dual.tasks.navigation.ros.recording import Recording

# A robot that went less far than this is given a goal straight ahead.
_LEAST_DRIVE_METRES = 1.0
_GOAL_AHEAD_METRES = 3.0
_TRACK_SPACING_METRES = 0.1
# A pause in the recording that is longer than this is skipped.
_LONGEST_PAUSE = 5.0
# A recorded command counts for this long.
_COMMAND_SECONDS = 0.5
_SHOWN_REASONS = 5


@dataclass(frozen=True)
class Decision:
    """One period of a replay. `stopped` is the reason for which the node would stand still, or else empty."""

    time: float
    speed: float
    turn: float
    recorded_speed: float | None
    recorded_turn: float | None
    stopped: str
    # These are None unless the base is omnidirectional.
    sideways: float | None
    recorded_sideways: float | None
    # For pictures: the scan with its mount, and the plan in the robot's frame.
    scan: Any = field(repr=False)
    mount: np.ndarray | None = field(repr=False)
    plan: np.ndarray = field(repr=False)


@dataclass(frozen=True)
class BagReplay:
    """What the node would have sent, once in each of the policy's periods. `notes` say what the bag lacked."""

    decisions: list[Decision] = field(repr=False)
    notes: list[str]

    def __str__(self) -> str:
        driven = [each for each in self.decisions if not each.stopped]
        share = f"{len(driven):,} of {len(self.decisions):,} periods"
        lines = [f"Over {self.decisions[-1].time:.0f} s, the policy drives in {share}."]
        if driven:
            lines.append(f"Its mean speed is then {np.mean([each.speed for each in driven]):.2f} m/s.")
        compared = [each for each in driven if each.recorded_speed is not None]
        if compared:
            pairs = np.array([[each.speed, each.turn, each.recorded_speed, each.recorded_turn] for each in compared])
            speed, turn = np.abs(pairs[:, :2] - pairs[:, 2:]).mean(0)
            lines.append(f"On average it is {speed:.2f} m/s and {turn:.2f} rad/s from the recorded commands.")
        # Reasons that differ only in their numbers are counted together.
        stops = [each for each in self.decisions if each.stopped]
        kinds = [re.sub(r"-?[\d.]+", "", each.stopped) for each in stops]
        for kind, count in Counter(kinds).most_common(_SHOWN_REASONS):
            first = stops[kinds.index(kind)]
            lines.append(f"It stands still in {count:,}, first at {first.time:.1f} s: {first.stopped}.")
        lines += self.notes
        lines.append("The robot moves as it was recorded, so this shows no collisions and is no verdict.")
        return "\n  ".join(lines)


def replay_over(pilot: Pilot, given: str) -> BagReplay:
    bag = Bag(given)
    if not bag.topic_of("odom"):
        raise InputError(
            f"{bag.path} has no nav_msgs/Odometry, from which the policy gets its velocity. Record it too."
        )
    recording = Recording.of(bag)
    notes = []
    if not recording.mounts:
        notes.append(
            f"tf does not have the frame {recording.lidar_frame!r}, so it is taken to be mounted as in training."
        )
    if not recording.has_one_clock:
        notes.append("The stamps are not on the recorder's clock, so the replay goes by them, and shows no latency.")

    # Whether the recorded robot got on says nothing about the policy.
    driver = Driver(pilot, Options(progress_seconds=math.inf, lidar_frame=recording.lidar_frame))
    for _, _, message in bag.messages(["tf_static"]):
        driver.frames.add(message, is_static=True)
    kinds = ["scan", "odom", "command", "tf"]
    first_plan = next(bag.messages(["plan"]), None)
    if first_plan and _can_place(frame_name(first_plan.message.header.frame_id), bag, recording):
        kinds.append("plan")
        notes.append(f"The plans are those on {bag.topic_of('plan')}.")
    else:
        route, note = _own_route(bag)
        driver.follow(route, 0)
        notes.append(f"The bag has no plan in a frame that tf knows, so {note}.")

    decisions = list(_decisions(driver, bag, kinds, recording.has_one_clock))
    if not decisions:
        raise InputError(f"{bag.path} does not have scans and odometry together for one period of {pilot.period:g} s.")
    return BagReplay(decisions, notes)


def _can_place(frame: str, bag: Bag, recording: Recording) -> bool:
    odom = next(bag.messages(["odom"])).message
    return any(recording.frames.connects(frame, each) for each in (odom.header.frame_id, odom.child_frame_id))


def _own_route(bag: Bag) -> tuple[Route, str]:
    """Return the track that the robot drove as a plan, and what to say about it."""
    frame = ""
    poses: list[np.ndarray] = []
    try:
        for _, _, odom in bag.messages(["odom"]):
            frame = odom.header.frame_id
            pose = pose_of(odom)
            if not poses or math.dist(pose[:2, 3], poses[-1][:2, 3]) >= _TRACK_SPACING_METRES:
                poses.append(pose)
        if len(poses) * _TRACK_SPACING_METRES > _LEAST_DRIVE_METRES:
            return Route(frame, np.array(poses)[:, :3, 3]), "the plan is the track that the robot drove"
        goal = poses[0] @ [_GOAL_AHEAD_METRES, 0, 0, 1]
        return Route(frame, goal[None, :3]), f"the goal is {_GOAL_AHEAD_METRES:g} m ahead of the robot"
    except (Halt, InvalidPlan) as error:
        raise InputError(f"The odometry in {bag.path} cannot serve as a plan: {error}.") from error


def _decisions(driver: Driver, bag: Bag, kinds: list[str], has_one_clock: bool) -> Iterator[Decision]:
    """Feed the driver the bag's messages, and ask it once a period, from when it has a scan and odometry."""
    now = 0.0
    start = None
    due = 0.0
    command = None
    commanded_at = -math.inf
    for kind, time, message in bag.messages(kinds):
        if has_one_clock:
            now = time
        elif kind in ("scan", "odom"):
            now = max(now, seconds(message.header.stamp))
        if start is None and driver.scan and driver.odom:
            start = now
        if now - due > _LONGEST_PAUSE:
            due = now
        while due < now:
            if start is not None and due >= start:
                yield _decision(driver, due, start, command if due - commanded_at <= _COMMAND_SECONDS else None)
            due += driver.pilot.period

        if kind == "scan":
            driver.on_scan(message)
        elif kind == "odom":
            driver.on_odom(message)
        elif kind == "tf":
            driver.frames.add(message)
        elif kind == "plan":
            driver.on_request(message.header, message.poses, now)
        else:
            command = message
            commanded_at = now


def _decision(driver: Driver, now: float, start: float, recorded: Any) -> Decision:
    mount = None
    reason = ""
    try:
        mount = driver.mount(now)
        command = driver.decide(now)
    except Halt as halt:
        command = driver.pilot.stop
        reason = str(halt)
    is_omni = len(command) == 3
    return Decision(
        time=now - start,
        speed=command[0],
        turn=command[-1],
        recorded_speed=recorded.linear.x if recorded else None,
        recorded_turn=recorded.angular.z if recorded else None,
        stopped=reason,
        sideways=command[1] if is_omni else None,
        recorded_sideways=recorded.linear.y if is_omni and recorded else None,
        scan=driver.scan,
        mount=mount,
        # A copy of the part that a picture shows, so that the whole plan is not kept for every period.
        plan=driver.plan[:200].copy(),
    )
