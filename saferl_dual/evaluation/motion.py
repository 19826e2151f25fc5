"""Whether a policy moves, where the environment counts no goals."""

from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from torch import Tensor

from saferl_dual.rl.sources import Step, map_observation

# A continuous action under this share of its reach counts as none.
_IDLE = 0.02


class Motion:
    """Counts the decisions within episodes on which the policy acts and the observation changes."""

    def __init__(self, policy: BasePolicy) -> None:
        space, self.moving, self.steps, self.ends = policy.action_space, 0, 0, 0
        self.idle = _IDLE * (space.high - space.low).min() / 2 if isinstance(space, spaces.Box) else -1

    def add(self, seen: Any, actions: Tensor, step: Step) -> None:
        parts = map_observation(lambda old, new: (old != new).reshape(len(old), -1).any(1), seen, step.observation)
        changed = torch.stack(list(parts.values())).any(0) if isinstance(parts, dict) else parts
        acts = actions.reshape(len(actions), -1).abs().amax(1) > self.idle
        within = ~(step.terminated | step.truncated)
        self.moving += int((changed & acts & within).sum())
        self.steps = self.steps + int(within.sum())
        self.ends = self.ends + int((~within).sum())

    @property
    def share(self) -> float | None:
        """Very short episodes show nothing."""
        return self.moving / self.steps if self.steps > 3 * self.ends else None
