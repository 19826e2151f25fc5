"""How a run's `budget` of simulator steps is divided between checks, training, selection and the certificate."""

import math
from bisect import bisect_right
from dataclasses import dataclass, replace

from saferl_dual.envs.engine import Engine, envs_under_budget
from saferl_dual.envs.registry import same_task_on
from saferl_dual.errors import InputError
from saferl_dual.evaluation.decidability import PROBE_EPISODES, cannot_be_met
from saferl_dual.evaluation.sizes import Sizes
from saferl_dual.evaluation.usefulness import FEWEST_UNDER_BUDGET
from saferl_dual.hardware import CPU
from saferl_dual.runs.config import Config
from saferl_dual.runs.models import rollout_decisions
from saferl_dual.runs.specification import specification_of_config
from saferl_dual.stats.verdicts import each_confidence

# Shares of the budget. The certificate takes the first, or up to the second if that gives it room for a failure.
_CERTIFICATE_SHARE = 0.25
_MOST_CERTIFICATE_SHARE = 0.38
_SELECTION_SHARE = 0.06
_BASELINE_SHARE = 0.01
# Fewer episodes than these could not tell two checkpoints apart.
_FEWEST_SELECTION_EPISODES = 12
_MOST_BASELINE_EPISODES = 32
# The checks run one episode, and a few steps past its end. A controller adds episodes, and so does a missing range.
_STEPS_PAST_END = 4
_CONTROLLER_CHECK_EPISODES = 3
# Cloning takes at least this many.
_CLONING_EPISODES = 64
# Where episodes differ in length, this many show how long the trained policy's are.
PILOT_EPISODES = 6


@dataclass(frozen=True)
class Division:
    """Simulator steps for each part of a run. `training` includes any cloning and fine-tuning.

    `certificate` pays for `episodes` episodes of the policy, and for as many of a controller.
    """

    checks: int
    training: int
    selection: int
    baselines: int
    certificate: int
    episodes: int


@dataclass(frozen=True)
class EpisodeCosts:
    """The steps that it takes to evaluate a policy.

    :param length: of one episode, in simulator steps.
    :param batch: the number of environments of a batched simulator, which all step however few episodes are wanted.
    """

    length: int
    batch: int | None = None

    def of(self, episodes: int) -> int:
        """With the steps of environments that wait for the last episode."""
        if self.batch:
            # A batch may spend a step on each reset.
            return math.ceil(episodes / self.batch) * self.batch * (self.length + 1)
        return (episodes + envs_under_budget(episodes) - 1) * self.length

    def of_certificate(self, episodes: int, has_controller: bool) -> int:
        tests = 2 if has_controller else 1
        steps = tests * self.of(episodes)
        if self.batch:
            # Each look at a batch's episodes runs one more round, to see that they depend on the seed.
            looks = 3 if has_controller else 1
            steps += looks * self.of(1)
        return steps

    def certificate_within(self, steps: float, has_controller: bool) -> int:
        """The most episodes of a certificate that these steps pay for."""
        counts = range(1, int(steps) // self.length + 1)
        return bisect_right(counts, steps, key=lambda episodes: self.of_certificate(episodes, has_controller))


def batch_of(config: Config, engine: Engine) -> int | None:
    """The `batch` of the `EpisodeCosts` of a run that trains on this engine."""
    certifier = same_task_on(engine, config.certificate.engine)
    survey = certifier.survey
    if survey.num_envs is None or (survey.num_envs == 1 and not survey.is_batched):
        return None
    asked_for = certifier.evaluation_envs(1, CPU)
    if asked_for > 1:
        return asked_for
    return survey.num_envs


def sizes_of(config: Config) -> Sizes:
    """The run's strictest test pays for a pick among seeds, and for a choice between the policy and a controller."""
    settings = config.certificate
    verdicts = len(config.all_requirements) + (config.min_return is not None)
    looks = settings.candidates or 1
    if config.controller:
        looks *= 2
    strictest = each_confidence(settings.confidence, verdicts * looks)
    return Sizes(config.all_requirements, strictest, each_confidence(settings.confidence, verdicts))


def divide(config: Config, episode_length: int, batch: int | None = None, checks: int | None = None) -> Division:
    """Divides the config's `budget`. Training gets what the other parts leave, or the config's `steps` if it may.

    :param episode_length: in simulator steps.
    :param batch: the number of environments, if the simulator is batched.
    :param checks: the steps spent outside training so far; by default those that the checks are expected to take.
    """
    assert config.budget
    costs = EpisodeCosts(episode_length, batch)
    if checks is None:
        checks = _checks(config, costs)
    spare = config.budget - checks - _least_training(config, costs)
    pilot = 0
    if episode_length != config.episode_length:
        pilot = costs.of(PILOT_EPISODES)

    selection = _selection(config, costs)
    baselines = _baselines(config, costs)
    episodes = _certificate_episodes(config, costs, spare - pilot - _least_selection(config, costs))
    certificate = pilot + costs.of_certificate(episodes, bool(config.controller))
    if certificate + selection + baselines > spare:
        selection = _least_selection(config, costs)
        baselines = 0

    training = max(config.budget - checks - selection - baselines - certificate, 0)
    if not config.fill_budget:
        training = min(training, config.steps + fine_tuning_steps(config))
    return Division(checks, training, selection, baselines, certificate, episodes)


def least_budget(config: Config, episode_length: int, batch: int | None = None) -> int:
    """It pays for the checks, the least training, and a certificate that is `met` if no episode has any cost."""
    costs = EpisodeCosts(episode_length, batch)
    certificate = costs.of_certificate(_fewest_episodes(config), bool(config.controller))
    return _checks(config, costs) + _least_training(config, costs) + _least_selection(config, costs) + certificate


def with_budget_divided(config: Config, engine: Engine) -> Config:
    """Sets `steps` from the division at the config's `episode_length`, which is by default the time limit.

    If there is no time limit, or the budget cannot pay for it, the config is left for `train` to measure an episode.
    """
    assert config.budget
    length = config.episode_length or engine.survey.time_limit
    if length is None:
        return config
    # A held action counts in full.
    repeat = config.policy.action_repeat
    length = math.ceil(length / repeat) * repeat
    batch = batch_of(config, engine)
    if config.budget < least_budget(config, length, batch):
        if config.episode_length:
            raise too_small(config, length, batch)
        return config
    config = replace(config, episode_length=length)
    if not config.fill_budget:
        return config
    return replace(config, steps=divide(config, length, batch).training - fine_tuning_steps(config))


def targets_of(config: Config, engine: Engine) -> dict[str, float]:
    """By name, what training should aim at, for the certificate that the budget pays for."""
    assert config.episode_length
    episodes = divide(config, config.episode_length, batch_of(config, engine)).episodes
    sizes = sizes_of(config)
    return {name: sizes.target(name, episodes) for name in config.all_requirements}


def too_small(config: Config, length: int, batch: int | None) -> InputError:
    episodes = _fewest_episodes(config)
    certificate = f"A certificate that is `met` takes {episodes:,} episodes of {length:,} steps"
    if config.certificate.episodes:
        certificate = f"The certificate takes {episodes:,} episodes (certificate.episodes) of {length:,} steps"
    if config.certificate.candidates and not config.certificate.episodes:
        certificate += f", for a seed that is picked from {config.certificate.candidates}"
    if config.controller:
        certificate += ", and as many of your controller"
    if batch:
        certificate += f", in whole rounds of {batch:,} environments"
    training = _least_training(config, EpisodeCosts(length, batch))
    needs = f"training takes {training:,} steps or more"
    advice = "and a useful policy needs more"
    if not config.fill_budget and training == config.steps:
        needs = f"training takes {training:,} (--steps)"
        advice = "or lower --steps"
    return InputError(
        f"A budget of {config.budget:,} steps is too small. {certificate}, and {needs}. The least that would do is "
        f"--budget {least_budget(config, length, batch)}, {advice}. If a trained policy's episodes are shorter, give "
        "their length: --set episode_length=N."
    )


def fine_tuning_steps(config: Config) -> int:
    fine_tuning = config.fine_tuning()
    if fine_tuning is None:
        return 0
    return fine_tuning.config.steps


def _checks(config: Config, costs: EpisodeCosts) -> int:
    episodes = 1
    if config.controller:
        episodes += _CONTROLLER_CHECK_EPISODES
    if cannot_be_met(specification_of_config(config)):
        episodes += PROBE_EPISODES
    return episodes * costs.of(1) + _STEPS_PAST_END * (costs.batch or 1)


def _least_training(config: Config, costs: EpisodeCosts) -> int:
    steps = rollout_decisions(config) * config.policy.action_repeat
    if config.controller:
        steps += costs.of(_CLONING_EPISODES)
    if not config.fill_budget:
        steps = max(steps, config.steps)
    return steps + fine_tuning_steps(config)


def _fewest_episodes(config: Config) -> int:
    return config.certificate.episodes or sizes_of(config).fewest


def _certificate_episodes(config: Config, costs: EpisodeCosts, most_steps: int) -> int:
    assert config.budget
    if config.certificate.episodes:
        return config.certificate.episodes
    sizes = sizes_of(config)
    has_controller = bool(config.controller)
    most = costs.certificate_within(most_steps, has_controller)
    if config.fill_budget:
        by_share = costs.certificate_within(_CERTIFICATE_SHARE * config.budget, has_controller)
        at_most = costs.certificate_within(_MOST_CERTIFICATE_SHARE * config.budget, has_controller)
        most = min(most, max(by_share, min(sizes.with_room, at_most)))
    else:
        # Selection comes first, unless the certificate would then have no room for a failure.
        rest = most_steps - _selection(config, costs) + _least_selection(config, costs) - _baselines(config, costs)
        most = min(most, max(costs.certificate_within(rest, has_controller), sizes.with_room))
    return sizes.best_within(min(most, sizes.ample))


def _least_selection(config: Config, costs: EpisodeCosts) -> int:
    """A trained policy never takes the place of a controller's clone unseen."""
    if not (config.controller and config.updates_multipliers):
        return 0
    if costs.batch:
        return 2 * costs.of(_FEWEST_SELECTION_EPISODES // 2)
    return costs.of(_FEWEST_SELECTION_EPISODES)


def _selection(config: Config, costs: EpisodeCosts) -> int:
    assert config.budget
    steps = int(_SELECTION_SHARE * config.budget)
    fewest_steps = max(costs.of(_FEWEST_SELECTION_EPISODES), 4 * costs.of(1))
    if not config.updates_multipliers or steps < fewest_steps:
        return _least_selection(config, costs)
    return max(steps, _least_selection(config, costs))


def _baselines(config: Config, costs: EpisodeCosts) -> int:
    assert config.budget
    steps = min(int(_BASELINE_SHARE * config.budget), costs.of(_MOST_BASELINE_EPISODES))
    if steps < costs.of(FEWEST_UNDER_BUDGET):
        return 0
    return steps
