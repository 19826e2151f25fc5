"""A policy that this package has trained, with all that it takes to act."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from torch import Tensor

from saferl_dual.envs.action_limits import half_ranges, may_be_unlimited, narrowed
from saferl_dual.envs.adapters.groups import group_names
from saferl_dual.envs.batched import Observation
from saferl_dual.envs.spaces import to_numpy
from saferl_dual.envs.task import OwnRequirement
from saferl_dual.envs.views import View
from saferl_dual.errors import InputError
from saferl_dual.evaluation.exploration import exploration_noises, noise_period
from saferl_dual.evaluation.identity import digest
from saferl_dual.evaluation.policies import Policy, check_same_spaces
from saferl_dual.rl.actor_critic import ActorCritic
from saferl_dual.rl.features import WithMultipliers
from saferl_dual.rl.learner import Learner
from saferl_dual.rl.networks import Network
from saferl_dual.rl.requirements import Requirement
from saferl_dual.rl.scaled_actions import ScaledActions


@dataclass(eq=False)
class TrainedPolicy(Policy):
    """What `load_policy` and `calibrate` return. Users call `predict`; evaluation calls `act`, which acts alike.

    Acting takes the SB3 `policy`, the number of steps for which it holds an action, and any VecNormalize. The other
    fields tell of its training: the task's id if it had one, what was required, and what went wrong.
    """

    policy: BasePolicy
    action_repeat: int = 1
    normalizer: VecNormalize | None = None
    observation_space: Space | None = None  # the environment's, where an image may have its channels last
    view: View | None = None
    sde_sample_freq: int = -1  # with gSDE, the decisions between two draws of the noise
    task: str | None = None
    conditions: Mapping[str, Any] = field(default_factory=dict)  # of its task, if it has no run
    own_requirements: Mapping[str, OwnRequirement] = field(default_factory=dict)  # likewise
    requirements: Mapping[str, Requirement] = field(default_factory=dict)
    diagnoses: Mapping[str, str] = field(default_factory=dict)
    config: Any = field(default=None, repr=False)
    training_failures: dict[str, int] | None = None
    run_specification: str | None = field(default=None, repr=False)

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[np.ndarray, Any]:
        """As in SB3: the action for a raw observation, and the next state. Hold the action for `action_repeat` steps.

        Pass the state back in with the next observation. None, or `episode_start`, begins an episode.
        """
        if isinstance(observation, Mapping):
            # A simulator may give groups that the policy was not shown.
            observation = {name: observation[name] for name in group_names(self.policy.observation_space)}
        if self.view:
            observation = self.view.select({key: np.asarray(part, np.float32) for key, part in observation.items()})
        if self.normalizer:
            observation = self.normalizer.normalize_obs(observation)
        return self.policy.predict(observation, state, episode_start, deterministic)

    @property
    def multipliers(self) -> dict[str, float] | None:  # type: ignore[override]
        """The λ at which an augmented policy acts, by requirement."""
        extractor = getattr(self.policy, "features_extractor", None)
        if not isinstance(extractor, WithMultipliers):
            return None
        return dict(zip(self.requirements, extractor.multipliers.tolist(), strict=True))

    @property
    def useful_actions(self) -> Box | None:
        space = self.policy.action_space
        if not (isinstance(self.policy, ScaledActions) and isinstance(space, Box) and may_be_unlimited(space).any()):
            return None
        units = to_numpy(self.policy.action_unit)
        return narrowed(space, np.where(may_be_unlimited(space), units, half_ranges(space)))

    def at(self, *multipliers: float) -> "TrainedPolicy":
        """Returns a copy of an augmented policy that acts at these λ, one for each requirement."""
        multiplier_inputs(self)
        if len(multipliers) != len(self.requirements) or not all(each >= 0 for each in multipliers):
            raise InputError(f"Give one λ, 0 or more, for each of {', '.join(self.requirements)}, not {multipliers}.")
        # These two are shared, since they may hold an autograd graph, which cannot be copied.
        shared = {id(part): part for part in (self.policy.action_dist, self.policy.optimizer)}
        copy = replace(self, policy=deepcopy(self.policy, shared))
        multiplier_inputs(copy).multipliers.copy_(torch.tensor(multipliers))
        return copy

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return self.policy.device

    @property
    def is_capturable(self) -> bool:  # type: ignore[override]
        if self.normalizer or not isinstance(self.policy, ActorCriticPolicy):
            return False
        return ActorCritic(self.policy).is_capturable

    def start(self, envs: VecEnv, sample: bool) -> Tensor:
        check_same_spaces(self.policy, envs, self.view)
        self.policy.set_training_mode(False)
        self._network = Network(self.policy)
        self._sample = sample
        self._noises = exploration_noises(self)
        return self._network.initial_state(envs.num_envs)

    def act(self, observation: Observation, state: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
        if self._sample:
            for noise in self._noises:
                noise.renew(starts)
        if self.view:
            observation = self.view.select(observation)
        return self._network(observation, state, starts, deterministic=not self._sample)

    def identity(self) -> str:
        return digest(self.policy.state_dict(), self.action_repeat, self._normalizer_statistics())


def multiplier_inputs(trained: TrainedPolicy) -> WithMultipliers:
    """Returns the features extractor through which an augmented policy takes in λ. Any other policy is refused."""
    extractor = getattr(trained.policy, "features_extractor", None)
    if not isinstance(extractor, WithMultipliers):
        raise InputError("This policy has no λ among its inputs. Train it with --augmented, or with AugmentedPPO.")
    return extractor


def trained_policy_of(model: Any) -> TrainedPolicy:
    """Returns a learner's present policy, which shares its weights. A `TrainedPolicy` is returned as it is."""
    if isinstance(model, TrainedPolicy):
        return model
    kind = type(model).__name__
    if not isinstance(model, Learner):
        raise InputError(f"This takes a learner such as LagrangianPPO, or what `load_policy` returns, not a {kind}.")
    normalizer = model.get_vec_normalize_env()
    if model.needs_vec_normalize and normalizer is None:
        raise InputError(
            "This model was trained behind VecNormalize and needs its statistics. Load it with them: "
            f"{kind}.load(path, env=VecNormalize.load(statistics_path, env))."
        )
    return TrainedPolicy(
        model.policy,
        action_repeat=model.action_repeat,
        normalizer=normalizer,
        observation_space=model.env_observation_space,
        sde_sample_freq=noise_period(model),
        task=model.task,
        conditions=model.conditions,
        own_requirements={name: OwnRequirement(*each) for name, each in model.own_requirements.items()},
        requirements=model.requirements,
        diagnoses=model.diagnostics.current,
        training_failures=model.controller.failures,
        run_specification=model.run_specification,
    )
