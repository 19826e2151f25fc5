"""A `Policy` for each kind that a user may bring: an object with SB3's `predict`, a torch module, or a function."""

from collections.abc import Callable
from contextlib import suppress
from copy import copy
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize
from torch import Tensor, nn

from saferl_dual.envs.adapters import as_batched
from saferl_dual.envs.batched import Observation
from saferl_dual.envs.factories import parameters_of
from saferl_dual.envs.normalizers import may_normalize_observations, normalizes_observations
from saferl_dual.envs.spaces import map_observation, to_numpy
from saferl_dual.envs.wrappers import snapshot
from saferl_dual.errors import InputError
from saferl_dual.evaluation.exploration import exploration_noises
from saferl_dual.evaluation.identity import digest
from saferl_dual.evaluation.policies import HasMemory, Policy, check_same_spaces
from saferl_dual.evaluation.trained_policy import TrainedPolicy, trained_policy_of
from saferl_dual.rl.learner import Learner
from saferl_dual.rl.scaled_actions import ScaledActions

# A `predict` among these gives what `TrainedPolicy.act` gives.
_KNOWN_PREDICTS = (TrainedPolicy.predict, BaseAlgorithm.predict, ScaledActions.predict, BasePolicy.predict)


def policy_of(model: Any) -> Policy:
    """Returns the `Policy` for any model. What is certified must be what acts, so an overridden `predict` is used."""
    if isinstance(model, TrainedPolicy | Learner):
        if _has_known_predict(model) and _has_known_predict(model.policy):
            # A copy, since `start` sets the action mode of one evaluation.
            return copy(trained_policy_of(model))
        return PredictPolicy(model)
    if isinstance(model, Policy):
        return model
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


def _has_known_predict(owner: Any) -> bool:
    return getattr(owner.predict, "__func__", None) in _KNOWN_PREDICTS


class PredictPolicy(Policy):
    """Anything with SB3's `predict`, which is given those of SB3's and sb3-contrib's arguments that it takes."""

    def __init__(self, model: Any) -> None:
        self.model = self.source = model
        self._noises = exploration_noises(model)
        self._accepted = _predict_arguments(model)
        self._needs_normalizing_wrapper = False
        if isinstance(model, TrainedPolicy | Learner):
            self._take_training_facts(model)
        elif isinstance(model, BaseAlgorithm):
            self._inspect_training_env(model)

    def start(self, envs: VecEnv, sample: bool) -> None:
        if isinstance(self.model, BaseAlgorithm | BasePolicy):
            check_same_spaces(self.model, envs)
        self._check_normalization(envs)
        if "action_masks" in self._accepted and not envs.has_attr("action_masks"):
            raise InputError(
                "This model masks its actions, and the environment has no action_masks(). Wrap it in ActionMasker."
            )
        self._envs = envs
        self._sample = sample

    def act(self, observation: Observation, state: Any, starts: Tensor) -> tuple[Any, Any]:
        if self._sample:
            for noise in self._noises:
                noise.renew(starts)
        rows = to_numpy(observation)
        if self._sample and hasattr(self.model, "exploration_rate"):
            # DQN tosses one coin for a whole batch, which would tie the episodes together.
            return [self.model.predict(_row(rows, i), deterministic=False)[0] for i in range(len(starts))], None
        offered = {"state": state, "episode_start": to_numpy(starts), "deterministic": not self._sample}
        if "action_masks" in self._accepted:
            offered["action_masks"] = self._action_masks(len(starts))
        result = self.model.predict(rows, **{name: value for name, value in offered.items() if name in self._accepted})
        if isinstance(result, tuple):
            return result
        return result, None

    def identity(self) -> str:
        model = self.model
        if not isinstance(model, BaseAlgorithm | TrainedPolicy):
            return digest(model)
        # An overridden `predict` may read settings of its own from the model, among much that changes no action.
        predict = getattr(model.predict, "__func__", model.predict)
        names = getattr(getattr(predict, "__code__", None), "co_names", ())
        attributes = [vars(model).get(name) for name in names]
        settings = [value for value in attributes if isinstance(value, float | int | np.ndarray)]
        return digest(model.policy.state_dict(), predict, settings, self.action_repeat, self._normalizer_statistics())

    def _take_training_facts(self, model: TrainedPolicy | Learner) -> None:
        trained = trained_policy_of(model)
        self.action_repeat = trained.action_repeat
        self.task = trained.task
        self.conditions = trained.conditions
        self.own_requirements = trained.own_requirements
        self.requirements = trained.requirements
        self.diagnoses = trained.diagnoses
        self.training_failures = trained.training_failures
        self.useful_actions = trained.useful_actions
        self.multipliers = trained.multipliers
        self.config = trained.config
        self.run_specification = trained.run_specification
        # The `predict` of a TrainedPolicy normalises by itself.
        if isinstance(model, Learner):
            self.normalizer = trained.normalizer

    def _inspect_training_env(self, model: BaseAlgorithm) -> None:
        self.normalizer = model.get_vec_normalize_env()
        # Its environment may be gone, or closed.
        with suppress(AttributeError, TypeError, OSError, EOFError):
            batched = as_batched(model.env)
            if batched.action_repeat > 1:
                self.action_repeat = batched.action_repeat
            self._needs_normalizing_wrapper = normalizes_observations(batched)

    def _check_normalization(self, envs: VecEnv) -> None:
        """Refuses a model that was trained on normalised observations, if it would now get raw ones."""
        # `Engine.open` has switched off a VecNormalize that has no statistics.
        if self.normalizer or getattr(unwrap_vec_normalize(envs), "norm_obs", False):
            return
        seen = getattr(self.model, "_last_obs", None)
        raw = getattr(self.model, "_last_original_obs", None)
        if seen is not None and raw is not None and digest(seen) != digest(raw):
            raise InputError(
                "This model was trained behind VecNormalize and needs its statistics. Load it with them, as in "
                "PPO.load(path, env=VecNormalize.load(statistics_path, env))."
            )
        if self._needs_normalizing_wrapper and not may_normalize_observations(as_batched(envs)):
            raise InputError(
                "This model was trained behind NormalizeObservation and needs its statistics. Wrap this environment "
                "in one too, and set its obs_rms to training's and its update_running_mean to False."
            )

    def _action_masks(self, count: int) -> np.ndarray:
        masks = np.array(self._envs.env_method("action_masks"))
        if masks.ndim == 3 and masks.shape[1] == count:
            # A batched environment answers for all of its environments at once.
            return masks[0]
        return masks


def _predict_arguments(model: Any) -> set[str]:
    """Returns the names of the arguments that the model's `predict` accepts."""
    parameters = parameters_of(model.predict)
    names = set(parameters)
    if any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
        # A `predict` with **kwargs hands them on to the one that it overrides.
        names |= {"state", "episode_start", "deterministic"}
        for base in type(model).__mro__:
            inherited = vars(base).get("predict")
            if callable(inherited):
                names |= set(parameters_of(inherited))
    return names


def _row(rows: Any, index: int) -> Any:
    return map_observation(lambda part: part[index], rows)


class ModulePolicy(Policy):
    """A torch module, which takes a batch of observations and gives their actions."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        first_parameter = next(module.parameters(), torch.zeros(()))
        self.device = first_parameter.device
        self._dtype = first_parameter.dtype

    def act(self, observation: Observation, state: Any, starts: Tensor) -> tuple[Tensor, None]:
        modes = {submodule: submodule.training for submodule in self.module.modules()}
        self.module.eval()
        try:
            return self.module(map_observation(self._copy_in_own_dtype, observation)), None
        finally:
            for submodule, training in modes.items():
                submodule.training = training

    def identity(self) -> str:
        return digest(self.module)

    def _copy_in_own_dtype(self, rows: Tensor) -> Tensor:
        if rows.is_floating_point():
            return rows.to(self._dtype, copy=True)
        return rows.clone()


class FunctionPolicy(Policy):
    """A function of one observation. If it has a memory, it gets one environment, and any `reset()` for an episode."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = self.source = function
        owner = getattr(function, "__self__", function)
        self._reset = getattr(owner, "reset", None)

    def start(self, envs: VecEnv, sample: bool) -> None:
        self._calls = 0
        self._digest_at_start = digest(self.function)

    def act(self, observation: Observation, state: Any, starts: Tensor) -> tuple[list[Any], None]:
        count = len(starts)
        rows = to_numpy(observation)
        if self._reset and starts.all() and (count == 1 or self._calls == 0):
            self._reset()
        actions = [self._call(_row(rows, i)) for i in range(count)]
        self._calls += 1
        if self._calls == 1:
            # A fresh copy, since the function may have changed its argument.
            self._first_observation = _row(to_numpy(observation), 0)
            self._first_action = actions[0]
        # The check is costly, so it comes ever more rarely: on calls 1 to 6, 8, 9, 10, 12, 16 and so on.
        is_check_due = self._calls.bit_count() <= 2
        if count > 1 and is_check_due and self._remembers():
            self.needs_one_copy = True
            raise HasMemory(
                "The function remembers earlier calls, so it cannot serve several environments in turn. Give a single "
                "environment, or an object with SB3's `predict`, which keeps a state for each."
            )
        return actions, None

    def identity(self) -> str:
        return digest(self.function)

    def forget(self) -> None:
        if self._reset:
            self._reset()

    def _remembers(self) -> bool:
        """It has a memory if what it holds has changed, and it has a `reset` or now answers its first call otherwise.

        Neither sign is enough alone: another answer may be chance, and a change in what it holds may be a mere count.
        """
        if digest(self.function) == self._digest_at_start:
            return False
        if self._reset:
            return True
        return not np.array_equal(self._call(snapshot(self._first_observation)), self._first_action)

    def _call(self, observation: Any) -> np.ndarray:
        return to_numpy(self.function(observation))
