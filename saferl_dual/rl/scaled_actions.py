"""What the policies of all learners share: a unit for their actions, whole actions, and `predict` with a memory."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from torch import Tensor

from saferl_dual.envs.spaces import parts_of
from saferl_dual.rl.memory import Memory
from saferl_dual.rl.networks import Network


class ScaledActions(BasePolicy):
    """With continuous actions, `action_unit` is how far one unit of the network's output moves each.

    Until `knows_action_range` is set, which loading weights does too, training may measure the range of use first.
    """

    action_unit: Tensor
    knows_action_range: bool
    memory: Memory

    @property
    def rounds_actions(self) -> bool:
        return isinstance(self.action_space, spaces.Box) and self.action_space.dtype.kind != "f"

    @torch.no_grad()
    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[np.ndarray, Any]:
        """Returns the action and the next state, as in SB3. A state of None begins an episode."""
        if self.memory.size or getattr(self, "action_filter", None):
            actions, state = self._predict_by_network(observation, state, episode_start, deterministic)
        else:
            actions, state = super().predict(observation, state, episode_start, deterministic)
        if self.rounds_actions:
            actions = np.asarray(actions.round(), self.action_space.dtype)
        return actions, state

    def _predict_by_network(
        self, observation: Any, state: Any, episode_start: Any, deterministic: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        self.set_training_mode(False)
        network = Network(self)
        observations, is_batch = self.obs_to_tensor(observation)
        count = len(parts_of(observations)[0])
        if state is None:
            state = network.initial_state(count)
        state = torch.as_tensor(state, dtype=torch.float32, device=self.device).reshape(count, self.memory.size)
        starts = None
        if episode_start is not None:
            starts = torch.as_tensor(episode_start, device=self.device).bool().reshape(count)
        actions, state = network(observations, state, starts, deterministic)
        if not is_batch:
            actions = actions[0]
            state = state[0]
        return actions.cpu().numpy(), state.cpu().numpy()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        super()._load_from_state_dict(state_dict, prefix, *args)
        self.knows_action_range |= f"{prefix}action_unit" in state_dict
