"""The memory of a recurrent policy: the change in the observation since the last decision, and a learned recurrence."""

import math

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import is_image_space, preprocess_obs
from torch import Tensor, nn

from saferl_dual.envs.batched import Observation
from saferl_dual.envs.spaces import map_observation, parts_of
from saferl_dual.rl.features import Standardize, update_standardizers
from saferl_dual.rl.memory import Memory
from saferl_dual.rl.recurrence import Recurrence


def change_width(space: spaces.Space) -> int:
    """Returns how many of an observation's numbers have their change among the features."""
    return sum(math.prod(part.shape) for part in parts_of(space) if _is_measurement(part))


def _is_measurement(part: spaces.Space) -> bool:
    return isinstance(part, spaces.Box) and not is_image_space(part)


class Changes(nn.Module):
    """The change in each number of a Box since the last decision, which is 0 at an episode's first.

    Its state is the last raw numbers and then a 1, so that a state of zeros begins an episode.
    """

    def __init__(self, space: spaces.Space) -> None:
        super().__init__()
        self.space = space
        self.width = change_width(space)
        self.size = self.width + 1
        self.standardize: nn.Module = nn.Identity()
        if self.width:
            self.standardize = Standardize(spaces.Box(-np.inf, np.inf, (self.width,)))

    def forward(self, observations: Observation, state: Tensor, starts: Tensor | None) -> tuple[Tensor, Tensor]:
        """Returns the raw changes, [T, N, `width`], for observations [T, N, ...], and the state after them."""
        steps = parts_of(observations)[0].shape[0]
        ones = torch.ones_like(state[:, :1]).expand(steps, -1, -1)
        states = torch.cat([*self._measurements(observations), ones], -1)
        before = torch.cat([state[None], states[:-1]])
        goes_on = before[..., -1:]
        if starts is not None:
            goes_on = goes_on * ~starts[..., None]
        return ((states - before) * goes_on)[..., :-1], states[-1]

    def _measurements(self, observations: Observation) -> list[Tensor]:
        # By key, since a dict may come in another order than its space.
        ordered = map_observation(lambda _, part: part, self.space, observations)
        measurements = []
        for space, part in zip(parts_of(self.space), parts_of(ordered), strict=True):
            if _is_measurement(space):
                measurements.append(part.reshape(*part.shape[:2], math.prod(space.shape)).float())
        return measurements


class RecurrentMemory(Memory):
    """Runs the policy's features extractor too. Its output is the features, the changes, and then the recurrence.

    The actor and the critics each have `units` of the recurrence, so fitting a critic never moves the actor.
    The state is that of the `inner` memory, which a task may need, then that of the changes, then the recurrence's.
    """

    def __init__(self, policy: ActorCriticPolicy, inner: Memory, units: int) -> None:
        super().__init__()
        self.inner = inner
        self.extractor = policy.features_extractor
        self.changes = Changes(policy.observation_space)
        self.recurrence = Recurrence(self.extractor.features_dim + self.changes.width, units, groups=2)
        self.units = units
        self._space = policy.observation_space
        self._normalizes_images = policy.normalize_images
        self._sizes = [inner.size, self.changes.size, 2 * units]
        self.size = sum(self._sizes)

    def initial_state(self, elapsed: Tensor) -> Tensor:
        return nn.functional.pad(self.inner.initial_state(elapsed), (0, self.size - self.inner.size))

    def forward(self, observations: Observation, state: Tensor, starts: Tensor | None) -> tuple[Tensor, Tensor]:
        observations, starts = _as_one_step(observations, starts)
        return self.sequence(observations, state, starts)

    def sequence(self, observations: Observation, state: Tensor, starts: Tensor | None) -> tuple[Tensor, Tensor]:
        inner_state, change_state, hidden = state.split(self._sizes, 1)
        extended, inner_state = self.inner.sequence(observations, inner_state, starts)
        changes, change_state = self.changes(observations, change_state, starts)
        features = self.extractor(self._preprocessed(extended))
        inputs = torch.cat([features, self.changes.standardize(changes.flatten(0, 1))], 1)
        hidden = self.recurrence(inputs.unflatten(0, changes.shape[:2]), hidden, starts)
        output = torch.cat([inputs, hidden.flatten(0, 1).tanh()], 1)
        return output, torch.cat([inner_state, change_state, hidden[-1]], 1)

    def split(self, output: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the actor's features and the critics'."""
        inputs, actor, critic = output.split([output.shape[1] - 2 * self.units, self.units, self.units], 1)
        return torch.cat([inputs, actor], 1), torch.cat([inputs, critic], 1)

    def update_normalization(self, observations: Observation, state: Tensor, starts: Tensor) -> None:
        inner_state, change_state, _ = state.split(self._sizes, 1)
        extended, _ = self.inner(observations, inner_state, starts)
        update_standardizers(self.extractor, self._preprocessed(extended))
        step, step_starts = _as_one_step(observations, starts)
        changes, _ = self.changes(step, change_state, step_starts)
        update_standardizers(self.changes, changes[0])

    def _preprocessed(self, observations: Observation) -> Observation:
        return preprocess_obs(observations, self._space, self._normalizes_images)


def _as_one_step(observations: Observation, starts: Tensor | None) -> tuple[Observation, Tensor | None]:
    if starts is not None:
        starts = starts[None]
    return map_observation(lambda part: part[None], observations), starts
