"""The interface through which evaluation reaches every policy, and an adapter for each kind."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from torch import Tensor

from saferl_dual.envs.batched import Observation
from saferl_dual.envs.factories import parameters_of
from saferl_dual.envs.spaces import map_observation, network_space, to_numpy
from saferl_dual.errors import InputError
from saferl_dual.evaluation.agent import Agent, agent_of, normalizer_of
from saferl_dual.hardware import CPU
from saferl_dual.rl.policy import action_sender, channels_first
from saferl_dual.rl.ppo.algorithm import LagrangianPPO
from saferl_dual.rl.requirements import Requirement


class Policy(ABC):
    """Observations, state and episode starts in; actions and state out, for N copies at once."""

    device = CPU
    action_repeat: int | None = None  # None leaves it to the environment
    normalizer: VecNormalize | None = None  # whose statistics it expects on its observations
    # What is known of its training.
    task: str | None = None
    requirements: Mapping[str, Requirement] = {}
    diagnoses: Mapping[str, str] = {}
    multipliers: dict[str, float] | None = None

    def start(self, envs: VecEnv, sample: bool) -> Any:
        """Get ready to act in these, and return the first state. It may refuse their spaces."""
        return None

    @abstractmethod
    def act(self, observation: Observation, state: Any, starts: Tensor) -> tuple[Any, Any]:
        """`starts`, [N], marks the observations that begin an episode."""


def check_same_spaces(policy: Any, envs: VecEnv, clock: bool = False) -> None:
    """Limits and precision may differ."""

    def form(space: Any) -> Any:
        return map_observation(lambda part: part.shape if isinstance(part, spaces.Box) else part, network_space(space))

    trained = {"observation": form(policy.observation_space), "action": form(policy.action_space)}
    if clock:
        trained["observation"] = (trained["observation"][0] - 1,)
    for kind, expected in trained.items():
        if (given := form(getattr(envs, f"{kind}_space"))) != expected:
            raise InputError(f"The policy was trained for the {kind}s {expected}, but this environment has {given}.")


def with_clock(observation: Observation, clock: Tensor | None) -> Observation:
    return observation if clock is None else torch.cat([observation, clock], 1)


class AgentPolicy(Policy):
    """One of ours, which acts as its `predict` does and stays on its device. Its state is its clock, [N, 1]."""

    def __init__(self, agent: Agent) -> None:
        self.agent, self.device = agent, agent.policy.device
        for name in ("action_repeat", "normalizer", "task", "requirements", "diagnoses", "multipliers"):
            setattr(self, name, getattr(agent, name))

    def start(self, envs: VecEnv, sample: bool) -> Tensor | None:
        check_same_spaces(self.agent.policy, envs, self.agent.clock)
        self.agent.policy.set_training_mode(False)
        self._send, self._sample = action_sender(self.agent.policy), sample
        return torch.zeros(envs.num_envs, 1, device=self.device) if self.agent.clock else None

    def act(self, observation: Observation, state: Tensor | None, starts: Tensor) -> tuple[Tensor, Tensor | None]:
        network, clock = self.agent.policy, None if state is None else state * ~starts[:, None]
        actions = network._predict(channels_first(network, with_clock(observation, clock)), not self._sample)
        return self._send(actions), None if clock is None else clock + self.agent.action_repeat


class PredictPolicy(Policy):
    """Anything with SB3's `predict`, which is given those of SB3's arguments that it takes."""

    def __init__(self, model: Any) -> None:
        self.model, self._takes = model, parameters_of(model.predict)
        if isinstance(model, Agent | LagrangianPPO):
            vars(self).update(vars(AgentPolicy(agent_of(model))), device=CPU)
        elif isinstance(model, BaseAlgorithm):
            self.normalizer = normalizer_of(model)

    def start(self, envs: VecEnv, sample: bool) -> None:
        if isinstance(self.model, BaseAlgorithm | BasePolicy):
            check_same_spaces(self.model, envs)
        self._envs, self._sample = envs, sample

    def act(self, observation: Observation, state: Any, starts: Tensor) -> tuple[Any, Any]:
        offered = {"state": state, "episode_start": to_numpy(starts), "deterministic": not self._sample}
        takes_all = any(each.kind == each.VAR_KEYWORD for each in self._takes.values())
        keywords = {name: value for name, value in offered.items() if takes_all or name in self._takes}
        result = self.model.predict(to_numpy(observation), **keywords)
        return result if isinstance(result, tuple) else (result, None)


def _keeps_predict(owner: Any, *originals: type) -> bool:
    return any(getattr(owner.predict, "__func__", None) is each.predict for each in originals)  # type: ignore[attr-defined]


def policy_of(model: Any) -> Policy:
    """What is certified must be what acts, so only a `predict` that is known is gone around."""
    if isinstance(model, Policy):
        return model
    if (
        isinstance(model, Agent | LagrangianPPO)
        and _keeps_predict(model, Agent, BaseAlgorithm)
        and _keeps_predict(model.policy, BasePolicy)
    ):
        return AgentPolicy(agent_of(model))
    if hasattr(model, "predict"):
        return PredictPolicy(model)
    raise InputError(f"A {type(model).__name__} is no policy. Give an SB3 model, or anything else with its `predict`.")
