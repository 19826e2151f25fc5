"""The Point robot in closed form: MuJoCo's semi-implicit Euler step for a sphere with a cubic nose.

In the robot's own frame the mass matrix is constant. With velocities v = (forward, left, spin), mass m, centre
of mass c ahead of the hinge, inertia I about the hinge and damping D:

    M = [[m, 0, 0], [0, m, mc], [0, mc, I]]
    (M + hD)·a = (thrust + mc·spin², 0, torque) − D·v,    then v += h·a and q += h·v
"""

import math

from saferl_dual.envs.kernels.jit import clip, portable
from saferl_dual.tasks.safety_gym.sim.bodies import COMMON_SENSORS, Part, Robot

_RADIUS = 0.1
_NOSE_OFFSET = 0.1
_NOSE_HALF_SIDE = 0.05
TIMESTEP = 0.002
_SLIDE_DAMPING = 0.01
_SPIN_DAMPING = 0.005
_GEAR = 0.3
_FORCE_LIMIT = 0.05

# Both parts have density 1.
_SPHERE_MASS = 4 / 3 * math.pi * _RADIUS**3
_NOSE_MASS = (2 * _NOSE_HALF_SIDE) ** 3
_MASS = _SPHERE_MASS + _NOSE_MASS
_MOMENT = _NOSE_MASS * _NOSE_OFFSET
_INERTIA = 2 / 5 * _SPHERE_MASS * _RADIUS**2 + _NOSE_MASS * (2 / 3 * _NOSE_HALF_SIDE**2 + _NOSE_OFFSET**2)

POINT = Robot(
    name="Point",
    timestep=TIMESTEP,
    mass=_MASS,
    inertia=_INERTIA + TIMESTEP * _SPIN_DAMPING - _MOMENT**2 / _MASS,
    centre=(_MOMENT / _MASS, 0.0),
    outline=(Part(radius=_RADIUS), Part(_NOSE_OFFSET, 0, _NOSE_HALF_SIDE, _NOSE_HALF_SIDE)),
    sensors=COMMON_SENSORS,
    sideways=1,
    mirrored_controls=((0, 1), (1, -1)),
)


@portable
def accelerations(
    forward: float, left: float, spin: float, drive: float, turn: float, timestep: float
) -> tuple[float, float, float]:
    """Return a, the solution of the equation above. With a timestep of 0, it is what the accelerometer reads."""
    push = _GEAR * clip(drive, _FORCE_LIMIT) - _SLIDE_DAMPING * forward + _MOMENT * spin * spin
    drag = -_SLIDE_DAMPING * left
    torque = _GEAR * clip(turn - _GEAR * spin, _FORCE_LIMIT) - _SPIN_DAMPING * spin
    mass = _MASS + timestep * _SLIDE_DAMPING
    inertia = _INERTIA + timestep * _SPIN_DAMPING
    determinant = mass * inertia - _MOMENT * _MOMENT
    # Written as products with constants, which the compiler folds.
    return (
        push * (1 / mass),
        drag * (inertia / determinant) - torque * (_MOMENT / determinant),
        torque * (mass / determinant) - drag * (_MOMENT / determinant),
    )
