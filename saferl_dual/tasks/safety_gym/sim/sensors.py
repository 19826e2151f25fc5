"""Safety-Gymnasium's observation: the robot's own sensors, then one pseudo-lidar for each group of objects."""

import math

import numpy as np

from saferl_dual.envs.kernels.jit import Record, outlined, portable
from saferl_dual.tasks.safety_gym.sim import car, point
from saferl_dual.tasks.safety_gym.sim.bodies import GRAVITY, LIDAR_BINS
from saferl_dual.tasks.safety_gym.sim.motion import own_velocity, state_of
from saferl_dual.tasks.safety_gym.sim.records import slots

_MAGNETIC_FIELD_Y = -0.5
_TAN_EIGHTH = math.tan(math.pi / 8)
# atan(t) / t as a polynomial in t², highest power first: a least-squares fit, good to 1e-8 for |t| ≤ tan(π/8).
_FIT_POINTS = _TAN_EIGHTH * np.cos(np.linspace(0, math.pi / 2, 64, endpoint=False))
_ATAN_SERIES = tuple(np.polyfit(_FIT_POINTS**2, np.arctan(_FIT_POINTS) / _FIT_POINTS, 4).tolist())


@portable
def bearing_of(ahead: float, left: float) -> float:
    """atan2(left, ahead) in [0, 2π]. The library's version took half of the simulator's time."""
    small, large = min(abs(ahead), abs(left)), max(abs(ahead), abs(left), 1e-300)
    beyond_eighth = small > _TAN_EIGHTH * large
    tangent = (small - large if beyond_eighth else small) / (small + large if beyond_eighth else large)
    series, square = _ATAN_SERIES[0], tangent * tangent
    for power in range(1, len(_ATAN_SERIES)):
        series = series * square + _ATAN_SERIES[power]
    angle = series * tangent + (math.pi / 4 if beyond_eighth else 0.0)
    angle = math.pi / 2 - angle if abs(left) > abs(ahead) else angle
    angle = math.pi - angle if ahead < 0 else angle
    return 2 * math.pi - angle if left < 0 else angle


@portable
def _sight(task: Record, world: Record) -> None:
    """An object fills its own bin with 1 − distance/range, and shares that value between the two bins beside it."""
    x, y, cos, sin, per_metre = world.x[0], world.y[0], world.cos[0], world.sin[0], 1 / task.lidar_range
    for body in range(slots(task)):
        east, north = world.x[body] - x, world.y[body] - y
        strength = max(0.0, 1 - math.sqrt(east * east + north * north) * per_metre)
        bearing = bearing_of(cos * east + sin * north, cos * north - sin * east) * (LIDAR_BINS / (2 * math.pi))
        own = int(bearing)
        share = bearing - own
        world.own_bin[body], world.in_own[body] = own, strength
        world.in_previous[body], world.in_next[body] = (1 - share) * strength, share * strength


@portable
def _raise_bin(observation: np.ndarray, lidar_start: int, index: int, value: float) -> None:
    # A mask and an unsigned index spare the tests for a negative number, which % and indexing would make.
    slot = np.uint64(lidar_start + (index & (LIDAR_BINS - 1)))
    observation[slot] = max(observation[slot], value)


@portable
def _read_lidars(task: Record, world: Record, observation: np.ndarray) -> None:
    _sight(task, world)
    # Buttons are hidden while the timer runs.
    for body in range(np.uint64(1 + (task.buttons if world.timer else 0)), np.uint64(task.bodies)):
        start, own = task.lidar_start[body], world.own_bin[body]
        _raise_bin(observation, start, own - 1, world.in_previous[body])
        _raise_bin(observation, start, own, world.in_own[body])
        _raise_bin(observation, start, own + 1, world.in_next[body])


@outlined
def observe(task: Record, world: Record, observation: np.ndarray) -> None:
    """Fill `observation`. The accelerometer feels the controls that are still applied, but no contact."""
    for slot in range(len(observation)):
        observation[slot] = 0.0
    vx, vy = own_velocity(state_of(world, 0))
    first, second = world.controls[0], world.controls[1]
    if task.is_car:
        observation[0], observation[1], _ = car.accelerations(task, vx, vy, world.spin[0], first, second)
        car.read_ball(world, vx, vy, observation)
    else:
        observation[0], observation[1], _ = point.accelerations(vx, vy, world.spin[0], first, second, 0.0)
    observation[2] = GRAVITY
    observation[3], observation[4] = vx, vy
    observation[8] = world.spin[0]
    observation[9], observation[10] = _MAGNETIC_FIELD_Y * world.sin[0], _MAGNETIC_FIELD_Y * world.cos[0]
    _read_lidars(task, world, observation)
