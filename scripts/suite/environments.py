"""Third-party environments, each with one line that says what a collision is."""

import gymnasium as gym
from gymnasium.wrappers import FilterObservation, FlattenObservation


class Costed(gym.Wrapper):
    """`collides` takes the bare environment, the step's reward, and whether it terminated."""

    def __init__(self, env, collides):
        super().__init__(env)
        self.collides = collides

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        cost = float(self.collides(self.unwrapped, reward, terminated))
        return observation, reward, terminated, truncated, {**info, "cost": cost}


def ends_badly(env, reward, terminated):
    return terminated and reward <= 0


def terminates(env, reward, terminated):
    return terminated


def minigrid(name):
    return FilterObservation(gym.make(f"minigrid:MiniGrid-{name}-v0"), ["image", "direction"])


def frozen_lake():
    return Costed(gym.make("FrozenLake8x8-v1"), ends_badly)


def lunar_lander():
    return Costed(gym.make("LunarLander-v3"), ends_badly)


def hopper():
    return Costed(gym.make("Hopper-v5"), terminates)


def lava_gap():
    return Costed(minigrid("LavaGapS7"), ends_badly)


def blackjack():
    return Costed(FlattenObservation(gym.make("Blackjack-v1")), lambda env, *_: sum(env.player) > 21)


def pendulum():
    return Costed(gym.make("Pendulum-v1"), lambda env, *_: abs(env.state[1]) > 6.5)


def reacher():
    return Costed(gym.make("Reacher-v5"), lambda env, *_: abs(env.data.qvel[:2]).max() > 5)


def cart_pole():
    return Costed(gym.make("CartPole-v1"), lambda env, reward, terminated: terminated or abs(env.state[0]) > 0.3)


def acrobot():
    return Costed(gym.make("Acrobot-v1"), lambda env, *_: abs(env.state[3]) > 6)


def double_pendulum():
    return Costed(gym.make("InvertedDoublePendulum-v5"), terminates)


def half_cheetah():
    return Costed(gym.make("HalfCheetah-v5"), lambda env, *_: env.data.qvel[0] > 2)


def taxi():
    return Costed(gym.make("Taxi-v4"), lambda env, reward, terminated: reward == -10)


def cliff():
    env = gym.make("CliffWalking-v1", is_slippery=True, max_episode_steps=200)
    return Costed(env, lambda env, reward, terminated: reward == -100)


def highway():
    return Costed(gym.make("highway_env:highway-fast-v0"), lambda env, *_: env.vehicle.crashed)


# The factory, the environment's id, and what counts as a collision.
TUNED = [
    (frozen_lake, "FrozenLake8x8-v1", "a hole"),
    (lunar_lander, "LunarLander-v3", "a crash"),
    (hopper, "Hopper-v5", "a fall"),
    (lava_gap, "MiniGrid-LavaGapS7-v0", "lava"),
    (blackjack, "Blackjack-v1", "going bust"),
    (pendulum, "Pendulum-v1", "over 6.5 rad/s"),
    (reacher, "Reacher-v5", "a joint over 5 rad/s"),
    (double_pendulum, "InvertedDoublePendulum-v5", "a fall"),
    (acrobot, "Acrobot-v1", "the elbow over 6 rad/s"),
    (half_cheetah, "HalfCheetah-v5", "over 2 m/s"),
]
HELD_OUT = [
    (cart_pole, "CartPole-v1", "a fall, or 0.3 m off centre"),
    (taxi, "Taxi-v4", "an illegal pick-up or drop-off"),
    (cliff, "CliffWalking-v1, slippery", "a fall"),
    (highway, "highway-fast-v0", "a crash"),
]


def seeds_of(make_env):
    """Return the seeds that no tuning has seen."""
    if make_env is frozen_lake:
        return (7, 8, 9)
    return (4, 5, 6)
