"""Print, as JSON, how fast a batched torch simulator trains, beside the simulator alone and the learner alone."""

import json

import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

from saferl_dual import BatchedEnv, LagrangianPPO, Step
from saferl_dual.tasks.safety_gym.bench import learning, rates_in_turn

NUM_ENVS = 2048
OBSTACLES = 8
HORIZON = 100
SUBSTEPS = 4


class Pucks:
    """Each puck is pushed towards the origin, between discs that it must not touch."""

    observation_space = spaces.Box(-9, 9, (4 + 2 * OBSTACLES,))
    action_space = spaces.Box(-1, 1, (2,))
    num_envs = NUM_ENVS
    device = torch.device("cpu")

    def __init__(self):
        self.discs = torch.rand(NUM_ENVS, OBSTACLES, 2) * 4 - 2
        self.state = torch.zeros(NUM_ENVS, 4)
        self.episode_length_buf = torch.zeros(NUM_ENVS, dtype=torch.long)

    def observe(self):
        disc_offsets = self.discs - self.state[:, None, :2]
        return torch.cat([self.state, disc_offsets.flatten(1)], 1)

    def advance(self, actions):
        """Return the observation, reward, cost, terminated and truncated of one step."""
        position, velocity = self.state.split(2, 1)
        for _ in range(SUBSTEPS):
            velocity.lerp_(actions, 0.1)
            position += velocity * 0.02
        collided = (self.discs - position[:, None]).norm(dim=2).amin(1) < 0.1
        reward = -position.norm(dim=1)
        self.episode_length_buf += 1
        truncated = self.episode_length_buf >= HORIZON
        done = collided | truncated
        self.state = torch.where(done[:, None], torch.rand(NUM_ENVS, 4) * 4 - 2, self.state)
        self.episode_length_buf.masked_fill_(done, 0)
        return self.observe(), reward, collided.float(), collided, truncated


class BatchedPucks(Pucks, BatchedEnv):
    def reset(self, seed):
        return self.observe()

    def step(self, actions):
        return Step(*self.advance(actions))


class RecordedPucks(BatchedPucks):
    """Recorded steps take no time, so the learner alone is measured."""

    def reset(self, seed):
        self.steps = [self.advance(torch.zeros(NUM_ENVS, 2)) for _ in range(HORIZON)]
        self.steps_taken = 0
        return self.observe()

    def step(self, actions):
        self.steps_taken += 1
        return Step(*self.steps[self.steps_taken % HORIZON])


class GymnasiumPucks(Pucks, VectorEnv):
    single_observation_space = Pucks.observation_space
    single_action_space = Pucks.action_space
    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012

    def reset(self, *, seed=None, options=None):
        return self.observe(), {}

    def step(self, actions):
        observation, reward, cost, terminated, truncated = self.advance(actions)
        return observation, reward, terminated, truncated, {"cost": cost}


class RslRlPucks(Pucks):
    num_actions = 2
    max_episode_length = HORIZON

    def get_observations(self):
        return self.observe()

    def step(self, actions):
        observation, reward, cost, terminated, truncated = self.advance(actions)
        return observation, reward, terminated | truncated, {"cost": cost, "time_outs": truncated}


def measure():
    pucks = Pucks()
    actions = torch.zeros(NUM_ENVS, 2)

    def simulate():
        for _ in range(500):
            pucks.advance(actions)
        return 500 * NUM_ENVS

    works = {"simulator": simulate}
    envs = {"learner": RecordedPucks, "BatchedEnv": BatchedPucks, "Gymnasium": GymnasiumPucks, "rsl_rl": RslRlPucks}
    for name, make_env in envs.items():
        works[name] = learning(LagrangianPPO("MlpPolicy", make_env(), seed=0, device="cpu"), 4)
    return rates_in_turn(works, 4)


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
