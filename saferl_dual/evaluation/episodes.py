"""Running a policy in an environment, for a table with a row for each episode."""

import random
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor

from saferl_dual.envs.adapters import as_batched
from saferl_dual.envs.batched import Observation
from saferl_dual.envs.checked import MAX_EPISODE_LENGTH, CheckedEnv, CheckedStep
from saferl_dual.envs.engine import Engine
from saferl_dual.envs.pool import EnvPool
from saferl_dual.envs.registry import task_types
from saferl_dual.envs.seeds import MAX_EPISODES, Purpose, first_seed
from saferl_dual.envs.signals import Signal
from saferl_dual.envs.spaces import map_observation, parts_of, to_numpy
from saferl_dual.errors import InputError, check_choice, check_count, check_seed
from saferl_dual.evaluation.freshness import fingerprint, look_at_generators, randomness_of
from saferl_dual.evaluation.groups import with_groups_for
from saferl_dual.evaluation.policies import HasMemory, Policy
from saferl_dual.evaluation.runner import Disturbance, PolicyRunner
from saferl_dual.evaluation.table import MARKS, MOVES, Episodes, Stopping
from saferl_dual.hardware import torch_threads
from saferl_dual.rl.diagnosis import is_acting
from saferl_dual.rl.requirements import Requirement
from saferl_dual.rl.statistics import SCALARS, Totals

ACTION_MODES = ("mean", "sample")
# Called with the episodes finished and their total, or the most that they may come to.
Progress = Callable[[int, int], None]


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
        return cls(
            engine, [each.cost for each in requirements.values()], int(episodes), first_seed(seed, purpose), action_mode
        )


class EpisodeStep(NamedTuple):
    """One in each of N copies."""

    seen: Observation
    sent: Tensor
    step: CheckedStep
    episode: Tensor  # [N], the number of the episode that each copy is in
    totals: Tensor  # [N, F], that episode's `Totals` with this step, packed
    ended: Tensor  # [N], whether an episode that counts has just ended


Tables = Generator[Episodes, None, None]
Source = Callable[[Policy, EvaluationSettings], Tables]


def run_episodes(policy: Policy, settings: EvaluationSettings) -> Tables:
    """The table as it grows. It holds only an unbroken run of episodes: those that finish first are the short ones."""
    has_begun = False
    try:
        for table in _growing_table(policy, settings):
            has_begun = True
            yield table
    except HasMemory:
        if has_begun:
            raise
        yield from _growing_table(policy, settings)


def take(
    tables: Tables, settings: EvaluationSettings, stop: Stopping | None = None, on_progress: Progress | None = None
) -> Episodes:
    """All the episodes, or as many as decide."""
    report = on_progress or (lambda *_: None)
    report(0, settings.episodes)
    with closing(tables):
        for table in tables:
            if table.counts_goals:
                _count_missed_goals(table, settings.signals)
            if stop and (count := stop.after(table)):
                report(count, count)
                return table.head(count)
            report(len(table), settings.episodes)
    return table


def _count_missed_goals(table: Episodes, signals: Sequence[Signal]) -> None:
    """A wrapper, such as a time limit, can end an episode before the task inside it has seen the goal missed."""
    missed_goal_costs = [each.missed_goal_cost for each in task_types().values()]
    for column, signal in enumerate(signals):
        if signal in missed_goal_costs:
            table.cost[table.goals == 0, column] = 1


def run_all(policy: Policy, settings: EvaluationSettings, on_progress: Progress | None = None) -> Episodes:
    return take(run_episodes(policy, settings), settings, on_progress=on_progress)


def _growing_table(policy: Policy, settings: EvaluationSettings) -> Tables:
    rows = np.empty((settings.episodes, SCALARS + len(settings.signals) + len(MARKS)))
    engine, looks, finished, counts_goals = settings.engine, [], 0, False
    with opened(policy, settings) as envs:
        batched = as_batched(envs)
        how = (
            envs.num_envs,
            policy.action_repeat or batched.action_repeat,
            settings.first_seed if batched.seeds_each_episode else None,
        )
        marks = torch.zeros(envs.num_envs, len(MARKS), dtype=torch.long, device=policy.device)
        for seen, sent, step, episode, totals, ended in decisions(
            policy, envs, settings, lambda: looks.append(look_at_generators(envs))
        ):
            counts_goals = counts_goals or not step.goals.isnan().all()
            if not engine.traits.is_fast:
                marks = _marked(marks, envs, seen, sent, step, is_first=totals[:, 0] <= 1)
            if not ended.any():
                continue
            rows[to_numpy(episode[ended])] = to_numpy(torch.cat([totals, marks], 1)[ended])
            if (unbroken := min(int((episode + len(episode) * ended).min()), settings.episodes)) > finished:
                if engine.traits.is_fast:
                    rows[finished:unbroken, MOVES] = np.nan
                if len(looks) < 3:
                    looks.append(look_at_generators(envs))
                yield Episodes(
                    rows[: (finished := unbroken)],
                    counts_goals,
                    *how,
                    None if engine.traits.is_built_in else randomness_of(looks),
                )


def _marked(
    marks: Tensor, envs: VecEnv, seen: Observation, sent: Tensor, step: CheckedStep, is_first: Tensor
) -> Tensor:
    """An episode's moves and its two fingerprints, [N, 3], after one more step."""
    count = len(sent)
    changes = map_observation(lambda old, new: (old != new).reshape(count, -1).any(1), seen, step.observation)
    moves = torch.stack(parts_of(changes)).any(0) & ~(step.terminated | step.truncated)
    moves &= is_acting(envs.action_space, sent)
    moved, start, whole = (marks * ~is_first[:, None]).unbind(1)
    start = torch.where(is_first, fingerprint(parts_of(seen)), start) if is_first.any() else start
    return torch.stack([moved + moves, start, fingerprint([*parts_of(seen), sent, step.reward, step.cost], whole)], 1)


@contextmanager
def opened(policy: Policy, settings: EvaluationSettings) -> Iterator[VecEnv]:
    """The environments, with random numbers of their own: a certificate repeats, and leaves training's alone."""
    engine, seed, device = settings.engine.for_view(policy.view), settings.first_seed, policy.device
    count = 1 if policy.needs_one_copy else engine.evaluation_envs(settings.episodes, device)
    # Our simulators show no step within a held action, which a cost function must see. The actor then holds it.
    repeat = 1 if engine.traits.is_built_in and any(map(callable, settings.signals)) else policy.action_repeat or 1
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(random.setstate, random.getstate())
        _seed_globals(seed)
        envs = stack.enter_context(engine.open(count, seed, repeat, normalizer=policy.normalizer))
        envs = with_groups_for(policy, envs)
        # Again, since building an environment may have seeded them.
        _seed_globals(seed + 1)
        torch.manual_seed(seed)
        stack.enter_context(torch.no_grad())
        if isinstance(envs, EnvPool):
            # Idle threads would spin on the cores that the workers need.
            stack.enter_context(torch_threads(1))
        yield envs


def decisions(
    policy: Policy, envs: VecEnv, settings: EvaluationSettings, on_reset: Callable[[], Any] = bool
) -> Iterator[EpisodeStep]:
    """Copy i runs episodes i, i + N, i + 2N, and so on. An episode that is not whole does not use up its number."""
    env, count = CheckedEnv(envs, settings.signals, policy.device), envs.num_envs
    if (
        any(map(callable, settings.signals))
        and env.env.action_repeat > 1
        and not getattr(env.env, "records_held_steps", False)
    ):
        raise InputError(
            "This environment holds each action for several steps and shows none of them, so a cost function would "
            "miss collisions. Give it with an action repeat of 1: the policy's is then applied around it."
        )
    actor = PolicyRunner(policy, envs, env.env.action_repeat, settings.action_mode == "sample", settings.disturbance)
    observation = env.reset(settings.first_seed, settings.episodes)
    on_reset()
    episode = torch.arange(count, device=env.device)
    starts = torch.ones(count, dtype=torch.bool, device=env.device)
    totals = torch.zeros(count, SCALARS + len(settings.signals), dtype=torch.float64, device=env.device)

    # Decisions are held back while the batch may turn out not to reset.
    held: list[EpisodeStep] = []
    while held or episode.min() < settings.episodes:
        is_whole = env.whole_episodes()
        sent = actor(observation, starts, totals[:, 0])
        step = env.step(sent)
        env.verify(MAX_EPISODE_LENGTH)
        done = step.terminated | step.truncated
        totals += Totals.pack_steps(step.reward, step.goals, step.cost, step.skipped)
        counted = done & is_whole
        held.append(EpisodeStep(observation, sent, step, episode, totals, counted & (episode < settings.episodes)))
        if not env.may_be_stuck:
            yield from held
            held.clear()
        observation = step.observation
        starts = done | step.skipped
        episode = episode + count * counted
        totals = totals.masked_fill(done[:, None], 0)


def _seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)
