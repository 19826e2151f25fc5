"""One task in every batched convention. It has a closed form: see `Corridor` in toys.py, which it copies."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

from saferl_dual import BatchedEnv, Step

HORIZON, DANGER = 4, 0.3


def risk_at(speed):
    return 1 - (1 - DANGER * speed**2) ** HORIZON


class Lanes:
    """A collision ends the episode. Every step overwrites the same tensors, as a GPU simulator's does."""

    observation_space = action_space = spaces.Box(0, 1, (1,))

    def __init__(self, num_envs, device="cpu"):
        self.num_envs, self.device, self.generator = num_envs, torch.device(device), torch.Generator()
        self.clock = torch.zeros(num_envs, dtype=torch.long, device=device)
        self.seen = torch.zeros(num_envs, 1, device=device)
        self.cost = torch.zeros(num_envs, device=device)

    def restart(self, which):
        self.clock *= ~which
        return self.seen.copy_(self.clock[:, None] / HORIZON)

    def begin(self, seed):
        if seed is not None:
            self.generator.manual_seed(seed)
        return self.restart(self.clock >= 0)

    def advance(self, actions):
        speed = actions[:, 0].clamp(0, 1)
        hit = torch.rand(self.num_envs, generator=self.generator, device=self.device) < DANGER * speed**2
        self.clock += 1
        self.cost.copy_(hit)
        actions.zero_()
        return self.restart(self.clock < 0), speed, hit, (self.clock >= HORIZON) & ~hit


class Own(Lanes, BatchedEnv):
    def reset(self, seed):
        return self.begin(seed)

    def step(self, actions):
        seen, reward, hit, cut = self.advance(actions)
        final = seen.clone()
        return Step(self.restart(hit | cut), reward, self.cost, hit, cut, final)

    def state_dict(self):
        return {"clock": self.clock, "generator": self.generator.get_state()}

    def load_state_dict(self, state):
        self.clock.copy_(state["clock"])
        self.generator.set_state(state["generator"])
        return self.restart(self.clock < 0)


class Tensors(Lanes, VectorEnv):
    """Gymnasium's interface in any autoreset mode. On the same step it speaks as ManiSkill does."""

    single_observation_space = single_action_space = Lanes.action_space

    def __init__(self, num_envs, mode=AutoresetMode.SAME_STEP, device="cpu"):
        super().__init__(num_envs, device)
        self.mode, self.metadata = mode, {"autoreset_mode": mode}

    def reset(self, *, seed=None, options=None):
        self.ended = self.clock < 0
        return self.restart(options["reset_mask"]) if options else self.begin(seed), {}

    def step(self, actions):
        seen, reward, hit, cut = self.advance(actions)
        info = {"cost": self.cost}
        if self.mode == AutoresetMode.SAME_STEP:
            last = {"final_observation": seen.clone(), "final_info": info, "_final_info": hit | cut}
            return self.restart(hit | cut), reward, hit, cut, last | {"cost": 0 * self.cost}
        if self.mode == AutoresetMode.NEXT_STEP:
            seen, going = self.restart(self.ended), ~self.ended
            reward, hit, cut, info = reward * going, hit & going, cut & going, {"cost": self.cost * going}
            self.ended = hit | cut
        return seen, reward, hit, cut, info


class IsaacLike(Lanes, gym.Env):
    """A `gym.Env` that is batched, with dicts of tensors and no final observation."""

    single_observation_space, single_action_space = spaces.Dict(policy=Lanes.action_space), Lanes.action_space

    def reset(self, *, seed=None, options=None):
        return {"policy": self.begin(seed)}, {}

    def step(self, actions):
        _, reward, hit, cut = self.advance(actions)
        return {"policy": self.restart(hit | cut)}, reward, hit, cut, {"cost": self.cost, "log": {"a": np.float32(1)}}


def rsl_rl_lanes(num_envs):
    """On the real package's base class, which has neither a reset nor a seed."""
    from rsl_rl.env import VecEnv
    from tensordict import TensorDict

    class Env(Lanes, VecEnv):
        num_actions, max_episode_length = 1, HORIZON
        episode_length_buf = property(lambda self: self.clock)

        def get_observations(self):
            return TensorDict({"policy": self.seen, "critic": self.seen.repeat(1, 3)}, batch_size=[num_envs])

        def step(self, actions):
            _, reward, hit, cut = self.advance(actions)
            self.restart(hit | cut)
            return self.get_observations(), reward, (hit | cut).long(), {"cost": self.cost, "time_outs": cut}

    return Env(num_envs)
