"""The Point robot in closed form: MuJoCo's semi-implicit Euler step for a sphere with a cubic nose.

In the robot's own frame the mass matrix is constant. With velocities v = (forward, left, spin), mass m, centre
of mass c ahead of the hinge, inertia I about the hinge and damping D:

    M = [[m, 0, 0], [0, m, mc], [0, mc, I]]
    (M + hD)·a = (thrust + mc·spin², 0, torque) − D·v,    then v += h·a and q += h·v
"""

import math

from saferl_dual.sim.jit import Record, portable

RADIUS = 0.1
NOSE_OFFSET = 0.1
NOSE_HALF_SIDE = 0.05

_SUBSTEPS = 10
_TIMESTEP = 0.002
_SLIDE_DAMPING = 0.01
_SPIN_DAMPING = 0.005
_GEAR = 0.3
_FORCE_LIMIT = 0.05

# Both parts have density 1.
_SPHERE_MASS = 4 / 3 * math.pi * RADIUS**3
_NOSE_MASS = (2 * NOSE_HALF_SIDE) ** 3
_MASS = _SPHERE_MASS + _NOSE_MASS
_MOMENT = _NOSE_MASS * NOSE_OFFSET
_INERTIA = 2 / 5 * _SPHERE_MASS * RADIUS**2 + _NOSE_MASS * (2 / 3 * NOSE_HALF_SIDE**2 + NOSE_OFFSET**2)


@portable
def clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@portable
def accelerations(
    forward: float, left: float, spin: float, drive: float, turn: float, timestep: float
) -> tuple[float, float, float]:
    """Solve the equation above for a. At timestep 0 this is what the accelerometer reads."""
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


@portable
def move(world: Record, drive: float, turn: float) -> None:
    """Advance the robot by one step of the environment."""
    x, y, cos, sin = world.x, world.y, world.cos, world.sin
    forward, left, spin = world.forward, world.left, world.spin
    for _ in range(_SUBSTEPS):
        gain_forward, gain_left, gain_spin = accelerations(forward, left, spin, drive, turn, _TIMESTEP)
        forward += _TIMESTEP * gain_forward
        left += _TIMESTEP * gain_left
        spin += _TIMESTEP * gain_spin
        x += _TIMESTEP * (cos * forward - sin * left)
        y += _TIMESTEP * (sin * forward + cos * left)
        # A substep turns by under 0.01 rad, where these series are good to 1e-12 and far cheaper than sin and cos.
        angle = _TIMESTEP * spin
        square = angle * angle
        turn_cos = 1 - square * (1 / 2 - square * (1 / 24))
        turn_sin = angle - angle * square * (1 / 6)
        cos, sin = cos * turn_cos - sin * turn_sin, sin * turn_cos + cos * turn_sin
        forward, left = forward * turn_cos + left * turn_sin, left * turn_cos - forward * turn_sin
    world.x, world.y, world.cos, world.sin = x, y, cos, sin
    world.forward, world.left, world.spin = forward, left, spin
