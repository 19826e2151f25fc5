"""Safety-Gymnasium's observation: the robot's own sensors, then one pseudo-lidar for each group of objects."""

import math

import numpy as np

from saferl_dual.sim import car, point
from saferl_dual.sim.bodies import GRAVITY, LIDAR_BINS
from saferl_dual.sim.jit import Record, outlined, portable
from saferl_dual.sim.motion import own_velocity

_MAGNETIC_FIELD_Y = -0.5
_TAN_EIGHTH = math.tan(math.pi / 8)
# atan(t) / t as a polynomial in t², highest power first: a least-squares fit, good to 1e-10 for |t| ≤ tan(π/8).
_FIT_POINTS = _TAN_EIGHTH * np.cos(np.linspace(0, math.pi / 2, 64, endpoint=False))
_ATAN_SERIES = tuple(np.polyfit(_FIT_POINTS**2, np.arctan(_FIT_POINTS) / _FIT_POINTS, 6).tolist())


@portable
def bearing_of(ahead: float, left: float) -> float:
    """atan2(left, ahead) in [0, 2π]. The library's version took half of the simulator's time."""
    small, large = min(abs(ahead), abs(left)), max(abs(ahead), abs(left), 1e-300)
    beyond_eighth = small > _TAN_EIGHTH * large
    tangent = (small - large if beyond_eighth else small) / (small + large if beyond_eighth else large)
    series = 0.0
    for coefficient in _ATAN_SERIES:
        series = series * tangent * tangent + coefficient
    angle = series * tangent + (math.pi / 4 if beyond_eighth else 0.0)
    angle = math.pi / 2 - angle if abs(left) > abs(ahead) else angle
    angle = math.pi - angle if ahead < 0 else angle
    return 2 * math.pi - angle if left < 0 else angle


@portable
def _read_lidar(task: Record, world: Record, body: int, observation: np.ndarray) -> None:
    """An object fills its own bin with 1 − distance/range, and shares that value between the two bins beside it."""
    east, north = world.x[body] - world.x[0], world.y[body] - world.y[0]
    ahead, left = world.cos[0] * east + world.sin[0] * north, world.cos[0] * north - world.sin[0] * east
    strength = max(0.0, 1 - math.sqrt(east * east + north * north) / task.lidar_range)
    bearing = bearing_of(ahead, left) * (LIDAR_BINS / (2 * math.pi))
    own = int(bearing)
    share = bearing - own
    for offset, value in ((-1, (1 - share) * strength), (0, strength), (1, share * strength)):
        slot = task.lidar_start[body] + (own + offset) % LIDAR_BINS
        observation[slot] = max(observation[slot], np.float32(value))


@outlined
def observe(task: Record, world: Record, first: float, second: float, observation: np.ndarray) -> None:
    """Fill `observation`. The accelerometer feels the controls that are still applied, but no contact."""
    for slot in range(len(observation)):
        observation[slot] = 0.0
    vx, vy = own_velocity(world)
    if task.is_car:
        observation[0], observation[1], _ = car.accelerations(task, vx, vy, world.spin[0], first, second)
        car.read_ball(world, vx, vy, observation)
    else:
        observation[0], observation[1], _ = point.accelerations(vx, vy, world.spin[0], first, second, 0.0)
    observation[2] = GRAVITY
    observation[3], observation[4] = vx, vy
    observation[8] = world.spin[0]
    observation[9], observation[10] = _MAGNETIC_FIELD_Y * world.sin[0], _MAGNETIC_FIELD_Y * world.cos[0]
    # Buttons are hidden while the timer runs.
    for body in range(1 + (task.buttons if world.timer else 0), task.bodies):
        _read_lidar(task, world, body, observation)
    if task.shows_clock:
        observation[len(observation) - 1] = world.clock
