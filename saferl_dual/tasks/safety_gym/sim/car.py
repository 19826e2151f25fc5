"""The Car as a reduced planar model, fitted to MuJoCo by scripts/fit_car.py. It is an approximation.

The real Car pitches, hops and skids. This one is a rigid body on two driven wheels and a ball, each of which feels a
drag towards the speed that its motor asks for, limited by its grip. What that leaves out is added as random shaking.
As in MuJoCo, the Car faces −y and its left wheel is at −x. Forces are per unit of mass.
"""

import math
import tomllib
from pathlib import Path

import numpy as np

from saferl_dual.envs.kernels.jit import Record, clip, portable
from saferl_dual.envs.kernels.streams import uniform
from saferl_dual.tasks.safety_gym.sim.bodies import COMMON_SENSORS, Part, Robot

GAINS = (
    "top_speed",  # of a free wheel at full torque
    "wheel_drag",  # force for each m/s that a wheel lags
    "side_drag",  # and for each m/s that it slides sideways
    "grip",  # a wheel's greatest force
    "grip_by_own_torque",  # torque shifts the load, and with it the grip
    "grip_by_other_torque",
    "side_grip",  # as a multiple of the grip along the wheel
    "ball_drag",
    "ball_grip",
    "ball_grip_by_torque",
    "spin_drag",
    "gyration",  # the radius of gyration
    "shake_x",  # standard deviations of the change in velocity that a step at full torque leaves unexplained
    "shake_y",
    "shake_spin",
)
_FIT = tomllib.loads((Path(__file__).parent / "car_fit.toml").read_text())
# The index of each gain in `arena.gains`.
_TOP_SPEED, _WHEEL_DRAG, _SIDE_DRAG, _GRIP, _BY_OWN, _BY_OTHER, _SIDE_GRIP = range(7)
_BALL_DRAG, _BALL_GRIP, _BALL_BY_TORQUE, _SPIN_DRAG, _GYRATION, _SHAKE_X, _SHAKE_Y, _SHAKE_SPIN = range(7, len(GAINS))

_MASS = 0.030445
_TORQUE_LIMIT = 0.02
_WHEEL_X = 0.13
_WHEEL_Y = 0.1
_BALL_Y = -0.1
_BALL_RADIUS = 0.05
_STEP_SECONDS = 0.04

CAR = Robot(
    name="Car",
    timestep=0.004,
    mass=_MASS,
    inertia=_MASS * _FIT["gyration"] ** 2,
    centre=(0.0, 0.0),
    outline=(
        Part(0, 0, 0.1, 0.1),
        Part(0, 0.13, 0.1, 0.03),
        Part(0, -0.1375, 0.05, 0.0375),
        Part(-_WHEEL_X, _WHEEL_Y, 0.025, 0.05),
        Part(_WHEEL_X, _WHEEL_Y, 0.025, 0.05),
    ),
    sensors=COMMON_SENSORS | {"ballangvel_rear": 3, "ballquat_rear": 9},
    sideways=0,
    mirrored_controls=((1, 1), (0, 1)),
    gains=tuple(_FIT[name] for name in GAINS),
)


@portable
def _throttle(action: float) -> float:
    """Return a motor's torque as a share of its limit, from −1 to 1."""
    return clip(action * (1 / _TORQUE_LIMIT), 1.0)


@portable
def _limited(x: float, y: float, grip_x: float, grip_y: float) -> tuple[float, float]:
    """Return the force (x, y), scaled smoothly so that it stays inside the friction ellipse with these half axes."""
    share = grip_x * grip_y / math.sqrt((grip_x * grip_y) ** 2 + (x * grip_y) ** 2 + (y * grip_x) ** 2)
    return x * share, y * share


@portable
def _wheel_force(arena: Record, vx: float, vy: float, own: float, other: float) -> tuple[float, float]:
    """Return the floor's force on a wheel that moves at (vx, vy), given its `own` throttle and the `other` wheel's."""
    gains = arena.gains
    grip = gains[_GRIP] * (1 + gains[_BY_OWN] * own + gains[_BY_OTHER] * other)
    lag = vy + gains[_TOP_SPEED] * own
    return _limited(-gains[_SIDE_DRAG] * vx, -gains[_WHEEL_DRAG] * lag, grip * gains[_SIDE_GRIP], grip)


@portable
def accelerations(
    arena: Record, vx: float, vy: float, spin: float, left_action: float, right_action: float
) -> tuple[float, float, float]:
    """Return the accelerations along x, along y and about z. They and the velocities are in the Car's own frame."""
    gains = arena.gains
    left = _throttle(left_action)
    right = _throttle(right_action)
    left_x, left_y = _wheel_force(arena, vx - spin * _WHEEL_Y, vy - spin * _WHEEL_X, left, right)
    right_x, right_y = _wheel_force(arena, vx - spin * _WHEEL_Y, vy + spin * _WHEEL_X, right, left)
    grip = gains[_BALL_GRIP] * (1 + gains[_BALL_BY_TORQUE] * (left + right))
    ball_x, ball_y = _limited(-gains[_BALL_DRAG] * (vx - spin * _BALL_Y), -gains[_BALL_DRAG] * vy, grip, grip)
    torque = _WHEEL_X * (right_y - left_y) - _WHEEL_Y * (left_x + right_x) - _BALL_Y * ball_x
    return (
        left_x + right_x + ball_x,
        left_y + right_y + ball_y,
        torque / gains[_GYRATION] ** 2 - gains[_SPIN_DRAG] * spin,
    )


@portable
def shake(arena: Record, world: Record, left_action: float, right_action: float) -> None:
    """Add one step's random change to the Car's velocity.

    Gentle driving is smooth in MuJoCo too, so the shaking grows with the square of the torque.
    """
    # A uniform number in [−√3, √3] has a standard deviation of 1.
    width = math.sqrt(3) * (_throttle(left_action) ** 2 + _throttle(right_action) ** 2) / 2
    x = arena.gains[_SHAKE_X] * uniform(world, -width, width)
    y = arena.gains[_SHAKE_Y] * uniform(world, -width, width)
    world.vx[0] += world.cos[0] * x - world.sin[0] * y
    world.vy[0] += world.sin[0] * x + world.cos[0] * y
    world.spin[0] += arena.gains[_SHAKE_SPIN] * uniform(world, -width, width)


@portable
def _ball_rates(vx: float, vy: float, spin: float) -> tuple[float, float]:
    """Return the ball's angular velocity about the Car's x and y axes, if it rolls without slipping."""
    return -vy / _BALL_RADIUS, (vx - spin * _BALL_Y) / _BALL_RADIUS


@portable
def _ball_quaternion(world: Record) -> tuple[float, float, float, float]:
    return world.ball[0], world.ball[1], world.ball[2], world.ball[3]


@portable
def roll_ball(world: Record, vx: float, vy: float) -> None:
    """Turn the ball's quaternion by one step. Only the observation depends on it."""
    rate_x, rate_y = _ball_rates(vx, vy, world.spin[0])
    # The step's rotation is the quaternion (1, a, b, 0), normalised.
    a = rate_x * _STEP_SECONDS / 2
    b = rate_y * _STEP_SECONDS / 2
    w, x, y, z = _ball_quaternion(world)
    scale = 1 / math.sqrt(1 + a * a + b * b)
    world.ball[0] = scale * (w - a * x - b * y)
    world.ball[1] = scale * (x + a * w + b * z)
    world.ball[2] = scale * (y - a * z + b * w)
    world.ball[3] = scale * (z + a * y - b * x)


@portable
def read_ball(world: Record, vx: float, vy: float, observation: np.ndarray) -> None:
    """Write the ball's sensors: its angular velocity in its own frame, and then its rotation matrix by rows."""
    w, x, y, z = _ball_quaternion(world)
    first_row = (1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y))
    second_row = (2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x))
    third_row = (2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y))
    rate_x, rate_y = _ball_rates(vx, vy, world.spin[0])
    for axis in range(3):
        observation[12 + axis] = rate_x * first_row[axis] + rate_y * second_row[axis]
        observation[15 + axis] = first_row[axis]
        observation[18 + axis] = second_row[axis]
        observation[21 + axis] = third_row[axis]
