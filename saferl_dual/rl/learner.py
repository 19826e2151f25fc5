"""The `Learner` interface: an SB3 algorithm that trains under requirements.

Storage, selection, export and the workflows know a learner only through this class.
"""

import time
import warnings
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import configure_logger
from stable_baselines3.common.vec_env import VecEnv, VecTransposeImage
from torch import nn
from torch.optim import Optimizer

from saferl_dual.dual import Dual, Fixed, Paced, Rule
from saferl_dual.envs.adapters import as_batched, hidden_groups, showing_groups
from saferl_dual.envs.adapters.groups import group_names
from saferl_dual.envs.own_environment import wrapped_task_in
from saferl_dual.envs.registry import EnvSource, folder_of, resolve
from saferl_dual.envs.seeds import Purpose, first_seed
from saferl_dual.errors import InputError, RangeWarning, TrainingWarning
from saferl_dual.hardware import choose_device, torch_threads
from saferl_dual.migrations import upgrade_model_attributes
from saferl_dual.rl.action_probe import useful_spans
from saferl_dual.rl.controller import LagrangeController, Steps, SurrogateCosts, constraint_for
from saferl_dual.rl.costs import CostShaping
from saferl_dual.rl.demonstrations import Demonstration
from saferl_dual.rl.diagnosis import Diagnostics, Window
from saferl_dual.rl.foreign_weights import START_FROM_IT
from saferl_dual.rl.networks import Network
from saferl_dual.rl.pacing import paced_rule
from saferl_dual.rl.requirement_sets import collision_bound, gathered
from saferl_dual.rl.requirements import Requirement
from saferl_dual.rl.training_env import TrainingEnv, WithFiniteLimits, has_infinite_limits, open_for_training


class Learner(BaseAlgorithm):
    """It comes before the SB3 algorithm among a learner's bases, as in `class LagrangianPPO(Learner, PPO)`.

    Others use `learn`, `policy`, `state_dict` and `load_state_dict`; `networks` for the weights; and `controller` for
    the requirements and λ. A subclass writes `dual_interval`, `optimizers` and the collecting: it steps
    `training_env`, hands the steps to `_update_multipliers`, and learns from reward − Σ λ·surrogate cost.

    :param algorithm: the name of the learner's folder. `LagrangianPPO` describes the other arguments.
    """

    # The number of torch's threads while it learns. None leaves that as it is.
    threads: int | None = None
    # λ needs enough episodes to have this many failures at the bound. Diagnoses average over as many.
    failures_to_learn = 20
    # If `train` has built it, the run's specification as JSON. It is saved with the model.
    run_specification: str | None = None
    controller: LagrangeController
    policy_network: Network
    _training_env: TrainingEnv | None

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: EnvSource | None,
        *,
        algorithm: str,
        delta: float | None = None,
        target: float | None = None,
        requirements: Mapping[str, Requirement] | None = None,
        dual_rule: Rule | None = None,
        initial_multiplier: float | None = None,
        max_multiplier: float | None = None,
        cost_shaping: CostShaping | None = CostShaping(),  # noqa: B008 (it is frozen)
        reward_scale: float | None = None,
        device: torch.device | str = "auto",
        **sb3_arguments: Any,
    ) -> None:
        self.algorithm = algorithm
        self.requirements = gathered(delta, target, requirements)
        self.delta = None
        self.target = None
        if "collision" in self.requirements:
            self.delta = self.requirements["collision"].bound
            self.target = self.requirements["collision"].target
        if reward_scale is not None and not reward_scale > 0:
            raise InputError(f"reward_scale must be above 0, not {reward_scale!r}.")
        self.dual_rule = dual_rule
        self.initial_multiplier = initial_multiplier
        self.max_multiplier = max_multiplier
        self.cost_shaping = cost_shaping
        self.reward_scale = reward_scale
        self.diagnostics = Diagnostics()
        self._saved_controller: dict[str, Any] = {}

        envs: Any = None
        if env is None:
            # All that it can do is `predict`, which is quicker on a CPU.
            device = choose_device("cpu" if device == "auto" else device)
        else:
            envs = open_for_training(env, sb3_arguments.get("seed"))
            device = resolve(envs).choose_device(device)
            if policy == "MlpPolicy" and isinstance(envs.observation_space, spaces.Dict):
                policy = "MultiInputPolicy"
        # The subclass calls `_setup_model` at the end of its own constructor.
        sb3_arguments = self._with_defaults(sb3_arguments, envs) | {"_init_setup_model": False}
        if envs is not None and has_infinite_limits(envs.action_space):
            vec_env = self._wrap_env(envs)
            super().__init__(policy, WithFiniteLimits(vec_env), device=device, **sb3_arguments)
            self.env = vec_env
            self.action_space = vec_env.action_space
        else:
            super().__init__(policy, envs, device=device, **sb3_arguments)
        self._note_environment(env, envs)

    # What a subclass writes.

    @property
    @abstractmethod
    def dual_interval(self) -> int:
        """The number of decisions that each environment makes between two updates of λ."""

    @property
    @abstractmethod
    def optimizers(self) -> list[Optimizer]:
        """All of them, always in the same order."""

    @property
    def critics(self) -> dict[str, nn.Module]:
        """The networks that are not part of the policy, by name."""
        return {}

    def _with_defaults(self, sb3_arguments: dict[str, Any], envs: Any) -> dict[str, Any]:
        """Fills in the defaults that depend on the environment. `envs` is None in a `load` without one."""
        return sb3_arguments

    def _build_policy_network(self) -> Network:
        return Network(self.policy)

    def _set_default_dual_rule(self) -> None:
        """Called when `learn` begins, unless a `dual_rule` was given."""
        dual_updates = self.planned_timesteps / (self.dual_interval * self.n_envs)
        for _, constraint in self.dual.items():
            constraint.rule = paced_rule(dual_updates)

    def _on_episodes_replaced(self) -> None:
        """Called after `training_env` has been reset or restored."""

    # What others use.

    @property
    def diagnoses(self) -> tuple[str, ...]:
        return tuple(self.diagnostics.current.values())

    @property
    def dual(self) -> Dual:
        return self.controller.dual

    @property
    def networks(self) -> nn.ModuleDict:
        """The weights that a run stores, and that checkpoint selection keeps."""
        return nn.ModuleDict({"policy": self.policy, **self.critics, "dual": self.dual})

    @property
    def planned_timesteps(self) -> int:
        """The `num_timesteps` at which `learn` ends. A callback may bring it forward, and the schedules follow."""
        return self._total_timesteps

    @planned_timesteps.setter
    def planned_timesteps(self, timesteps: int) -> None:
        self._total_timesteps = timesteps

    @property
    def training_env(self) -> TrainingEnv:
        """It exists from the start of the first `learn`."""
        assert self._training_env
        return self._training_env

    def learn(self, *args: Any, **kwargs: Any) -> Self:
        with torch_threads(self.threads):
            return super().learn(*args, **kwargs)  # type: ignore[safe-super]

    def restart_episodes(self) -> None:
        """Resets the environments, after something else has stepped them. The broken-off episodes do not count."""
        self.controller.statistics.restart(self.training_env.reset())
        self._on_episodes_replaced()

    def warm_start(self, reward_scale: float | None, longest_episode: float, multipliers: Mapping[str, float]) -> None:
        """Prepares to go on from trained weights, with no warm-up. A λ that is not in `multipliers` starts anew."""
        self.reward_scale = reward_scale
        self.controller.longest_episode = longest_episode
        self.controller.dual = self._build_dual(multipliers)
        self.controller.end_warm_up()

    def prepare_to_imitate(self, episodes: Sequence[Demonstration], noise: np.ndarray, final_share: float) -> None:
        """Sets the untrained policy's scales from a controller's first episodes, and its exploration.

        :param noise: a standard deviation for each continuous action, or the one chance of a random discrete action.
        :param final_share: the share of a standard deviation that may be left at the end of training.
        """
        raise InputError(f"{type(self).__name__} cannot start from a controller. Leave the controller out.")

    def imitate(self, episodes: Sequence[Demonstration], noise: np.ndarray) -> None:
        """Fits the policy to the controller's actions. It follows `prepare_to_imitate`, and may be repeated."""
        raise NotImplementedError

    def remember(self, episodes: Sequence[Demonstration]) -> None:
        """Called after the last `imitate`. An off-policy learner adds these episodes to its replay buffer."""

    def state_dict(self) -> dict[str, Any]:
        """Returns all the state of a training between two rollouts, as tensors, arrays and what JSON can hold."""
        episodes = self.training_env.state_dict()
        return {
            "num_timesteps": self.num_timesteps,
            "planned_timesteps": self.planned_timesteps,
            "updates": self._n_updates,
            "reward_scale": self.reward_scale,
            "networks": self.networks.state_dict(),
            "optimizers": [optimizer.state_dict()["state"] for optimizer in self.optimizers],
            "controller": self.controller.state_dict(with_episodes=episodes is not None),
            "diagnostics": asdict(self.diagnostics),
            "episodes": episodes,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes back to a `state_dict`. Call it once `learn` has begun, from a callback's `_on_training_start`."""
        self.num_timesteps = state["num_timesteps"]
        self.planned_timesteps = state["planned_timesteps"]
        self._n_updates = state["updates"]
        self.reward_scale = state["reward_scale"]
        self.networks.load_state_dict(state["networks"])
        for optimizer, moments in zip(self.optimizers, state["optimizers"], strict=True):
            # JSON turns the parameters' indices into text.
            by_index = {int(index): entry for index, entry in moments.items()}
            optimizer.load_state_dict(optimizer.state_dict() | {"state": by_index})
        self.controller.load_state_dict(state["controller"])
        self.diagnostics = _rebuilt_diagnostics(state["diagnostics"])
        if state["episodes"] is not None:
            self.training_env.load_state_dict(state["episodes"])
            self._on_episodes_replaced()

    # What a subclass calls.

    def _update_multipliers(self, steps: Steps, acting_share: Callable[[], float]) -> SurrogateCosts:
        """Moves λ on the latest `dual_interval` steps, logs, and warns of any new diagnosis.

        :param acting_share: returns the share of recent mean actions that are not about 0.
        """
        progress = self.num_timesteps / self.planned_timesteps
        surrogates = self.controller.update(steps, self.reward_scale or 1.0, progress)
        self.controller.log(self.logger)
        counts_goals = self.controller.counts_goals
        messages = self.diagnostics.check(self.controller, progress, counts_goals, acting_share, self.failures_to_learn)
        for message in messages:
            warnings.warn(message, TrainingWarning, stacklevel=1)
        return surrogates

    def _measure_action_spans(self) -> np.ndarray | None:
        """Returns half the width of each action's range of use, before a first training on a user's environment."""
        is_built_in = self.task and folder_of(self.task)
        if is_built_in or self.num_timesteps:
            return None
        seed = first_seed(self.seed or 0, Purpose.TRAINING)
        spans, failures = useful_spans(self._vec_env, list(self.requirements.values()), self.device, seed)
        self.controller.add_failures(failures)
        return spans

    def _warn_of_missing_ranges(self) -> None:
        if self.task and folder_of(self.task):
            return
        for name, requirement in self.requirements.items():
            if requirement.needs_range:
                message = (
                    f"{name} will train, but `certify` can call it met only if it knows the most that an episode can "
                    "cost. Give cost_range=(0, most): if a step costs at most 1, that is an episode's greatest length."
                )
                warnings.warn(message, RangeWarning, stacklevel=3)

    @property
    def _vec_env(self) -> VecEnv:
        """The environments without the wrapper that SB3 puts around images: the network lays them out by itself."""
        if self.env is None:
            raise InputError(f"This model has no environment. Pass one: {type(self).__name__}.load(path, env=env).")
        if isinstance(self.env, VecTransposeImage):
            return self.env.venv
        return self.env

    # SB3's methods and hooks.

    @classmethod
    def load(cls, path: Any, env: Any = None, *args: Any, **kwargs: Any) -> Self:
        """A new model does not see a simulator's privileged observation groups, but a stored one may need them."""
        if env is not None:
            env = cls._wrap_env(env)
            if hidden_groups(env):
                stored = load_from_zip_file(path, device="cpu")[0] or {}
                env = showing_groups(env, group_names(stored.get("observation_space")))
        return super().load(path, env, *args, **kwargs)

    def set_parameters(self, load_path_or_dict: Any, exact_match: bool = True, device: Any = "auto") -> None:
        """`load` calls this too."""
        parameters = load_path_or_dict
        if not isinstance(parameters, dict):
            parameters = load_from_zip_file(load_path_or_dict, device=device, load_data=False)[1]
        if exact_match and "dual" not in parameters:
            raise InputError(f"These are not a {type(self).__name__}'s parameters: they have no λ. {START_FROM_IT}")
        super().set_parameters(parameters, exact_match, device)

    def save(self, path: Any, exclude: Any = None, include: Any = None) -> None:
        # SB3 saves the attributes of the model, and λ among the networks.
        self._saved_controller = self.controller.state_dict(with_episodes=False)
        del self._saved_controller["dual"]
        super().save(path, exclude, include)

    def set_env(self, env: Any, force_reset: bool = True) -> None:
        envs = showing_groups(self._wrap_env(env, self.verbose), group_names(self.observation_space))
        super().set_env(envs, force_reset)
        if force_reset or (self._training_env and self._training_env.vec_env is not self._vec_env):
            self._training_env = None

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        if seed is not None and self.env:
            self.env.seed(first_seed(seed, Purpose.TRAINING))

    @staticmethod
    def _wrap_env(env: Any, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        return BaseAlgorithm._wrap_env(open_for_training(env), verbose, monitor_wrapper)

    def _setup_model(self) -> None:
        """`load` calls this too, after it has set the stored attributes."""
        upgrade_model_attributes(vars(self))
        super()._setup_model()  # type: ignore[safe-super]
        self.policy_network = self._build_policy_network()
        warm_up = self.initial_multiplier is None and not isinstance(self.dual_rule, Fixed)
        dual = self._build_dual({})
        self.controller = LagrangeController(self.requirements, dual, self.cost_shaping, warm_up, self.device)
        if self._saved_controller:
            self.controller.load_state_dict(self.controller.state_dict(with_episodes=False) | self._saved_controller)
        # Episodes are not saved with the model, so a loaded one starts new ones.
        self._training_env = None

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        """Takes the place of SB3's, which would reset the environments behind the back of `training_env`."""
        if self.policy is not self.policy_network.policy:
            raise InputError(f"The model's policy was replaced, and training would not use it. {START_FROM_IT}")
        if reset_num_timesteps or self._training_env is None or self._training_env.next_input is None:
            self._start_episodes()
        if reset_num_timesteps:
            self.num_timesteps = 0
            self._episode_num = 0
            self.diagnostics = Diagnostics()
        self.planned_timesteps = self.num_timesteps + total_timesteps
        if self.dual_rule is None:
            self._set_default_dual_rule()

        self.start_time = time.time_ns()
        self._num_timesteps_at_start = self.num_timesteps
        if reset_num_timesteps or self.ep_info_buffer is None:
            self.ep_info_buffer = deque(maxlen=self._stats_window_size)
            self.ep_success_buffer = deque(maxlen=self._stats_window_size)
        if not self._custom_logger:
            self._logger = configure_logger(self.verbose, self.tensorboard_log, tb_log_name, reset_num_timesteps)
        return self.planned_timesteps, self._init_callback(callback, progress_bar)

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        self._current_progress_remaining = max(0.0, 1 - num_timesteps / self.planned_timesteps)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "controller", "policy_network", "_training_env"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        state_dicts, variables = super()._get_torch_save_params()
        return [*state_dicts, *self.critics, "dual"], variables

    # Its own helpers.

    def _note_environment(self, source: EnvSource | None, envs: Any) -> None:
        """Records what evaluation and export need to know of the training environment. It is saved with the model."""
        self.needs_vec_normalize = bool(self._vec_normalize_env and self._vec_normalize_env.norm_obs)
        self.task: str | None = None
        self.conditions: dict[str, Any] = {}
        self.own_requirements: Mapping[str, tuple[float, str]] = {}
        self.action_repeat = 1
        self.env_observation_space: spaces.Space | None = None
        if self.env is None:
            return
        batched = as_batched(self._vec_env)
        self.action_repeat = batched.action_repeat
        self.env_observation_space = batched.observation_space
        wrapped = wrapped_task_in(self.env)
        if wrapped:
            self.task = wrapped.task.name
            self.conditions = wrapped.task.conditions()
            self.own_requirements = wrapped.task.own_requirements(collision_bound(self.requirements))
        elif isinstance(source, str):
            self.task = source
        elif isinstance(envs, VecEnv):
            self.task = getattr(envs.unwrapped, "task", None)

    def _build_dual(self, multipliers: Mapping[str, float]) -> Dual:
        """Returns a dual that starts at these λ, by name. The rest start at `initial_multiplier`."""
        rule = self.dual_rule or Paced()
        default = 1.0 if self.initial_multiplier is None else self.initial_multiplier
        constraints = {
            name: constraint_for(requirement, rule, multipliers.get(name, default), self.max_multiplier)
            for name, requirement in self.requirements.items()
        }
        return Dual(**constraints)

    @property
    def _measured_envs(self) -> slice:
        """The environments whose episodes move λ."""
        return slice(None)

    def _start_episodes(self) -> None:
        signals = [requirement.cost for requirement in self.requirements.values()]
        self._training_env = TrainingEnv(self._vec_env, signals, self.policy_network)
        repeat = self._training_env.checked.env.action_repeat
        if repeat != self.action_repeat:
            raise InputError(
                f"The policy holds each action for {self.action_repeat} steps, this environment for {repeat}."
            )
        self.controller.start(self._training_env.reset(), self.dual_interval, self._measured_envs)
        self._on_episodes_replaced()


def _rebuilt_diagnostics(stored: Mapping[str, Any]) -> Diagnostics:
    windows = {name: Window(**window) for name, window in stored["windows"].items()}
    return Diagnostics(**{**stored, "windows": windows, "losses": Window(**stored["losses"])})
