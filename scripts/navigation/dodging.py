"""A classical controller with the tracker and the shield of a learned policy."""

import torch

from saferl_dual.evaluation.policies import Policy
from saferl_dual.tasks.navigation.dodging import Dodge
from saferl_dual.tasks.navigation.tracking import PeopleTracker

TRACKS = 12
SLOWING_METRES = 0.5


class FullSpeed:
    """Sends an omnidirectional base toward the plan ahead, whatever is in the way. All else is left to the shield."""

    def __init__(self, site):
        self.max_speed = site.robot.max_speed

    def __call__(self, observation):
        target = observation["plan"][:, -2:]
        speed = self.max_speed * (observation["goal"].norm(dim=1, keepdim=True) / SLOWING_METRES).clamp(max=1)
        return torch.cat([speed * torch.nn.functional.normalize(target), torch.zeros_like(speed)], 1)


class Dodging(Policy):
    def __init__(self, env, controller):
        self.controller = controller
        self.tracker = PeopleTracker(env.site.robot, env.site.lidar, TRACKS)
        self.dodge = Dodge(env.site.robot, env.site.lidar)
        self.limits = torch.tensor(env.action_space.low), torch.tensor(env.action_space.high)

    def identity(self):
        return f"{type(self.controller).__name__} with Dodge"

    def start(self, envs, sample):
        return torch.zeros(envs.num_envs, self.tracker.size)

    def act(self, observation, state, starts):
        _, state = self.tracker(observation, state, starts)
        wanted = self.controller(observation).clamp(*self.limits)
        return self.dodge(observation, state, wanted).clamp(*self.limits), state
