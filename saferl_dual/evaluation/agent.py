"""A policy that this package has trained, with all that it takes to act."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecNormalize

from saferl_dual.envs.adapters.groups import group_names
from saferl_dual.envs.views import View
from saferl_dual.errors import InputError
from saferl_dual.rl.features import WithMultipliers
from saferl_dual.rl.learner import Learner
from saferl_dual.rl.requirements import Requirement


@dataclass(frozen=True)
class Agent:
    """All that acting takes: a policy, for how many steps it holds an action, and SB3's normaliser if it had one.

    The rest tells of its training: the task's id if it had one, what was required, and what went wrong.
    """

    policy: BasePolicy
    action_repeat: int = 1
    normalizer: VecNormalize | None = None
    task: str | None = None
    requirements: Mapping[str, Requirement] = field(default_factory=dict)
    diagnoses: Mapping[str, str] = field(default_factory=dict)
    observation_space: Space | None = None  # the environment's, where an image may have its channels last
    view: View | None = None  # the part of the observation that it reads, if not all
    _config: Any = field(default=None, repr=False, compare=False)  # its run's, which has its specification
    conditions: Mapping[str, Any] = field(default_factory=dict)  # of its task, if it has no run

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
    def conditioning(self) -> WithMultipliers | None:
        """Where an augmented policy takes in λ."""
        extractor = getattr(self.policy, "features_extractor", None)
        return extractor if isinstance(extractor, WithMultipliers) else None

    @property
    def multipliers(self) -> dict[str, float] | None:
        """The λ at which an augmented policy acts, by requirement."""
        given = self.conditioning
        return dict(zip(self.requirements, given.multipliers.tolist(), strict=True)) if given else None

    def at(self, *multipliers: float) -> "Agent":
        """A copy of an augmented policy that acts at these λ, one for each requirement."""
        span_of(self)
        if len(multipliers) != len(self.requirements) or not all(each >= 0 for each in multipliers):
            raise InputError(f"Give one λ, 0 or more, for each of {', '.join(self.requirements)}, not {multipliers}.")
        # These two hold the graph of the last update, which cannot be copied.
        shared = {id(part): part for part in (self.policy.action_dist, self.policy.optimizer)}
        policy = deepcopy(self.policy, shared)
        policy.get_buffer("features_extractor.multipliers").copy_(torch.tensor(multipliers))
        return replace(self, policy=policy)


def span_of(agent: Agent) -> tuple[float, float]:
    """The least and the greatest λ of its training. It refuses a policy that is not augmented."""
    if not agent.conditioning:
        raise InputError("This policy has no λ among its inputs. Train it with --augmented, or with AugmentedPPO.")
    return agent.conditioning.span


def agent_of(model: Any) -> Agent:
    if isinstance(model, Agent):
        return model
    if not isinstance(model, Learner):
        raise InputError(f"This takes a LagrangianPPO, or what `load_policy` returns, not a {type(model).__name__}.")
    normalizer = model.get_vec_normalize_env()
    if model.needs_vec_normalize and normalizer is None:
        raise InputError(
            "This model was trained behind VecNormalize and needs its statistics. Load it with them: "
            "LagrangianPPO.load(path, env=VecNormalize.load(statistics_path, env))."
        )
    training = (model.task, model.requirements, model.diagnostics.current, model.env_observation_space)
    return Agent(model.policy, model.action_repeat, normalizer, *training, conditions=model.conditions)
