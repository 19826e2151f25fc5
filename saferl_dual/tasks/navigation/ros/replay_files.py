"""A replay over a bag as a file: a table of its decisions, or a GIF with the robot in the middle, facing up."""

import csv
import io
import math
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from saferl_dual.errors import InputError
from saferl_dual.files.disk import SIGNATURE, check_new, write_new
from saferl_dual.tasks.navigation.onboard.pilot import Pilot
from saferl_dual.tasks.navigation.ros.replay import BagReplay, Decision, replay_over
from saferl_dual.viz.colours import BLUE, FLOOR, GREEN, INK, ORANGE, RED, SIDE
from saferl_dual.viz.replays import to_gif

_COLUMNS = ("time", "speed", "turn", "recorded_speed", "recorded_turn", "stopped")
_OMNI_COLUMNS = ("sideways", "recorded_sideways")
_MOST_FRAMES = 300
# From the robot to the picture's edge.
_VIEW_METRES = 4.0
# A command is drawn as the arc that it would drive in this long.
_ARC_SECONDS = 2.0


def replay_to_file(graph: Path, bag: str, target: Path | None) -> BagReplay:
    """Replay, and write the file that `target`'s suffix asks for, if there is one."""
    if target and target.suffix.lower() not in (".gif", ".csv"):
        raise InputError(f"A replay over a bag is written as FILE.gif or FILE.csv, and not as {target}.")
    if target:
        check_new(target, b"GIF")
    try:
        pilot = Pilot(graph)
    except ValueError as error:
        raise InputError("Only a finished run of a robot on a map, or its graph, can be run over a bag.") from error
    replay = replay_over(pilot, bag)
    if target and target.suffix.lower() == ".csv":
        write_new(target, _table(replay.decisions))
    elif target:
        shown = replay.decisions[:: math.ceil(len(replay.decisions) / _MOST_FRAMES)]
        write_new(target, to_gif((_picture(each, pilot.course) for each in shown), SIGNATURE), b"GIF")
    return replay


def _table(decisions: Sequence[Decision]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    columns: tuple[str, ...] = _COLUMNS
    if decisions[0].sideways is not None:
        columns += _OMNI_COLUMNS
    writer.writerow(columns)
    for decision in decisions:
        cells = [getattr(decision, name) for name in columns]
        writer.writerow(f"{cell:.3f}" if isinstance(cell, float) else cell for cell in cells)
    return text.getvalue().encode()


def _pixels(points: np.ndarray) -> list[tuple[float, float]]:
    """From x + iy in the robot's frame."""
    scaled = points * SIDE / (2 * _VIEW_METRES)
    return list(zip(SIDE / 2 - scaled.imag, SIDE / 2 - scaled.real, strict=True))


def _returns(decision: Decision, trained_mount: Sequence[float]) -> np.ndarray:
    scan = decision.scan
    ranges = np.asarray(scan.ranges, float)
    angles = scan.angle_min + scan.angle_increment * np.arange(len(ranges))
    is_shown = (ranges > scan.range_min) & (ranges < min(scan.range_max, 2 * _VIEW_METRES)) & np.isfinite(angles)
    points = ranges[is_shown] * np.exp(1j * angles[is_shown])
    if decision.mount is None:
        x, y, yaw = trained_mount
        return complex(x, y) + points * np.exp(1j * yaw)
    return np.array([1, 1j]) @ (decision.mount[:2, :2] @ [points.real, points.imag] + decision.mount[:2, 3:])


def _arc(speed: float, sideways: float | None, turn: float) -> np.ndarray:
    velocity = complex(speed, sideways or 0)
    times, step = np.linspace(0, _ARC_SECONDS, 20, retstep=True)
    return np.nan_to_num(np.concatenate([[0], np.cumsum(velocity * step * np.exp(1j * turn * times[1:]))]))


def _picture(decision: Decision, course: Mapping[str, Any]) -> Image.Image:
    picture = Image.new("RGB", (SIDE, SIDE), FLOOR)
    draw = ImageDraw.Draw(picture)
    for x, y in _pixels(_returns(decision, course["lidar"]["mount"])):
        draw.rectangle((x - 1, y - 1, x, y), INK)
    draw.line(_pixels(decision.plan @ [1, 1j]), GREEN, 2)
    robot = course["robot"]
    if robot["footprint"]:
        outline = np.array(robot["footprint"]) @ [1, 1j]
    else:
        outline = robot["radius"] * np.exp(1j * np.linspace(0, math.tau, 24))
    draw.polygon(_pixels(outline), outline=RED if decision.stopped else INK)
    if decision.recorded_speed is not None and decision.recorded_turn is not None:
        draw.line(_pixels(_arc(decision.recorded_speed, decision.recorded_sideways, decision.recorded_turn)), ORANGE, 3)
    draw.line(_pixels(_arc(decision.speed, decision.sideways, decision.turn)), BLUE, 3)

    font = ImageFont.load_default(13)
    draw.rectangle((0, 0, SIDE, 22), FLOOR)
    draw.text((8, 4), f"{decision.time:.1f} s", INK, font)
    for x, word, colour in ((90, "plan", GREEN), (150, "policy", BLUE), (220, "recorded", ORANGE)):
        draw.text((x, 4), word, colour, font)
    if decision.stopped:
        draw.rectangle((0, SIDE - 40, SIDE, SIDE), FLOOR)
        draw.text((8, SIDE - 36), textwrap.fill(decision.stopped, 56, max_lines=2), RED, font)
    return picture.quantize(64, Image.Quantize.FASTOCTREE)
