"""The environments that a learner trains in, and the episodes that are in progress there."""

import secrets
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from torch import Tensor

from saferl_dual.envs.adapters import as_vec_env
from saferl_dual.envs.adapters.sb3 import VecEnvAdapter, innermost_vec_env
from saferl_dual.envs.batched import Observation
from saferl_dual.envs.checked import CheckedEnv, CheckedStep
from saferl_dual.envs.factories import is_batched, is_instance
from saferl_dual.envs.registry import EnvSource, resolve
from saferl_dual.envs.seeds import Purpose, first_seed
from saferl_dual.envs.signals import Signal
from saferl_dual.envs.spaces import check_learnable
from saferl_dual.envs.wrappers import CostInInfo
from saferl_dual.rl.networks import Network


def open_for_training(env: EnvSource, seed: int | None = None) -> Any:
    """Returns a single environment or a VecEnv, as SB3 takes them. Spaces that cannot be learned are refused."""
    if not is_instance(env):
        if seed is None:
            seed = secrets.randbits(32)
        engine = resolve(env, processes=True)
        env = engine.make(engine.training_envs(), first_seed(seed, Purpose.TRAINING))
    if is_batched(env):
        env = as_vec_env(env)
    elif not isinstance(env, CostInInfo):
        env = CostInInfo(env)
    check_learnable(env.observation_space, env.action_space)
    return env


def has_infinite_limits(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and not np.isfinite([space.low, space.high]).all()


class WithFiniteLimits(VecEnvWrapper):
    """For SB3's constructor alone, which refuses infinite action limits."""

    def __init__(self, venv: VecEnv) -> None:
        super().__init__(venv, action_space=spaces.Box(-1, 1, venv.action_space.shape))

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> Any:
        return self.venv.step_wait()


class NetworkInput(NamedTuple):
    """The arguments of `Network.forward` for the next decision in each of N environments."""

    observations: Observation  # [N, ...]
    state: Tensor  # [N, S]
    starts: Tensor  # [N]

    @classmethod
    def after(cls, step: CheckedStep, state: Tensor) -> "NetworkInput":
        """`state` is the one that the network returned with the step's actions."""
        return cls(step.observation, state, step.terminated | step.truncated | step.skipped)


class TrainingEnv:
    """A learner steps `checked`, and keeps `next_input` up to date.

    While `next_input` is None, the episodes cannot go on, and the next `learn` starts new ones.
    """

    def __init__(self, vec_env: VecEnv, signals: Sequence[Signal], network: Network) -> None:
        self.vec_env = vec_env
        self.checked = CheckedEnv(vec_env, signals, network.policy.device, is_counted=False)
        self.seed_group = 1
        self.next_input: NetworkInput | None = None
        self._network = network

    def reset(self) -> Tensor:
        """Starts new episodes, with staggered ends. Returns which of them are cut short by that, [N].

        The seed is the one that the VecEnv was last given, or else a random one.
        """
        base = innermost_vec_env(self.vec_env)
        seed = base._seeds[0]
        if seed is None:
            seed = first_seed(np.random.randint(2**31), Purpose.TRAINING)
        observations = self.checked.reset(seed)
        base._reset_seeds()
        shortened = self.checked.stagger()

        state = self._network.initial_state(self.checked.num_envs)
        if self._network.state_size:
            # A staggered episode is already under way, and the memory must not be cleared at its first observation.
            elapsed = self.checked.env.steps_since_reset().to(state.device)
            state = self._network.memory.initial_state(elapsed)
        self.next_input = NetworkInput(observations, state, torch.zeros_like(shortened))
        return shortened

    def share_seeds(self, group: int) -> bool:
        """From the next `reset` on, each `group` environments have the same seeds. Returns whether that is a change."""
        env = self.checked.env
        if group == self.seed_group or env.num_envs % group:
            return False
        if not (isinstance(env, VecEnvAdapter) and env.share_seeds(group)):
            return False
        self.seed_group = group
        return True

    def abandon_episodes(self) -> None:
        self.next_input = None

    def state_dict(self) -> dict[str, Any] | None:
        """Returns None if the episodes in progress cannot be saved."""
        simulator = self.checked.env.state_dict()
        if simulator is None or self.next_input is None:
            return None
        return {"simulator": simulator, "network_state": self.next_input.state, "starts": self.next_input.starts}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        device = self.checked.device
        self.next_input = NetworkInput(
            observations=self.checked.restore(state["simulator"]),
            state=torch.as_tensor(state["network_state"]).float().to(device),
            starts=state["starts"].to(device),
        )
