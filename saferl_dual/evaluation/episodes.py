"""Running a policy in an environment, to make a table with a row for each episode."""

import random
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor

from saferl_dual.envs.adapters import as_batched
from saferl_dual.envs.batched import BatchedEnv, Observation
from saferl_dual.envs.checked import MAX_EPISODE_LENGTH, CheckedEnv, CheckedStep
from saferl_dual.envs.engine import Engine
from saferl_dual.envs.generators import GeneratorState
from saferl_dual.envs.pool import EnvPool
from saferl_dual.envs.registry import task_types
from saferl_dual.envs.seeds import MAX_EPISODES, Purpose, first_seed
from saferl_dual.envs.signals import Signal
from saferl_dual.envs.spaces import map_observation, parts_of, to_numpy
from saferl_dual.envs.step_count import current_budget
from saferl_dual.errors import InputError, check_choice, check_count, check_seed
from saferl_dual.evaluation.freshness import fingerprint, look_at_generators, randomness_of
from saferl_dual.evaluation.graphed_episodes import GraphedEpisodes
from saferl_dual.evaluation.groups import with_groups_for
from saferl_dual.evaluation.policies import HasMemory, Policy
from saferl_dual.evaluation.runner import Disturbance, PolicyRunner
from saferl_dual.evaluation.table import MARKS, MOVES, Episodes, Stopping
from saferl_dual.hardware import torch_threads
from saferl_dual.rl.diagnosis import is_acting
from saferl_dual.rl.requirements import Requirement
from saferl_dual.rl.statistics import SCALARS, Totals

ACTION_MODES = ("mean", "sample")
# Called with the number of finished episodes, and their total or its upper limit.
Progress = Callable[[int, int], None]
# The random generators are inspected after the reset, and then the first two times that the table grows.
_GENERATOR_LOOKS = 3


@dataclass(frozen=True)
class EvaluationSettings:
    """Which episodes to run, and how. Where an environment seeds each episode, episode e has `first_seed + e`."""

    engine: Engine
    signals: Sequence[Signal]
    episodes: int
    first_seed: int
    action_mode: str
    disturbance: Disturbance = field(default_factory=Disturbance)

    @classmethod
    def of(
        cls,
        engine: Engine,
        requirements: Mapping[str, Requirement],
        episodes: int,
        seed: int,
        purpose: Purpose,
        action_mode: str,
    ) -> "EvaluationSettings":
        check_count("episodes", episodes, MAX_EPISODES)
        check_seed(seed)
        check_choice("action mode", action_mode, ACTION_MODES)
        signals = [requirement.cost for requirement in requirements.values()]
        return cls(engine, signals, int(episodes), first_seed(seed, purpose), action_mode)


class EpisodeStep(NamedTuple):
    """One step in each of N environments, and the episodes that it belongs to."""

    seen: Observation  # the observation before the step
    sent: Tensor  # the actions
    step: CheckedStep
    episode: Tensor  # [N], the number of the episode that each environment is in
    totals: Tensor  # [N, F], that episode's packed `Totals`, including this step
    ended: Tensor  # [N], whether an episode that counts has just ended


# One table, yielded again each time that it grows.
Tables = Generator[Episodes, None, None]
Source = Callable[[Policy, EvaluationSettings], Tables]


def run_episodes(policy: Policy, settings: EvaluationSettings) -> Tables:
    """Yield the table as it grows.

    It holds an episode only once all that started earlier have ended. Otherwise it would favour the short ones.
    """
    has_yielded = False
    try:
        for table in _growing_table(policy, settings):
            has_yielded = True
            yield table
    except HasMemory:
        if has_yielded:
            raise
        # The policy now asks for a single environment.
        yield from _growing_table(policy, settings)


def recorded(table: Episodes) -> Source:
    """A source of episodes that have been run already."""

    def source(policy: Policy, settings: EvaluationSettings) -> Tables:
        yield table

    return source


def take(
    tables: Tables, settings: EvaluationSettings, stop: Stopping | None = None, on_progress: Progress | None = None
) -> Episodes:
    """Return the complete table, or as much of it as the sequential test `stop` needs."""
    report = on_progress or ignore_progress
    report(0, settings.episodes)
    with closing(tables):
        for table in tables:
            if table.counts_goals:
                _count_missed_goals(table, settings.signals)
            needed = stop.after(table) if stop else None
            if needed is not None:
                report(needed, needed)
                return table.head(needed)
            report(len(table), settings.episodes)
    return table


def ignore_progress(finished: int, total: int) -> None:
    pass


def _count_missed_goals(table: Episodes, signals: Sequence[Signal]) -> None:
    """Give the cost of a missed goal to every episode that reached none.

    A wrapper, such as a time limit, can end an episode before the task inside it has charged that cost.
    """
    missed_goal_costs = [each.missed_goal_cost for each in task_types().values()]
    for column, signal in enumerate(signals):
        if signal in missed_goal_costs:
            table.cost[table.goals == 0, column] = 1


def run_all(policy: Policy, settings: EvaluationSettings, on_progress: Progress | None = None) -> Episodes:
    return take(run_episodes(policy, settings), settings, on_progress=on_progress)


def _growing_table(policy: Policy, settings: EvaluationSettings) -> Tables:
    traits = settings.engine.traits
    rows = np.empty((settings.episodes, SCALARS + len(settings.signals) + len(MARKS)))
    finished = 0
    counts_goals = False
    looks: list[set[GeneratorState]] = []

    with opened(policy, settings) as envs:
        batched = as_batched(envs)
        if _can_be_graphed(policy, batched, settings):
            yield from _graphed_tables(policy, envs, settings)
            return
        marks = torch.zeros(envs.num_envs, len(MARKS), dtype=torch.long, device=policy.device)

        def look() -> None:
            if len(looks) < _GENERATOR_LOOKS:
                looks.append(look_at_generators(envs))

        for decision in decisions(policy, envs, settings, on_reset=look):
            if not counts_goals:
                counts_goals = not decision.step.goals.isnan().all()
            # On a fast simulator, the marks would take longer than the step.
            if not traits.is_fast:
                marks = _updated_marks(marks, envs, decision)
            ended = decision.ended
            if not ended.any():
                continue
            rows[to_numpy(decision.episode[ended])] = to_numpy(torch.cat([decision.totals, marks], 1)[ended])

            in_progress = decision.episode + envs.num_envs * ended
            first_unfinished = min(int(in_progress.min()), settings.episodes)
            if first_unfinished <= finished:
                continue
            if traits.is_fast:
                rows[finished:first_unfinished, MOVES] = np.nan
            finished = first_unfinished
            look()
            yield Episodes(
                rows[:finished],
                counts_goals,
                num_envs=envs.num_envs,
                action_repeat=policy.action_repeat or batched.action_repeat,
                first_seed=settings.first_seed if batched.seeds_each_episode else None,
                randomness=None if traits.is_built_in else randomness_of(looks),
            )


def _can_be_graphed(policy: Policy, env: BatchedEnv, settings: EvaluationSettings) -> bool:
    """Whether the policy acts directly on a fast simulator of this package's, on a GPU."""
    traits = settings.engine.traits
    if not (policy.device.type == "cuda" and traits.is_fast and traits.is_built_in):
        return False
    # A graph takes a few steps past the last episode's end, which a budget may not have.
    if current_budget() or _has_cost_function(settings) or settings.disturbance != Disturbance():
        return False
    has_same_repeat = policy.action_repeat in (None, env.action_repeat)
    return has_same_repeat and policy.is_capturable and env.is_capturable and env.seeds_each_episode


def _graphed_tables(policy: Policy, envs: VecEnv, settings: EvaluationSettings) -> Tables:
    rows = np.zeros((settings.episodes, SCALARS + len(settings.signals) + len(MARKS)))
    rows[:, MOVES] = np.nan
    finished = 0
    episodes = GraphedEpisodes(policy, envs, settings.signals, settings.episodes)
    for totals, counts_goals in episodes.run(settings.first_seed, settings.action_mode == "sample"):
        rows[finished : finished + len(totals), :MOVES] = totals
        finished += len(totals)
        action_repeat = episodes.env.env.action_repeat
        yield Episodes(rows[:finished], counts_goals, envs.num_envs, action_repeat, settings.first_seed, None)


def _updated_marks(marks: Tensor, envs: VecEnv, decision: EpisodeStep) -> Tensor:
    """Return each episode's count of moves and its two fingerprints, [N, 3], after one more step."""
    step = decision.step
    lengths = decision.totals[:, 0]
    is_first = lengths <= 1
    moves, start_print, episode_print = marks.masked_fill(is_first[:, None], 0).unbind(1)

    # After an episode's end, a changed observation shows only the reset.
    has_moved = _has_changed(decision.seen, step.observation) & ~(step.terminated | step.truncated)
    has_moved &= is_acting(envs.action_space, decision.sent)
    if is_first.any():
        start_print = torch.where(is_first, fingerprint(parts_of(decision.seen)), start_print)
    episode_print = fingerprint([*parts_of(decision.seen), decision.sent, step.reward, step.cost], episode_print)
    return torch.stack([moves + has_moved, start_print, episode_print], 1)


def _has_changed(before: Observation, after: Observation) -> Tensor:
    """Return whether any number in each environment's observation differs, [N]."""
    by_part = map_observation(lambda old, new: (old != new).reshape(len(old), -1).any(1), before, after)
    return torch.stack(parts_of(by_part)).any(0)


@contextmanager
def opened(policy: Policy, settings: EvaluationSettings) -> Iterator[VecEnv]:
    """Open the environments of an evaluation, with the global random generators seeded and restored afterwards.

    So a certificate can be repeated, and an evaluation does not change the random numbers of training.
    """
    engine = settings.engine.for_view(policy.view)
    seed = settings.first_seed
    count = 1
    if not policy.needs_one_copy:
        count = engine.evaluation_envs(settings.episodes, policy.device)
    action_repeat = policy.action_repeat or 1
    if engine.traits.is_built_in and _has_cost_function(settings):
        # A cost function must see every step, and built-in simulators hide those within a repeated action. So the
        # `PolicyRunner` repeats the action instead.
        action_repeat = 1

    with ExitStack() as stack:
        gpus = [policy.device] if policy.device.type == "cuda" else []
        stack.enter_context(torch.random.fork_rng(gpus))
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(random.setstate, random.getstate())
        _seed_globals(seed)
        envs = stack.enter_context(engine.open(count, seed, action_repeat, normalizer=policy.normalizer))
        envs = with_groups_for(policy, envs)
        # Seed them again, since building an environment may have seeded them too.
        _seed_globals(seed + 1)
        torch.manual_seed(seed)
        stack.enter_context(torch.no_grad())
        if isinstance(envs, EnvPool) or (engine.traits.is_built_in and not engine.traits.is_fast):
            # Idle threads would spin on the cores that the simulator needs.
            stack.enter_context(torch_threads(1))
        yield envs


def decisions(
    policy: Policy, envs: VecEnv, settings: EvaluationSettings, on_reset: Callable[[], None] | None = None
) -> Iterator[EpisodeStep]:
    """Run the policy until all the episodes have ended, and yield each step.

    Environment i runs episodes i, i + N, i + 2N, and so on. An episode that is not whole does not use up its number.
    """
    env = CheckedEnv(envs, settings.signals, policy.device)
    hides_steps = env.env.action_repeat > 1 and not getattr(env.env, "records_held_steps", False)
    if hides_steps and _has_cost_function(settings):
        raise InputError(
            "This environment holds each action for several steps and shows none of them, so a cost function would "
            "miss collisions. Give it with an action repeat of 1: the policy's is then applied around it."
        )
    runner = PolicyRunner(policy, envs, env.env.action_repeat, settings.action_mode == "sample", settings.disturbance)
    observation = env.reset(settings.first_seed, settings.episodes)
    if on_reset is not None:
        on_reset()

    count = envs.num_envs
    episode = torch.arange(count, device=env.device)
    starts = torch.ones(count, dtype=torch.bool, device=env.device)
    totals = torch.zeros(count, SCALARS + len(settings.signals), dtype=torch.float64, device=env.device)
    # Steps wait here for as long as the batch may still turn out not to reset.
    pending: list[EpisodeStep] = []

    while pending or episode.min() < settings.episodes:
        is_whole = env.whole_episodes()
        lengths = totals[:, 0]
        sent = runner(observation, starts, lengths)
        step = env.step(sent)
        env.verify(MAX_EPISODE_LENGTH)

        done = step.terminated | step.truncated
        totals += Totals.pack_steps(step.reward, step.goals, step.cost, step.skipped)
        counted = done & is_whole
        pending.append(EpisodeStep(observation, sent, step, episode, totals, counted & (episode < settings.episodes)))
        if not env.may_be_stuck:
            yield from pending
            pending.clear()

        observation = step.observation
        starts = done | step.skipped
        episode = episode + count * counted
        totals = totals.masked_fill(done[:, None], 0)


def _has_cost_function(settings: EvaluationSettings) -> bool:
    return any(map(callable, settings.signals))


def _seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)
