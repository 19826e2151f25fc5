"""The start of a training from the user's controller: find a harmless exploration noise, and clone the controller.

The noise is doubled until it does harm. Those episodes are the first demonstrations. Then the clone acts, and the
controller labels the states that it reaches (DAgger), until the two agree.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces

from saferl_dual.envs.action_limits import half_ranges, may_be_unlimited
from saferl_dual.envs.engine import Engine
from saferl_dual.envs.seeds import Purpose, first_seed
from saferl_dual.envs.step_count import StepCount, add_steps, counting_steps
from saferl_dual.evaluation.demonstration import Demonstrator, Trial
from saferl_dual.evaluation.episodes import EvaluationSettings
from saferl_dual.evaluation.groups import with_groups_for
from saferl_dual.evaluation.policies import HasMemory, Policy
from saferl_dual.evaluation.prospects import TrainingValues
from saferl_dual.rl.demonstrations import Demonstration
from saferl_dual.rl.learner import Learner
from saferl_dual.rl.requirement_sets import rarest
from saferl_dual.runs.config import Config

_TRIAL_EPISODES = 16
_FEWEST_TRIAL_EPISODES = 4
_USUAL_TRIALS = 9
# The noise is between these shares of half an action's range. For discrete actions they are chances.
_LEAST_NOISE = 1 / 512
_MOST_NOISE = 1 / 2
# Less noise than this would seldom change an integer action.
_LEAST_INTEGER_NOISE = 0.5
# Where the limits stand for "none", the range of use is this many times the controller's largest action.
_UNLIMITED_SPAN = 3.0
# Noise may cost this share of the return's standard deviation or, if that is more, this share of its mean.
_LOSS_OF_DEVIATION = 0.25
_LOSS_OF_MEAN = 0.02
# It may cost this many times as much if the controller breaks a requirement, and so may have far to go.
_REPAIR_LOSS_FACTOR = 4
# After a trial that lost less than this share of what is allowed, the noise is doubled twice.
_SLIGHT_LOSS = 0.1
# The failures allowed with noise: this factor times those with no noise, plus this share of the episodes. At most half
# of the episodes that passed may come to fail. Some failures help, since they show which way is safe.
_FAILURE_FACTOR = 3
_MORE_FAILURES = 1 / 16
# Noise makes the policy keep a margin from the limits. A controller that fails needs one, and from any other the noise
# falls to this share.
_FINAL_NOISE_SHARE = 0.25

# The controller's risk is measured on episodes enough for this many failures at δ, or in this share of the steps.
_FAILURES_AT_BOUND = 5
_QUIET_SHARE = 0.06

_MOST_ROUNDS = 4
# Shares of the run's steps: for one round of DAgger, and the total after which no more trials begin.
_ROUND_SHARE = 0.02
_CLONING_SHARE = 0.25
# On a fast simulator, that share of the steps would be far more than cloning can use.
_MOST_ROUND_STEPS = 30_000
# The clone agrees with the controller if its error is this share of the noise.
_AGREEMENT = 0.25
# The user is told if a clone chooses another discrete action in more than this share of the steps.
_POOR_DISAGREEMENT = 0.1


class Cloned(NamedTuple):
    note: str  # what was done, in words
    controller_values: TrainingValues  # what the controller's episodes with no noise measured


def start_from(controller: Policy, model: Learner, config: Config, engine: Engine) -> Cloned:
    """Makes the untrained model act as the controller does.

    Its steps are part of the run's `steps`, up to half of them, and its failures count as training's.
    """
    with counting_steps(is_separate=True) as count:
        try:
            cloned = _clone(controller, model, config, engine, count)
        except HasMemory:
            # The controller now asks for a single environment.
            cloned = _clone(controller, model, config, engine, count)
    model.num_timesteps = min(count.steps, config.steps // 2) // model.action_repeat
    add_steps(count.steps - model.num_timesteps * model.action_repeat)
    model.controller.end_warm_up()
    return cloned


def _clone(controller: Policy, model: Learner, config: Config, engine: Engine, count: StepCount) -> Cloned:
    # Two numbers make an occasion that no resumed training has.
    seed = first_seed(config.seed, Purpose.TRAINING, 0, 0)
    signals = [requirement.cost for requirement in model.requirements.values()]
    episodes = _trial_episodes(config)
    settings = EvaluationSettings(engine, signals, episodes, seed, "mean")
    num_envs = 1 if controller.needs_one_copy else engine.evaluation_envs(episodes, controller.device)
    with engine.open(num_envs, seed, model.action_repeat) as envs:
        demonstrator = Demonstrator(controller, model, with_groups_for(controller, envs), settings, config.view())
        cloning = _Cloning(demonstrator, count, config.steps, episodes)
        noise = cloning.find_noise()
        error = cloning.fit(noise)
    model.remember(cloning.demonstrations)
    model.controller.add_failures(demonstrator.failures)
    sentences = [_describe(model.action_space, noise, error, count.steps)]
    if cloning.is_search_cut_short:
        sentences.append("The steps were too few to try more noise, so training may gain little. Give more --steps.")
    if model.action_repeat != (controller.action_repeat or 1):
        sentences.append(
            f"The clone holds each action for {model.action_repeat} steps, and your controller does not. If it needs "
            f"to act more often, set policy.action_repeat={controller.action_repeat or 1}."
        )
    return Cloned(" ".join(sentences), cloning.controller_values)


def _trial_episodes(config: Config) -> int:
    """Under a small budget, trials are short enough for the search to reach its end."""
    if not config.episode_length:
        return _TRIAL_EPISODES
    affordable = int(_CLONING_SHARE * config.steps / (_USUAL_TRIALS * config.episode_length))
    return min(max(affordable, _FEWEST_TRIAL_EPISODES), _TRIAL_EPISODES)


@dataclass
class _Cloning:
    demonstrator: Demonstrator
    count: StepCount
    run_steps: int
    trial_episodes: int

    def __post_init__(self) -> None:
        self.model = self.demonstrator.model
        self.demonstrations: list[Demonstration] = []
        self.is_search_cut_short = False
        self.has_controller_failed = False

    @property
    def has_steps_left(self) -> bool:
        return self.count.steps < _CLONING_SHARE * self.run_steps

    @property
    def _episode_steps(self) -> float:
        return float(np.mean([len(each.actions) for each in self.demonstrations])) * self.model.action_repeat

    def find_noise(self) -> np.ndarray:
        """Returns the most noise that does no harm. The trials have the same seeds, so that few episodes tell."""
        space = self.model.action_space
        quiet = self._trial(0, self.trial_episodes, _no_noise(space))
        allowed_loss = max(_LOSS_OF_DEVIATION * quiet.returns.std(), _LOSS_OF_MEAN * abs(quiet.returns.mean()))
        quiet_trials = [quiet, *self._more_quiet_trials()]
        self.controller_values = self._measured(quiet_trials)
        pairs = zip(self.model.requirements.values(), self.controller_values.values, strict=True)
        if any(value > requirement.bound for requirement, value in pairs):
            allowed_loss *= _REPAIR_LOSS_FACTOR
        failures = quiet.has_failed.sum()
        self.has_controller_failed = any(trial.has_failed.any() for trial in quiet_trials)
        allowed_failures = _FAILURE_FACTOR * failures + _MORE_FAILURES * self.trial_episodes
        allowed_failures = min(allowed_failures, (failures + self.trial_episodes) / 2)
        units = _noise_units(space, quiet)
        least = 0.0
        if isinstance(space, spaces.Box) and space.dtype.kind != "f":
            least = _LEAST_INTEGER_NOISE

        share = max(_LEAST_NOISE, least / units.max())
        while share <= _MOST_NOISE:
            if not self.has_steps_left:
                self.is_search_cut_short = True
                break
            noisy = self._trial(0, self.trial_episodes, np.maximum(share * units, least))
            loss = quiet.returns.mean() - noisy.returns.mean()
            if loss > allowed_loss or noisy.has_failed.sum() > allowed_failures:
                break
            is_slight = loss <= _SLIGHT_LOSS * allowed_loss and 4 * share <= _MOST_NOISE
            share *= 4 if is_slight else 2
        return np.maximum(share / 2 * units, least)

    def fit(self, noise: np.ndarray) -> float:
        """Clones the controller. Returns the clone's last error on states of its own, as a share of the noise."""
        final_share = 1.0 if self.has_controller_failed else _FINAL_NOISE_SHARE
        self.model.prepare_to_imitate(self.demonstrations, noise, final_share)
        self.model.imitate(self.demonstrations, noise)
        for _ in range(_MOST_ROUNDS):
            trial = self._fresh_trial(noise, model_acts=True)
            error = _error(self.model.action_space, trial, noise)
            self.model.imitate(self.demonstrations, noise)
            if error <= _AGREEMENT or not self.has_steps_left:
                break
        return error

    def _more_quiet_trials(self) -> list[Trial]:
        """Runs more episodes with no noise if it can, since the first few often miss a risk of twice δ."""
        wanted = _FAILURES_AT_BOUND / rarest(self.model.requirements)
        affordable = min(_QUIET_SHARE * self.run_steps, _MOST_ROUND_STEPS) / self._episode_steps
        episodes = self.trial_episodes * math.floor(min(wanted, affordable) / self.trial_episodes)
        if not episodes:
            return []
        return [self._trial(len(self.demonstrations), episodes, _no_noise(self.model.action_space))]

    def _measured(self, trials: list[Trial]) -> TrainingValues:
        all_costs = torch.cat([trial.costs for trial in trials])
        pairs = zip(self.model.requirements.values(), all_costs.T, strict=True)
        values = tuple(float(each.measure(costs, each.threshold(costs))) for each, costs in pairs)
        return TrainingValues(values, len(all_costs))

    def _fresh_trial(self, noise: np.ndarray, model_acts: bool = False) -> Trial:
        """A trial on seeds that no other has had."""
        steps = min(_ROUND_SHARE * self.run_steps, _MOST_ROUND_STEPS)
        episodes = self.trial_episodes * math.ceil(steps / self._episode_steps / self.trial_episodes)
        return self._trial(len(self.demonstrations), episodes, noise, model_acts)

    def _trial(self, first_episode: int, episodes: int, noise: np.ndarray, model_acts: bool = False) -> Trial:
        trial = self.demonstrator.trial(first_episode, episodes, noise, model_acts)
        self.demonstrations += trial.demonstrations
        return trial


def _no_noise(space: spaces.Space) -> np.ndarray:
    if isinstance(space, spaces.Box):
        return np.zeros(spaces.flatdim(space))
    return np.zeros(1)


def _noise_units(space: spaces.Space, quiet: Trial) -> np.ndarray:
    """Returns half of each action's range of use, which the controller's `quiet` trial shows if the limits do not."""
    if not isinstance(space, spaces.Box):
        return np.ones(1)
    units = np.maximum(half_ranges(space), 1e-8)
    actions = torch.cat([each.actions for each in quiet.demonstrations]).reshape(-1, len(units))
    largest = actions.abs().amax(0).cpu().numpy()
    spans = np.where(largest > 0, _UNLIMITED_SPAN * largest, 1.0)
    return np.where(may_be_unlimited(space), np.minimum(spans, units), units)


def _error(space: spaces.Space, trial: Trial, noise: np.ndarray) -> float:
    """The mean distance between the clone's actions and the controller's, or how often they differ, over the noise."""
    labels = torch.cat([each.actions for each in trial.demonstrations]).cpu().numpy()
    intended = torch.cat(trial.intended).cpu().numpy()
    if not isinstance(space, spaces.Box):
        return float(np.mean(labels != intended) / noise[0])
    distances = np.abs(labels - intended).reshape(-1, len(noise))
    return float(np.max(distances.mean(0) / noise))


def _describe(space: spaces.Space, noise: np.ndarray, error: float, steps: int) -> str:
    if isinstance(space, spaces.Box):
        deviations = np.array2string(noise, formatter={"all": "{:.2g}".format}, threshold=8, separator=", ")
        exploration = f"a noise of {deviations}"
        is_poor = error > 1
    else:
        exploration = f"a random action in {noise[0]:.1%} of the steps"
        is_poor = error * noise[0] > _POOR_DISAGREEMENT
    note = f"Cloned your controller in {steps:,} steps. Training explores around it with {exploration}."
    if is_poor:
        note += (
            " The clone differs from your controller by more than that, so training may start below it. Give more "
            "--steps, and check that the controller reads only the observation and does not act at random."
        )
    return note
