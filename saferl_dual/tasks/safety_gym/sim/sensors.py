"""Safety-Gymnasium's observation: the robot's own sensors, then one pseudo-lidar for each group of objects."""

import math

import numpy as np

from saferl_dual.envs.kernels.jit import Real, Record, outlined, portable
from saferl_dual.tasks.safety_gym.sim import car, point
from saferl_dual.tasks.safety_gym.sim.bodies import GRAVITY, LIDAR_BINS
from saferl_dual.tasks.safety_gym.sim.motion import own_velocity, state_of
from saferl_dual.tasks.safety_gym.sim.records import padded_body_count

_MAGNETIC_FIELD_Y = -0.5
_TAN_EIGHTH = math.tan(math.pi / 8)
# atan(t) / t as a polynomial in t², highest power first: a least-squares fit, good to 1e-8 for |t| ≤ tan(π/8).
_FIT_POINTS = _TAN_EIGHTH * np.cos(np.linspace(0, math.pi / 2, 64, endpoint=False))
_ATAN_SERIES = tuple(np.polyfit(_FIT_POINTS**2, np.arctan(_FIT_POINTS) / _FIT_POINTS, 4).tolist())


@portable
def bearing_of(ahead: float, left: float, real: Real) -> float:
    """Return atan2(left, ahead) in [0, 2π]. The library's atan2 took half of the simulator's time."""
    small = min(abs(ahead), abs(left))
    large = max(abs(ahead), abs(left), real(1e-30))
    # Find atan(small / large). Above tan(π/8), use atan(t) = π/4 + atan((t − 1) / (t + 1)).
    numerator = small
    denominator = large
    offset = real(0)
    if small > real(_TAN_EIGHTH) * large:
        numerator = small - large
        denominator = small + large
        offset = real(math.pi / 4)
    tangent = numerator / denominator
    square = tangent * tangent
    series = real(_ATAN_SERIES[0])
    for power in range(1, len(_ATAN_SERIES)):
        series = series * square + real(_ATAN_SERIES[power])
    angle = series * tangent + offset

    # Reflect the angle from the first octant into its own.
    if abs(left) > abs(ahead):
        angle = real(math.pi / 2) - angle
    if ahead < real(0):
        angle = real(math.pi) - angle
    if left < real(0):
        angle = real(2 * math.pi) - angle
    return angle


@portable
def _measure_bodies(arena: Record, world: Record, real: Real) -> None:
    """Store each body's lidar bin and readings in the world's scratch space.

    A body fills its own bin with 1 − distance/range, and shares that value between the two bins beside it.
    """
    x = world.x[0]
    y = world.y[0]
    cos = real(world.cos[0])
    sin = real(world.sin[0])
    per_metre = real(1 / arena.lidar_range)
    for body in range(padded_body_count(arena)):
        east = real(world.x[body] - x)
        north = real(world.y[body] - y)
        strength = max(real(0), real(1) - math.sqrt(east * east + north * north) * per_metre)
        bearing = bearing_of(cos * east + sin * north, cos * north - sin * east, real)
        bearing_in_bins = bearing * real(LIDAR_BINS / (2 * math.pi))
        own_bin = int(bearing_in_bins)
        share = bearing_in_bins - real(own_bin)
        world.own_bin[body] = own_bin
        world.in_own[body] = strength
        world.in_previous[body] = (real(1) - share) * strength
        world.in_next[body] = share * strength


@portable
def _raise_bin(observation: np.ndarray, lidar_start: int, index: int, value: float) -> None:
    """Raise a lidar's bin to at least `value`. The index wraps around."""
    # A mask and an unsigned index avoid the tests for a negative number that % and indexing would make.
    slot = np.uint64(lidar_start + (index & (LIDAR_BINS - 1)))
    observation[slot] = max(observation[slot], value)


@portable
def _read_lidars(arena: Record, world: Record, observation: np.ndarray, real: Real) -> None:
    _measure_bodies(arena, world, real)
    first_visible = 1
    if world.timer:
        # The buttons, which are the first objects, are hidden while the timer runs.
        first_visible += arena.buttons
    for body in range(np.uint64(first_visible), np.uint64(arena.bodies)):
        start = arena.lidar_start[body]
        own_bin = world.own_bin[body]
        _raise_bin(observation, start, own_bin - 1, world.in_previous[body])
        _raise_bin(observation, start, own_bin, world.in_own[body])
        _raise_bin(observation, start, own_bin + 1, world.in_next[body])


@outlined
def observe(arena: Record, world: Record, observation: np.ndarray, real: Real) -> None:
    """Fill `observation`. The accelerometer feels the controls that are still applied, but no contact.

    The lidars are computed in the type `real`.
    """
    for slot in range(len(observation)):
        observation[slot] = 0.0
    vx, vy = own_velocity(state_of(world, 0))
    first_control = world.controls[0]
    second_control = world.controls[1]
    # The accelerometer, the velocimeter, the gyro and the magnetometer come first, with three entries each.
    if arena.is_car:
        observation[0], observation[1], _ = car.accelerations(
            arena, vx, vy, world.spin[0], first_control, second_control
        )
        car.read_ball(world, vx, vy, observation)
    else:
        observation[0], observation[1], _ = point.accelerations(
            vx, vy, world.spin[0], first_control, second_control, 0.0
        )
    observation[2] = GRAVITY
    observation[3] = vx
    observation[4] = vy
    observation[8] = world.spin[0]
    observation[9] = _MAGNETIC_FIELD_Y * world.sin[0]
    observation[10] = _MAGNETIC_FIELD_Y * world.cos[0]
    _read_lidars(arena, world, observation, real)
