"""Small environments whose true risk and optimum have a closed form."""

import os
import signal
import subprocess
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from saferl_dual import ActionRepeat


class Corridor(gym.Env):
    """Choose a speed v in [0, 1] at each step: earn scale·v, and collide with probability danger·v².

    The least risky way to earn a given return is a constant speed, so the best return at risk p is `optimum(p)`
    (nearly so if a collision is `fatal`, that is, ends the episode).
    """

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Box(0, 1, (1,))

    def __init__(self, horizon=10, danger=0.02, scale=1.0, fatal=False):
        self.horizon, self.danger, self.scale, self.fatal = horizon, danger, scale, fatal

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        speed = float(action[0])
        hit = self.np_random.random() < self.danger * speed**2
        self.clock += 1
        observation = np.array([self.clock / self.horizon], np.float32)
        ends = (hit and self.fatal) or self.clock >= self.horizon
        return observation, self.scale * speed, ends, False, {"cost": float(hit)}

    def optimum(self, risk):
        return self.scale * self.horizon * np.sqrt((1 - (1 - risk) ** (1 / self.horizon)) / self.danger)

    def truth(self, model):
        """The exact return and risk of the model's mean actions."""
        clocks = np.arange(self.horizon, dtype=np.float32)[:, None] / self.horizon
        speeds = model.predict(clocks, deterministic=True)[0][:, 0].astype(float)
        safe = np.cumprod(np.r_[1, 1 - self.danger * speeds**2])
        return self.scale * (speeds * (safe[:-1] if self.fatal else 1)).sum(), 1 - safe[-1]


class Coin(gym.Env):
    """Whatever the policy does, an episode collides with probability `risk`, on its first step."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, risk=0.05, horizon=1, fatal=False):
        self.risk, self.horizon, self.fatal = risk, horizon, fatal

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        hit = self.clock == 0 and self.np_random.random() < self.risk
        self.clock += 1
        observation = np.array([self.clock / self.horizon], np.float32)
        return observation, 1.0, hit and self.fatal, self.clock >= self.horizon, {"cost": float(hit)}


class Rewritten(gym.Wrapper):
    """Passes each step's five values through `change`."""

    def __init__(self, env, change):
        super().__init__(env)
        self.change = change

    def step(self, action):
        return self.change(*self.env.step(action))


class Doors(gym.Env):
    """Discrete actions and a Dict observation. The door that the sign names pays 1 and is safe; others collide."""

    observation_space = spaces.Dict({"sign": spaces.Discrete(3), "noise": spaces.Box(-1, 1, (2,))})
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = {"sign": self.np_random.integers(3), "noise": self.np_random.uniform(-1, 1, 2).astype(np.float32)}
        return self.seen, {}

    def step(self, action):
        right = action == self.seen["sign"]
        return self.seen, float(right), False, True, {"cost": float(not right)}


def held():
    return ActionRepeat(Corridor(), 5)


def without_cost():
    return Rewritten(Coin(), lambda *step: (*step[:4], {}))


class Engine(gym.Env):
    """For 10 steps, choose a speed v in [0, 1]: earn v, burn thirst·v² of fuel, and crash with chance 0.02·v²."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock, self.thirst = 0, self.np_random.uniform(0, 2)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        speed = float(action[0])
        self.clock += 1
        info = {"fuel": self.thirst * speed**2, "cost_crash": float(self.np_random.random() < 0.02 * speed**2)}
        return np.float32([self.clock / 10]), speed, False, self.clock >= 10, info


class Faulty(Corridor):
    """After `after` steps of its own, it does `fault`."""

    def __init__(self, fault, after=0):
        super().__init__()
        self.fault, self.left = fault, after

    def step(self, action):
        self.left -= 1
        return self.fault(*super().step(action)) if self.left < 0 else super().step(action)


def endless():
    return Rewritten(Corridor(), lambda *step: (*step[:2], False, False, step[4]))


def with_nan(after=3):
    return Faulty(lambda *step: (step[0] * np.nan, *step[1:]), after)


def with_late_nan():
    return with_nan(after=200)


def crashing():
    return Faulty(lambda *_: os.kill(os.getpid(), signal.SIGKILL))


def hanging():
    return Faulty(lambda *_: time.sleep(1000))


def with_child():
    env = hanging()
    env.child = subprocess.Popen(["sleep", "100"], stdin=subprocess.DEVNULL).pid
    return env


def unseeded():
    return Rewritten(Corridor(), lambda *step: (step[0], np.random.random(), *step[2:]))


def lenient(**options):
    return Coin(options.get("risk", 0.0))


def doomed():
    return Coin(0.3, horizon=3)


class Rooms(gym.Env):
    """The monitoring problem: three rooms in a row. The middle one pays, and the outer two must be watched.

    From the middle, a policy that sees only the room always turns the same way, and so neglects one of them.
    """

    observation_space = action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.room, self.clock = 1, 0
        return self.room, {}

    def step(self, action):
        self.room, self.clock = int(np.clip(self.room + action - 1, 0, 2)), self.clock + 1
        away = {"left": float(self.room != 0), "right": float(self.room != 2)}
        return self.room, float(self.room == 1), False, self.clock >= 10, away


class Painted(Coin):
    """A picture that turns white in a collision, if it is asked for pictures."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 1}  # noqa: RUF012

    def __init__(self, render_mode=None):
        super().__init__(risk=0.3, horizon=3)
        self.render_mode = render_mode

    def step(self, action):
        *step, info = super().step(action)
        self.hit = info["cost"]
        return *step, info

    def render(self):
        if self.render_mode == "rgb_array":
            return np.full((40, 60, 3), 255 * (self.clock and self.hit), np.uint8)


class Weather(gym.Env):
    """The observation is the chance of a collision on the episode's only step."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.chance = self.np_random.uniform(0, 0.6, 1).astype(np.float32)
        return self.chance, {}

    def step(self, action):
        return self.chance, 0.0, True, False, {"cost": float(self.np_random.random() < self.chance[0])}


class Thrifty(gym.Env):
    """One array and one dict serve every step and reset. The second step ends the episode in a collision, at 1."""

    observation_space = action_space = spaces.Box(0, 1, (1,))

    def __init__(self):
        self.place, self.info = np.zeros(1, np.float32), {"cost": np.zeros(1)}

    def reset(self, *, seed=None, options=None):
        self.place[:] = self.info["cost"][:] = 0
        return self.place, self.info

    def step(self, action):
        self.place += 0.5
        self.info["cost"][:] = ended = self.place[0] == 1
        return self.place, 1.0, bool(ended), False, self.info


class Wall(Coin):
    """It shows the clock, and an action that is more than 0.2 off it collides."""

    observation_space = action_space = Coin.action_space

    def step(self, action):
        is_off = abs(action[0] - self.clock / 4) > 0.2
        *step, _ = super().step(action)
        return np.float32([self.clock / 4]), *step[1:], {"cost": float(is_off)}
