"""How near a batched torch simulator trains to the rate that its own step and the learner allow. Prints JSON."""

import json

import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

from saferl_dual import BatchedEnv, LagrangianPPO, Step
from saferl_dual.tasks.safety_gym.bench import learning, rates_in_turn

COPIES, OBSTACLES, HORIZON, SUBSTEPS = 2048, 8, 100, 4


class Pucks:
    """Each is pushed towards the origin, between discs that it must not touch."""

    observation_space, action_space = spaces.Box(-9, 9, (4 + 2 * OBSTACLES,)), spaces.Box(-1, 1, (2,))
    num_envs, device = COPIES, torch.device("cpu")

    def __init__(self):
        self.discs, self.state = torch.rand(COPIES, OBSTACLES, 2) * 4 - 2, torch.zeros(COPIES, 4)
        self.episode_length_buf = torch.zeros(COPIES, dtype=torch.long)

    def observe(self):
        return torch.cat([self.state, (self.discs - self.state[:, None, :2]).flatten(1)], 1)

    def advance(self, actions):
        place, speed = self.state.split(2, 1)
        for _ in range(SUBSTEPS):
            place += speed.lerp_(actions, 0.1) * 0.02
        hit = (self.discs - place[:, None]).norm(dim=2).amin(1) < 0.1
        reward, cut = -place.norm(dim=1), self.episode_length_buf.add_(1) >= HORIZON
        self.state = torch.where((hit | cut)[:, None], torch.rand(COPIES, 4) * 4 - 2, self.state)
        self.episode_length_buf *= ~(hit | cut)
        return self.observe(), reward, hit.float(), hit, cut


class Own(Pucks, BatchedEnv):
    def reset(self, seed):
        return self.observe()

    def step(self, actions):
        return Step(*self.advance(actions))


class Recorded(Own):
    """Steps that take no time, so that the learner alone is measured."""

    def reset(self, seed):
        self.steps, self.taken = [self.advance(torch.zeros(COPIES, 2)) for _ in range(HORIZON)], 0
        return self.observe()

    def step(self, actions):
        self.taken += 1
        return Step(*self.steps[self.taken % HORIZON])


class Gymnasium(Pucks, VectorEnv):
    single_observation_space, single_action_space = Pucks.observation_space, Pucks.action_space
    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012

    def reset(self, *, seed=None, options=None):
        return self.observe(), {}

    def step(self, actions):
        observation, reward, cost, hit, cut = self.advance(actions)
        return observation, reward, hit, cut, {"cost": cost}


class RslRl(Pucks):
    num_actions, max_episode_length, get_observations = 2, HORIZON, Pucks.observe

    def step(self, actions):
        observation, reward, cost, hit, cut = self.advance(actions)
        return observation, reward, hit | cut, {"cost": cost, "time_outs": cut}


def stepping():
    pucks, actions = Pucks(), torch.zeros(COPIES, 2)
    return lambda: sum(len(pucks.advance(actions)[1]) for _ in range(500))


if __name__ == "__main__":
    kinds = {"learner": Recorded, "BatchedEnv": Own, "Gymnasium": Gymnasium, "rsl_rl": RslRl}
    works = {
        name: learning(LagrangianPPO("MlpPolicy", kind(), seed=0, device="cpu"), 4) for name, kind in kinds.items()
    }
    print(json.dumps(rates_in_turn({"simulator": stepping()} | works, 4), indent=2))
