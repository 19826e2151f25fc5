"""The interface through which evaluation reaches every policy, and an adapter for each kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import ModuleType
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.distributions import StateDependentNoiseDistribution
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize
from torch import Tensor, nn

from saferl_dual.envs.adapters import as_batched
from saferl_dual.envs.batched import Observation
from saferl_dual.envs.factories import parameters_of
from saferl_dual.envs.normalizers import may_normalize_observations, normalizes_observations
from saferl_dual.envs.spaces import choose_rows, map_observation, network_space, parts_of, to_numpy
from saferl_dual.envs.views import View
from saferl_dual.envs.wrappers import snapshot
from saferl_dual.errors import InputError
from saferl_dual.evaluation.agent import Agent, agent_of
from saferl_dual.evaluation.identity import digest
from saferl_dual.hardware import CPU
from saferl_dual.rl.learner import Learner
from saferl_dual.rl.networks import Network
from saferl_dual.rl.policy import ScaledPolicy
from saferl_dual.rl.requirements import Requirement


class Policy(ABC):
    """Observations, state and episode starts in; actions and state out, for N copies at once."""

    device = CPU
    action_repeat: int | None = None  # None leaves it to the environment
    normalizer: VecNormalize | None = None  # whose statistics it expects on its observations
    needs_one_copy = False
    view: View | None = None  # the part of the observation that it reads, if not all
    # What is known of its training.
    task: str | None = None
    requirements: Mapping[str, Requirement] = {}
    diagnoses: Mapping[str, str] = {}
    multipliers: dict[str, float] | None = None
    conditions: Mapping[str, Any] = {}
    config: Any = None  # its run's

    def start(self, envs: VecEnv, sample: bool) -> Any:
        """Get ready to act in these, and return the first state. It may refuse their spaces."""
        return None

    @abstractmethod
    def act(self, observation: Observation, state: Any, starts: Tensor) -> tuple[Any, Any]:
        """`starts`, [N], marks the observations that begin an episode."""

    @abstractmethod
    def identity(self) -> str:
        """A SHA-256 of what decides its actions."""

    def _know(self, agent: Agent) -> None:
        for name in ("action_repeat", "normalizer", "task", "conditions", "requirements", "diagnoses", "multipliers"):
            setattr(self, name, getattr(agent, name))
        self.config = agent._config

    def _moments(self) -> list[Any]:
        statistics = parts_of(self.normalizer.obs_rms) if self.normalizer and self.normalizer.norm_obs else []
        return [(each.mean, each.var) for each in statistics]


def check_same_spaces(policy: Any, envs: VecEnv, view: View | None = None) -> None:
    """Limits and precision may differ."""

    def form(space: Any) -> Any:
        return map_observation(lambda part: part.shape if isinstance(part, spaces.Box) else part, network_space(space))

    trained = {"observation": form(policy.observation_space), "action": form(policy.action_space)}
    if view:
        whole = {name: (size,) for name, size in view.inputs.items()}
        if form(envs.observation_space) == whole:
            trained["observation"] = whole
    for kind, expected in trained.items():
        if (given := form(getattr(envs, f"{kind}_space"))) != expected:
            raise InputError(f"The policy was trained for the {kind}s {expected}, but this environment has {given}.")


class _Exploration:
    """gSDE's noise as in training: each copy has its own, drawn anew every `period` decisions and for each episode."""

    def __init__(self, model: Any, network: Any) -> None:
        self.network = network
        rollout = getattr(model, "n_steps", 0) if not hasattr(model, "train_freq") else _steps_of(model.train_freq)
        self.period, self.age = max(getattr(model, "sde_sample_freq", 0), 0) or rollout or 2**62, torch.tensor(0)

    def renew(self, starts: Tensor) -> None:
        distribution, self.age = self.network.action_dist, (self.age + 1) * ~starts.cpu()
        old = distribution.exploration_matrices
        self.network.reset_noise(len(starts))
        if len(old) == len(starts):
            due = (self.age % self.period == 0).to(old.device)
            distribution.exploration_matrices = choose_rows(due, distribution.exploration_matrices, old)
        # The one that a single row gets.
        distribution.exploration_mat = distribution.exploration_matrices[0]


def _explorations_in(model: Any, depth: int = 2) -> list[_Exploration]:
    """Of a model and of those that it holds, as a shield does. Each network has one, with the shortest period."""
    if isinstance(model, ModuleType | type):
        return []
    policy = getattr(model, "policy", model)
    network = getattr(policy, "actor", policy)
    has_noise = isinstance(getattr(network, "action_dist", None), StateDependentNoiseDistribution)
    found = [_Exploration(model, network)] if has_noise else []
    if not isinstance(model, BaseAlgorithm | BasePolicy | Agent):
        held = getattr(model, "__dict__", {}).values() if depth else ()
        parts = [*held, *(model.children() if isinstance(model, nn.Module) else ())]
        found += [each for part in parts for each in _explorations_in(part, max(depth - 1, 0))]
    return list({id(each.network): each for each in sorted(found, key=lambda each: -each.period)}.values())


def _steps_of(train_freq: Any) -> int:
    return train_freq.frequency if train_freq.unit.value == "step" else 0


class AgentPolicy(Policy):
    """One of ours, which acts as its `predict` does and stays on its device."""

    def __init__(self, model: Agent | Learner) -> None:
        self.agent = agent_of(model)
        self.device, self._explorations = self.agent.policy.device, _explorations_in(model)
        self._know(self.agent)
        self.view = self.agent.view

    def start(self, envs: VecEnv, sample: bool) -> Tensor | None:
        check_same_spaces(self.agent.policy, envs, self.view)
        self.agent.policy.set_training_mode(False)
        self._network, self._sample = Network(self.agent.policy), sample
        return self._network.initial_state(envs.num_envs)

    def act(self, observation: Observation, state: Tensor | None, starts: Tensor) -> tuple[Tensor, Tensor | None]:
        for exploration in self._explorations if self._sample else ():
            exploration.renew(starts)
        observation = self.view.select(observation) if self.view else observation
        return self._network(observation, state, starts, not self._sample)

    def identity(self) -> str:
        return digest(self.agent.policy.state_dict(), self.action_repeat, self._moments())


class PredictPolicy(Policy):
    """Anything with SB3's `predict`, which is given those of SB3's and sb3-contrib's arguments that it takes."""

    def __init__(self, model: Any) -> None:
        self.model, self._explorations = model, _explorations_in(model)
        # A `predict` with **kwargs hands them on to the one that it overrides.
        predicts = [model.predict, *(vars(kind)["predict"] for kind in type(model).__mro__ if "predict" in vars(kind))]
        takes_all = any(each.kind == each.VAR_KEYWORD for each in parameters_of(model.predict).values())
        self._takes = {
            name for each in predicts[: None if takes_all else 1] if callable(each) for name in parameters_of(each)
        }
        self._takes |= {"state", "episode_start", "deterministic"} if takes_all else set()
        self._needs_normalizing_wrapper = False
        if isinstance(model, Agent | Learner):
            self._know(agent_of(model))
            # Its own `predict` normalises.
            self.normalizer = None if isinstance(model, Agent) else self.normalizer
        elif isinstance(model, BaseAlgorithm):
            self.normalizer = model.get_vec_normalize_env()
            # Its environment may be gone, or closed.
            with suppress(AttributeError, TypeError, OSError, EOFError):
                self.action_repeat = repeat if (repeat := as_batched(model.env).action_repeat) > 1 else None
                self._needs_normalizing_wrapper = normalizes_observations(as_batched(model.env))

    def start(self, envs: VecEnv, sample: bool) -> None:
        if isinstance(self.model, BaseAlgorithm | BasePolicy):
            check_same_spaces(self.model, envs)
        seen, raw = (getattr(self.model, name, None) for name in ("_last_obs", "_last_original_obs"))
        was_normalized = seen is not None and raw is not None and digest(seen) != digest(raw)
        # `Engine.open` has switched off a VecNormalize that has no statistics.
        is_normalized = self.normalizer or getattr(unwrap_vec_normalize(envs), "norm_obs", False)
        if was_normalized and not is_normalized and not hasattr(self.model, "controller"):
            raise InputError(
                "This model was trained behind VecNormalize and needs its statistics. Load it with them, as in "
                "PPO.load(path, env=VecNormalize.load(statistics_path, env))."
            )
        if self._needs_normalizing_wrapper and not (is_normalized or may_normalize_observations(as_batched(envs))):
            raise InputError(
                "This model was trained behind NormalizeObservation and needs its statistics. Wrap this environment "
                "in one too, and set its obs_rms to training's and its update_running_mean to False."
            )
        if "action_masks" in self._takes and not envs.has_attr("action_masks"):
            raise InputError(
                "This model masks its actions, and the environment has no action_masks(). Wrap it in ActionMasker."
            )
        self._envs, self._sample = envs, sample

    def act(self, observation: Observation, state: Any, starts: Tensor) -> tuple[Any, Any]:
        for exploration in self._explorations if self._sample else ():
            exploration.renew(starts)
        offered = {"state": state, "episode_start": to_numpy(starts), "deterministic": not self._sample}
        if "action_masks" in self._takes:
            masks = np.array(self._envs.env_method("action_masks"))
            # A batched environment answers for all its copies at once.
            offered["action_masks"] = masks[0] if masks.ndim == 3 and masks.shape[1] == len(starts) else masks
        keywords, rows = {name: value for name, value in offered.items() if name in self._takes}, to_numpy(observation)
        if self._sample and hasattr(self.model, "exploration_rate"):
            # DQN tosses one coin for a whole batch, which would tie the episodes together.
            return [self.model.predict(_row(rows, i), deterministic=False)[0] for i in range(len(starts))], None
        result = self.model.predict(rows, **keywords)
        return result if isinstance(result, tuple) else (result, None)

    def identity(self) -> str:
        model = self.model
        if not isinstance(model, BaseAlgorithm | Agent):
            return digest(model)
        # An override may read settings of its own from the model, among much that changes no action.
        code = getattr(model.predict, "__func__", model.predict)
        read = [vars(model).get(name) for name in getattr(getattr(code, "__code__", None), "co_names", ())]
        settings = [each for each in read if isinstance(each, float | int | np.ndarray)]
        return digest(model.policy.state_dict(), code, settings, self.action_repeat, self._moments())


def _row(rows: Any, index: int) -> Any:
    return map_observation(lambda part: part[index], rows)


class ModulePolicy(Policy):
    """A torch module, which takes a batch of observations and gives their actions."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        first = next(module.parameters(), torch.zeros(()))
        self.device, self._type = first.device, first.dtype

    def act(self, observation: Observation, state: Any, starts: Tensor) -> tuple[Tensor, None]:
        modes = {each: each.training for each in self.module.modules()}
        try:
            return self.module.eval()(map_observation(self._typed, observation)), None
        finally:
            for each, training in modes.items():
                each.training = training

    def _typed(self, rows: Tensor) -> Tensor:
        return rows.to(self._type, copy=True) if rows.is_floating_point() else rows.clone()

    def identity(self) -> str:
        return digest(self.module)


class HasMemory(InputError):
    """A function has turned out to remember earlier calls, and was called for several copies in turn."""


class FunctionPolicy(Policy):
    """A function of one observation. If it has a memory, it gets one copy, and any `reset()` before each episode."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function
        self._reset = getattr(getattr(function, "__self__", function), "reset", None)

    def start(self, envs: VecEnv, sample: bool) -> None:
        self._calls, self._at_first = 0, digest(self.function)

    def act(self, observation: Observation, state: Any, starts: Tensor) -> tuple[list[Any], None]:
        rows = to_numpy(observation)
        if self._reset and starts.all() and (len(starts) == 1 or not self._calls):
            self._reset()
        actions = [self._call(_row(rows, i)) for i in range(len(starts))]
        self._calls += 1
        if self._calls == 1:
            self._first = _row(to_numpy(observation), 0), actions[0]
        if len(starts) > 1 and self._calls.bit_count() <= 2 and self._remembers():
            self.needs_one_copy = True
            raise HasMemory(
                "The function remembers earlier calls, so it cannot serve several copies in turn. Give a single "
                "environment, or an object with SB3's `predict`, which keeps a state for each copy."
            )
        return actions, None

    def _remembers(self) -> bool:
        """Another answer to the first question may be chance, and a change in what it holds may be a mere count."""
        if digest(self.function) == self._at_first:
            return False
        return bool(self._reset) or not np.array_equal(self._call(snapshot(self._first[0])), self._first[1])

    def _call(self, observation: Any) -> np.ndarray:
        return to_numpy(self.function(observation))

    def identity(self) -> str:
        return digest(self.function)


def _keeps_predict(owner: Any, *originals: Any) -> bool:
    return any(getattr(owner.predict, "__func__", None) is each.predict for each in originals)


def policy_of(model: Any) -> Policy:
    """What is certified must be what acts, so only a `predict` that is known is gone around."""
    if isinstance(model, Policy):
        return model
    is_ours = isinstance(model, Agent | Learner)
    if (
        is_ours
        and _keeps_predict(model, Agent, BaseAlgorithm)
        and _keeps_predict(model.policy, BasePolicy, ScaledPolicy)
    ):
        return AgentPolicy(model)
    if hasattr(model, "predict"):
        return PredictPolicy(model)
    if isinstance(model, nn.Module):
        return ModulePolicy(model)
    if callable(model):
        return FunctionPolicy(model)
    raise InputError(
        f"A {type(model).__name__} is no policy. Give an SB3 model or anything else with its `predict`, a torch "
        "module, a function of an observation, or the path of an ONNX file or of a run."
    )
