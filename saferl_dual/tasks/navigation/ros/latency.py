"""The delay from a scan's stamp to the wheels, measured from a recording. All times are in seconds."""

import numpy as np

from saferl_dual.tasks.navigation.ros.findings import Findings
from saferl_dual.tasks.navigation.ros.recording import Recording

# Allowed for where the base's response cannot be measured: one cycle of a controller at 20 Hz.
ASSUMED_RESPONSE = 0.05
_GRID = 0.01
_LONGEST_RESPONSE = 1.0
# A base is taken to stop when its commands have ceased for this long.
_COMMAND_TIMEOUT = 0.5
_LEAST_SAMPLES = 20
# The best lag must explain this share of the velocity's variance, and the worst must be this many times worse.
_LEAST_EXPLAINED = 0.7
_LEAST_CONTRAST = 2.0
_TIE = 1.01


def measure_delay(findings: Findings, recording: Recording, accelerations: tuple[float, float]) -> None:
    """The delay is the scans' age, from its 5th to its 95th percentile, plus the base's response to a command."""
    least, median, most = np.percentile(recording.ages, [5, 50, 95])
    if not recording.has_one_clock:
        findings.missing["robot.delay"] = (
            f"the scans arrive {median:.3g} s after their stamps at the median, and {most:.3g} s at the 95th "
            "percentile, so the lidar and the recorder do not seem to share a clock"
        )
        return
    if most < 1e-5:
        findings.missing["robot.delay"] = "the bag has the scans' own stamps in place of the times of their arrival"
        return

    least = max(least, 0)
    origin = f"scans are {least:.3f} to {most:.3f} s old"
    response = _response(np.array(recording.commands), np.array(recording.velocities), np.array(accelerations))
    if response is None:
        most += ASSUMED_RESPONSE
        origin += f", and the base is assumed to respond within {ASSUMED_RESPONSE:g} s"
        findings.warnings.append(
            f"The base's response to a command cannot be measured from {findings.path}. That takes cmd_vel and the "
            "odometry, while the robot speeds up, slows down and turns."
        )
    else:
        least += response
        most += response
        origin += f", and the odometry follows cmd_vel by {response:.2f} s"
    findings.add("robot.delay", [round(float(least), 3), round(float(most), 3)], origin)


def _response(commands: np.ndarray, velocities: np.ndarray, accelerations: np.ndarray) -> float | None:
    """Return the lag at which the commands best fit the odometry, or None if the recording does not show one.

    Both have rows of a time, a speed and a turn rate. The commands first go through the simulator's limits on
    acceleration, so that the time to speed up is not counted twice.
    """
    if min(len(commands), len(velocities)) < _LEAST_SAMPLES or not np.isfinite(commands).all():
        return None
    times = np.arange(commands[0, 0], commands[-1, 0], _GRID)
    is_covered = (velocities[:, 0] >= commands[0, 0] + _LONGEST_RESPONSE) & (velocities[:, 0] <= commands[-1, 0])
    measured = velocities[is_covered & np.isfinite(velocities).all(1)]
    if len(measured) < _LEAST_SAMPLES:
        return None

    newest = commands[np.searchsorted(commands[:, 0], times, side="right") - 1]
    wanted = np.where((times - newest[:, 0] <= _COMMAND_TIMEOUT)[:, None], newest[:, 1:], 0)
    expected = wanted.copy()
    most_change = accelerations * _GRID
    for index in range(1, len(times)):
        expected[index] = expected[index - 1] + (wanted[index] - expected[index - 1]).clip(-most_change, most_change)

    lags = np.arange(0, _LONGEST_RESPONSE, _GRID)
    errors = np.zeros(len(lags))
    for axis in range(2):
        predicted = np.interp(measured[:, 0] - lags[:, None], times, expected[:, axis])
        errors += ((predicted - measured[:, 1 + axis]) ** 2).mean(1)
    fits = errors.min() < (1 - _LEAST_EXPLAINED) * measured[:, 1:].var(0).sum()
    is_distinct = errors.max() > _LEAST_CONTRAST * errors.min() and errors.argmin() < len(lags) - 1
    if not (fits and is_distinct):
        return None
    # Where commands and odometry come in step, several lags fit alike. The longest is the safe one.
    return float(lags[errors <= _TIE * errors.min()].max())
