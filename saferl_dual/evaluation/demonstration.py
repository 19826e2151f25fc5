"""Episodes with exploration noise, in which a controller labels each observation with its action."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor

from saferl_dual.envs.action_limits import limits_of
from saferl_dual.envs.adapters import as_batched
from saferl_dual.envs.batched import Observation
from saferl_dual.envs.checked import CheckedStep
from saferl_dual.envs.spaces import map_observation
from saferl_dual.envs.views import View
from saferl_dual.evaluation.episodes import EvaluationSettings, decisions
from saferl_dual.evaluation.policies import Policy
from saferl_dual.evaluation.runner import Disturbance, PolicyRunner
from saferl_dual.rl.demonstrations import Demonstration, Outcome
from saferl_dual.rl.learner import Learner
from saferl_dual.rl.requirements import Requirement
from saferl_dual.rl.statistics import Totals


class Trial(NamedTuple):
    """E episodes, in the order of their seeds."""

    demonstrations: list[Demonstration]
    intended: list[Tensor]  # for each episode, the actions of whoever was acting, before the noise
    returns: np.ndarray  # [E]
    costs: Tensor  # [E, K]
    has_failed: np.ndarray  # [E], whether the episode broke any requirement


@dataclass
class Demonstrator:
    """Runs trials in open environments. `failures` counts the episodes that broke each requirement, in all of them.

    :param settings: their `first_seed` is that of episode 0.
    :param view: the part of the observation that the `model` reads, if not all.
    """

    controller: Policy
    model: Learner
    envs: VecEnv
    settings: EvaluationSettings
    view: View | None

    def __post_init__(self) -> None:
        self.failures = [0] * len(self.model.requirements)

    def trial(self, first_episode: int, episodes: int, noise: np.ndarray, model_acts: bool = False) -> Trial:
        """Runs episodes in which the controller acts, or else the model.

        :param noise: a standard deviation for each continuous action, or the one chance of a random discrete action.
        """
        settings = replace(self.settings, episodes=episodes, first_seed=self.settings.first_seed + first_episode)
        actor = _Labelling(self, noise, model_acts)
        requirements = list(self.model.requirements.values())
        numbers = []
        totals = {}
        responses = []
        with torch.no_grad():
            for decision in decisions(actor, self.envs, settings):
                numbers.append(decision.episode.masked_fill(decision.step.skipped, -1))
                final = self.as_seen_by_model(decision.step.final_observation)
                responses.append(decision.step._replace(observation=final, final_observation=final))
                costs = Totals.unpack(decision.totals).cost
                self._count_failures(requirements, costs - decision.step.cost, costs)
                for index in decision.ended.nonzero()[:, 0].tolist():
                    totals[int(decision.episode[index])] = decision.totals[index].cpu()

        steps = _stacked(actor.steps)
        responded = _stacked(responses)
        masks = [torch.stack(numbers) == episode for episode in range(episodes)]
        ended = Totals.unpack(torch.stack([totals[episode] for episode in range(episodes)]))
        failed = [each.is_failure(cost) for each, cost in zip(requirements, ended.cost.T, strict=True)]
        return Trial(
            demonstrations=[_demonstration(steps, responded, mask) for mask in masks],
            intended=[steps.intended[mask] for mask in masks],
            returns=ended.reward.numpy(),
            costs=ended.cost,
            has_failed=torch.stack(failed).any(0).numpy(),
        )

    def as_seen_by_model(self, observation: Observation) -> Observation:
        if self.view:
            observation = self.view.select(observation)
        space = self.model.env_observation_space
        if isinstance(space, spaces.Dict):
            # The controller may be shown privileged groups too.
            return {name: observation[name] for name in space}
        return observation

    def _count_failures(self, requirements: Sequence[Requirement], before: Tensor, after: Tensor) -> None:
        for k, requirement in enumerate(requirements):
            fails_now = requirement.is_failure(after[:, k]) & ~requirement.is_failure(before[:, k])
            self.failures[k] += int(fails_now.sum())


class _Step(NamedTuple):
    observations: Observation
    labels: Tensor
    intended: Tensor
    sent: Tensor


_Rows = TypeVar("_Rows", _Step, CheckedStep)


def _stacked(steps: Sequence[_Rows]) -> _Rows:
    fields = [map_observation(lambda *rows: torch.stack(rows), *field) for field in zip(*steps, strict=True)]
    return type(steps[0])(*fields)


def _demonstration(steps: _Step, responded: CheckedStep, mask: Tensor) -> Demonstration:
    """Returns the episode that `mask`, [T, N], picks from the stacked steps."""
    outcome = Outcome(
        sent=steps.sent[mask],
        rewards=responded.reward[mask],
        costs=responded.cost[mask],
        clearances=responded.clearance[mask],
        terminated=responded.terminated[mask][-1],
        final_observation=map_observation(lambda part: part[mask][-1].clone(), responded.final_observation),
    )
    return Demonstration(map_observation(itemgetter(mask), steps.observations), steps.labels[mask], outcome)


class _Labelling(Policy):
    """Asks the controller at every step, and notes its answer. It sends that action or the model's, with noise."""

    def __init__(self, demonstrator: Demonstrator, noise: np.ndarray, model_acts: bool) -> None:
        self.device = demonstrator.controller.device
        self.steps: list[_Step] = []
        self._demonstrator = demonstrator
        self._noise = noise
        self._model_acts = model_acts

    def start(self, envs: VecEnv, sample: bool) -> Tensor:
        repeat = as_batched(envs).action_repeat
        self._controller = PolicyRunner(self._demonstrator.controller, envs, repeat, sample, Disturbance())
        self._space = envs.action_space
        self._elapsed = torch.zeros(envs.num_envs, device=self.device)
        return self._demonstrator.model.policy_network.initial_state(envs.num_envs)

    def act(self, observation: Observation, state: Tensor, starts: Tensor) -> tuple[Any, Tensor]:
        self._elapsed = self._elapsed * ~starts
        labels = _within_limits(self._space, self._controller(observation, starts, self._elapsed))
        self._elapsed += 1

        seen = self._demonstrator.as_seen_by_model(observation)
        intended = labels
        if self._model_acts:
            model = self._demonstrator.model
            on_device = map_observation(lambda part: part.to(model.device), seen)
            intended, state = model.policy_network(on_device, state, starts.to(model.device))
            intended = intended.to(labels)
        sent = self._with_noise(intended)
        self.steps.append(_Step(seen, labels, intended, sent))
        return sent, state

    def identity(self) -> str:
        return self._demonstrator.controller.identity()

    def _with_noise(self, actions: Tensor) -> Tensor:
        if not isinstance(self._space, spaces.Box):
            return Disturbance(action_noise=float(self._noise[0])).on_actions(self._space, actions)
        deviations = torch.as_tensor(self._noise, device=actions.device).reshape(self._space.shape)
        noisy = _within_limits(self._space, actions + deviations * torch.randn(actions.shape, device=actions.device))
        if self._space.dtype.kind != "f":
            return noisy.round()
        return noisy


def _within_limits(space: spaces.Space, actions: Tensor) -> Tensor:
    if not isinstance(space, spaces.Box):
        return actions
    low, high = torch.tensor(np.array(limits_of(space)), device=actions.device).reshape(2, *space.shape)
    return actions.double().clamp(low, high)
