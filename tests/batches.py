"""One task in every batched convention. It has a closed form: see `Corridor` in toys.py, which it copies."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from stable_baselines3.common.vec_env import VecEnv

from saferl_dual import BatchedEnv, Step

HORIZON = 4
DANGER = 0.3


def risk_at(speed):
    return 1 - (1 - DANGER * speed**2) ** HORIZON


class Lanes:
    """A collision ends the episode. Every step overwrites the same tensors, as a GPU simulator's does."""

    observation_space = action_space = spaces.Box(0, 1, (1,))

    def __init__(self, num_envs, device="cpu"):
        self.num_envs = num_envs
        self.device = torch.device(device)
        self.generator = torch.Generator()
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
        self.mode = mode
        self.metadata = {"autoreset_mode": mode}

    def reset(self, *, seed=None, options=None):
        self.ended = self.clock < 0
        if options:
            return self.restart(options["reset_mask"]), {}
        return self.begin(seed), {}

    def step(self, actions):
        seen, reward, hit, cut = self.advance(actions)
        info = {"cost": self.cost}
        if self.mode == AutoresetMode.SAME_STEP:
            last = {"final_observation": seen.clone(), "final_info": info, "_final_info": hit | cut}
            return self.restart(hit | cut), reward, hit, cut, last | {"cost": 0 * self.cost}
        if self.mode == AutoresetMode.NEXT_STEP:
            seen = self.restart(self.ended)
            going = ~self.ended
            reward = reward * going
            hit = hit & going
            cut = cut & going
            info = {"cost": self.cost * going}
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


class Simulator(Lanes, gym.Env):
    """As Isaac Lab's direct tasks: one instance at a time, a group for the critic, and clocks drawn on a full reset.

    A collision on the last step is both a termination and a time-out.
    """

    single_observation_space = spaces.Dict(policy=Lanes.action_space, critic=spaces.Box(0, 1, (3,)))
    single_action_space = Lanes.action_space
    max_episode_length = HORIZON
    is_open = False

    def __init__(self, num_envs=32):
        if Simulator.is_open:
            raise RuntimeError("There is a simulation already.")
        Simulator.is_open = True
        super().__init__(num_envs)
        self.episode_length_buf = self.clock

    def close(self):
        Simulator.is_open = False

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.generator.manual_seed(seed)
        return self.reset_copies(self.clock >= 0), {}

    def reset_copies(self, which):
        self.restart(which)
        if which.all():
            self.clock.random_(HORIZON, generator=self.generator)
        return self.groups()

    def groups(self):
        return {"policy": self.seen, "critic": self.seen.repeat(1, 3)}

    def step(self, actions):
        assert Simulator.is_open
        _, reward, self.reset_terminated, _ = self.advance(actions)
        truncated = self.clock >= HORIZON
        groups = self.reset_copies(self.reset_terminated | truncated)
        return groups, reward, self.reset_terminated, truncated, {"cost": self.cost}


class Face:
    """What the wrappers below have in common."""

    def __init__(self, simulator):
        self.simulator = simulator
        self.num_envs = simulator.num_envs

    def close(self):
        self.simulator.close()


class RslRlFace(Face):
    num_actions, max_episode_length, device = 1, HORIZON, "cpu"
    unwrapped = property(lambda self: self.simulator)
    episode_length_buf = property(lambda self: self.simulator.clock)

    def __init__(self, simulator, has_time_outs=True):
        super().__init__(simulator)
        self.has_time_outs = has_time_outs

    def reset(self):
        self.simulator.reset()

    def get_observations(self):
        return self.simulator.groups()

    def step(self, actions):
        groups, reward, terminated, truncated, extras = self.simulator.step(actions)
        if self.has_time_outs:
            extras["time_outs"] = truncated
        return groups, reward, (terminated | truncated).long(), extras


class OwnFace(Face, BatchedEnv):
    """It shows no clock."""

    observation_space = action_space = Lanes.action_space

    def reset(self, seed):
        return self.simulator.reset(seed=seed)[0]["policy"]

    def step(self, actions):
        groups, reward, terminated, truncated, info = self.simulator.step(actions)
        return Step(groups["policy"], reward, info["cost"], terminated, truncated)


class Sb3Face(Face, VecEnv):
    unwrapped = property(lambda self: self.simulator)
    set_attr = env_method = env_is_wrapped = None

    def __init__(self, simulator):
        Face.__init__(self, simulator)
        VecEnv.__init__(self, simulator.num_envs, Lanes.observation_space, Lanes.action_space)

    def get_attr(self, name, indices=None):
        return [getattr(self.simulator, name)] * self.num_envs

    def reset(self):
        return self.simulator.reset(seed=self._seeds[0])[0]["policy"].numpy().copy()

    def step_async(self, actions):
        self.actions = torch.tensor(actions)

    def step_wait(self):
        groups, reward, terminated, truncated, info = self.simulator.step(self.actions)
        rows = zip(info["cost"].tolist(), (truncated & ~terminated).tolist(), strict=True)
        infos = [{"cost": cost, "TimeLimit.truncated": is_cut} for cost, is_cut in rows]
        return groups["policy"].numpy().copy(), reward.numpy(), (terminated | truncated).numpy(), infos


def steady(speed=0.5):
    def predict(observation):
        rows = next(iter(observation.values())) if isinstance(observation, dict) else observation
        return np.full((len(rows), 1), speed)

    return SimpleNamespace(predict=predict)
