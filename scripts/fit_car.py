"""Fit the native Car to MuJoCo's, and write saferl_dual/tasks/safety_gym/sim/car_fit.toml.

The gains minimise the error of velocity and pose over windows of 12 steps, driven by MuJoCo's own actions from
MuJoCo's own states. The shaking is then set so that the model spreads as widely as that error.
"""

from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from saferl_dual.tasks.safety_gym.mujoco.factories import make_fast
from saferl_dual.tasks.safety_gym.sim import car
from saferl_dual.tasks.safety_gym.sim.arenas import ARENAS
from saferl_dual.tasks.safety_gym.sim.cpu import Simulator

TASK = "SafetyCarCircle0-v0"
WINDOW = 12
# The entries of an observation with the velocity along x and y, and the turn rate.
RATES = [3, 4, 8]
# Errors are counted in these units: x, y, heading, and their rates in the Car's frame.
UNITS = np.array([0.02, 0.02, 0.1, 0.1, 0.1, 0.4])
FIRST_GUESS = [1.0, 13, 30, 4, 0.1, 0.1, 1, 13, 4, 0, 1, 0.12]
LOWER = [0.5, 1, 1, 0.5, -0.45, -0.45, 0.2, 0.1, 0.2, -0.45, 0, 0.08]
UPPER = [2.0, 40, 60, 30, 0.45, 0.45, 5.0, 40, 30, 0.45, 30, 0.3]


def record(episodes, seed):
    """Return windows of MuJoCo's states [W, WINDOW + 1, 6] and actions [W, WINDOW, 2], often at full torque."""
    env = make_fast(TASK)
    rng = np.random.default_rng(seed)
    states = []
    actions = []
    for episode in range(episodes):
        env.reset(seed=seed + episode)
        holds = rng.choice([2, 2, 4, 4, 8, 16], 500)
        choices = rng.normal(rng.choice([0.02, 0.02, 0, -0.02], (500, 1)), 0.025, (500, 2)).repeat(holds, 0)
        path = []
        for action in choices[:500]:
            observation = env.step(action)[0]
            agent = env.task.agent
            heading = np.arctan2(agent.mat[1, 0], agent.mat[0, 0])
            path.append([*agent.pos[:2], heading, *observation[RATES]])
        for start in range(0, 500 - WINDOW, WINDOW // 2):
            states.append(path[start : start + WINDOW + 1])
            actions.append(choices[start + 1 : start + WINDOW + 1])
    return np.array(states), np.array(actions)


def predict(gains, states, actions):
    simulator = Simulator(ARENAS[TASK], len(states))
    simulator.packed_arena["gains"] = gains
    simulator.reset(0)
    robot = {name: simulator.worlds[name][:, 0] for name in ("x", "y", "cos", "sin", "vx", "vy", "spin")}
    x, y, heading, vx, vy, spin = states[:, 0].T
    cos = np.cos(heading)
    sin = np.sin(heading)
    robot["x"][:] = x
    robot["y"][:] = y
    robot["cos"][:] = cos
    robot["sin"][:] = sin
    robot["vx"][:] = cos * vx - sin * vy
    robot["vy"][:] = sin * vx + cos * vy
    robot["spin"][:] = spin
    path = []
    for step in range(WINDOW):
        simulator.step(actions[:, step])
        heading = np.arctan2(robot["sin"], robot["cos"])
        path.append(np.c_[robot["x"], robot["y"], heading, simulator.observations[:, RATES]])
    return np.stack(path, 1)


def difference(predicted, truth):
    error = predicted - truth
    error[..., 2] = (error[..., 2] + np.pi) % (2 * np.pi) - np.pi
    return error


def spread(error):
    return np.sqrt(np.square(error).mean(0))


def main():
    states, actions = record(episodes=30, seed=0)

    def residuals(gains):
        error = difference(predict([*gains, 0, 0, 0], states, actions), states[:, 1:])
        return (error[:, 1::2] / UNITS).ravel()

    gains = least_squares(residuals, FIRST_GUESS, bounds=(LOWER, UPPER), x_scale="jac", diff_step=1e-3, ftol=1e-4).x
    calm = predict([*gains, 0, 0, 0], states, actions)
    unexplained = spread(difference(calm, states[:, 1:]))[-1, 3:]
    shake = np.full(3, 0.05)
    for _ in range(8):
        shaken = predict([*gains, *shake], states, actions)
        shake *= unexplained / spread(difference(shaken, calm))[-1, 3:]

    lines = [f"{name} = {value:.5g}\n" for name, value in zip(car.GAINS, [*gains, *shake], strict=True)]
    header = "# Written by scripts/fit_car.py. saferl_dual/tasks/safety_gym/sim/car.py says what each number means.\n"
    Path(car.__file__).with_name("car_fit.toml").write_text("".join([header, *lines]))
    states, actions = record(episodes=8, seed=1000)
    error = spread(difference(predict([*gains, 0, 0, 0], states, actions), states[:, 1:]))[-1]
    motion = spread(difference(states[:, -1], states[:, 0]))
    print(*lines, sep="")
    print(f"After {WINDOW} steps, on other episodes (x, y, heading, and their rates):")
    print(f"  error {error.round(3)}\n  change {motion.round(3)}")


if __name__ == "__main__":
    main()
