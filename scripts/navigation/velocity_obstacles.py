"""Velocity obstacles (Fiorini and Shiller, 1998), with the tracker and the fan of velocities of a learned policy."""

import torch

from saferl_dual.evaluation.policies import Policy
from saferl_dual.tasks.navigation.crowd_features import CrowdFeatures
from saferl_dual.tasks.navigation.tracking import PeopleTracker
from scripts.navigation.pure_pursuit import command_for, point_ahead

TRACKS = 10
SECTORS = 61


class VelocityObstacles(Policy):
    """Takes the velocity with the best score: its progress along the plan, less its danger and what blocks it."""

    def __init__(self, env, danger_weight=5.0):
        site = env.site
        self.robot = site.robot
        self.danger_weight = danger_weight
        self.tracker = PeopleTracker(site.robot, site.lidar, TRACKS)
        self.fan = CrowdFeatures(env.observation_space, site.robot, site.lidar, SECTORS, site.world.plan_spacing)

    def identity(self):
        return f"velocity obstacles, with a danger weight of {self.danger_weight}"

    def start(self, envs, sample):
        return torch.zeros(envs.num_envs, self.tracker.size)

    def act(self, observation, state, starts):
        observation, state = self.tracker(observation, state, starts)
        danger = self.fan.dangers(observation, self.fan.threats(observation))
        score = self.fan.free_progress(observation, self.fan.ranges(observation)) - self.danger_weight * danger
        forward, sideways = self.fan.soft_choice(score)[:, 0]
        # Within a metre of the goal it slows down, unless standing is dangerous.
        slowing = observation["goal"].norm(dim=1).clamp(0.3, 1).maximum(2 * danger[-1]).clamp(max=1)
        bearing = torch.atan2(sideways, forward)
        if self.robot.max_sideways:
            bearing = point_ahead(observation["plan"], torch.full_like(forward, 7)).angle()
        return command_for(self.robot, slowing * forward, slowing * sideways, 2.5 * bearing), state
