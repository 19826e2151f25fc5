"""Running a policy in an environment, for a table with a row for each episode."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize
from torch import Tensor

from saferl_dual.envs.batched import Observation
from saferl_dual.envs.checked import MAX_EPISODE_LENGTH, CheckedEnv, Transition
from saferl_dual.envs.engines import Engine
from saferl_dual.envs.pool import EnvPool
from saferl_dual.envs.seeds import MAX_EPISODES, Purpose, first_seed
from saferl_dual.envs.signals import Signal
from saferl_dual.envs.spaces import batch_of, choose_rows, map_observation, parts_of, to_numpy, to_tensor
from saferl_dual.errors import InputError, check_choice, check_count, check_seed
from saferl_dual.evaluation.policies import Policy
from saferl_dual.rl.requirements import Requirement
from saferl_dual.rl.statistics import Totals

ACTION_MODES = ("mean", "sample")
# Called with the episodes finished and their total.
Progress = Callable[[int, int], None]
# A continuous action under this share of its reach counts as none.
_IDLE = 0.02


@dataclass(frozen=True)
class EvaluationSettings:
    """Which episodes to run, and how. Where an environment seeds each episode, episode e has `first_seed + e`."""

    engine: Engine
    signals: Sequence[Signal]
    episodes: int
    first_seed: int
    action_mode: str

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


class Episodes(NamedTuple):
    """A row for each episode, in the order of their starts."""

    length: np.ndarray  # in decisions
    reward: np.ndarray
    goals: np.ndarray  # NaN where the environment counts none
    cost: np.ndarray  # [E, K]
    moves: np.ndarray  # decisions before the last on which the policy acted and the observation changed; or NaN

    @property
    def mean_goals(self) -> float | None:
        return None if np.isnan(self.goals).all() else float(np.nan_to_num(self.goals).mean())

    @property
    def moving_share(self) -> float | None:
        """Very short episodes show nothing."""
        within = self.length.sum() - len(self.length)
        return (
            float(self.moves.sum() / within)
            if within > 3 * len(self.length) and np.isfinite(self.moves).all()
            else None
        )


class Decision(NamedTuple):
    """One in each of N copies."""

    seen: Observation
    sent: Tensor
    step: Transition
    episode: Tensor  # [N], the number of the episode that each copy is in
    totals: Tensor  # [N, F], that episode's `Totals` with this step, packed, and last its moves
    ended: Tensor  # [N], whether one of the wanted episodes has just ended


def run_episodes(policy: Policy, settings: EvaluationSettings) -> Iterator[Episodes]:
    """The table as it grows. It holds only an unbroken run of episodes: those that finish first are the short ones."""
    rows, finished, counts_goals = np.empty((settings.episodes, 4 + len(settings.signals))), 0, False
    with running(policy, settings) as decisions:
        for _, _, step, episode, totals, ended in decisions:
            counts_goals = counts_goals or not step.goals.isnan().all()
            if not ended.any():
                continue
            rows[to_numpy(episode[ended])] = to_numpy(totals[ended])
            if (unbroken := min(int((episode + len(episode) * ended).min()), settings.episodes)) > finished:
                table = rows[: (finished := unbroken)]
                goals = table[:, 2] if counts_goals else np.broadcast_to(np.nan, finished)
                yield Episodes(table[:, 0], table[:, 1], goals, table[:, 3:-1], table[:, -1])


def run_all(policy: Policy, settings: EvaluationSettings, on_progress: Progress | None = None) -> Episodes:
    for table in run_episodes(policy, settings):
        if on_progress:
            on_progress(len(table.length), settings.episodes)
    return table


@contextmanager
def running(policy: Policy, settings: EvaluationSettings) -> Iterator[Iterator[Decision]]:
    """The decisions, one at a time."""
    engine, seed = settings.engine, settings.first_seed
    count = engine.evaluated_copies(settings.episodes, policy.device)
    with ExitStack() as stack:
        stack.enter_context(_own_randomness(seed, policy.device))
        envs = stack.enter_context(engine.open(count, seed, policy.action_repeat or 1, normalizer=policy.normalizer))
        stack.enter_context(torch.no_grad())
        if isinstance(envs, EnvPool):
            # Idle threads would spin on the cores that the workers need.
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        _seed_globals(seed)
        yield _decisions(policy, envs, settings)


def _decisions(policy: Policy, envs: VecEnv, settings: EvaluationSettings) -> Iterator[Decision]:
    """Copy i runs episodes i, i + N, i + 2N, ..."""
    env, count = CheckedEnv(envs, settings.signals, policy.device), envs.num_envs
    actor = _Actor(policy, envs, env.env.action_repeat, settings.action_mode == "sample")
    observation = env.reset(settings.first_seed)
    episode = torch.arange(count, device=env.device)
    starts = torch.ones(count, dtype=torch.bool, device=env.device)
    totals = torch.zeros(count, 4 + len(settings.signals), dtype=torch.float64, device=env.device)

    while episode.min() < settings.episodes:
        step = env.step(sent := actor(observation, starts, totals[:, 0]))
        env.verify(MAX_EPISODE_LENGTH)
        done = step.terminated | step.truncated
        totals[:, :-1] += Totals.pack_steps(step.reward, step.goals, step.cost, step.skipped)
        totals[:, -1] += torch.nan if settings.engine.is_fast else _moves(envs, observation, sent, step) & ~done
        yield Decision(observation, sent, step, episode, totals, done & (episode < settings.episodes))
        observation, starts = step.observation, done | step.skipped
        episode, totals = episode + count * done, totals.masked_fill(done[:, None], 0)


class _Actor:
    """A policy in one environment. It normalises observations and holds actions, as far as that does not."""

    def __init__(self, policy: Policy, envs: VecEnv, held: int, sample: bool) -> None:
        if (repeat := policy.action_repeat or held) % held or (1 < held < repeat):
            raise InputError(f"The policy holds each action for {repeat} steps, but this environment for {held}.")
        self.policy, self.envs, self.hold = policy, envs, repeat // held
        self.normalizer = None if unwrap_vec_normalize(envs) else policy.normalizer
        self.state, self.actions = policy.start(envs, sample), torch.empty(0)

    def __call__(self, observation: Observation, starts: Tensor, elapsed: Tensor) -> Tensor:
        if self.normalizer:
            normalized = self.normalizer.normalize_obs(to_numpy(observation))
            observation = map_observation(lambda part: to_tensor(part).to(starts.device), normalized)
        actions, state = self.policy.act(observation, self.state, starts)
        actions = checked_actions(self.envs.action_space, actions, len(starts), starts.device)
        if self.hold > 1 and len(self.actions):
            if not (state is None or torch.is_tensor(state)):
                raise InputError(
                    "A policy with a memory needs its action repeat in the environment. Wrap that in ActionRepeat."
                )
            due = elapsed % self.hold == 0
            actions, state = (
                choose_rows(due, actions, self.actions),
                None if state is None else choose_rows(due, state, self.state),
            )
        self.actions, self.state = actions, state
        return actions


def checked_actions(space: Any, actions: Any, count: int, device: torch.device) -> Tensor:
    """A continuous action goes to the environment as it is, even beyond the limits: that is what would act."""
    given = to_tensor(actions)
    if not given.sum().isfinite():
        raise InputError("The policy's action is not finite. Check the environment's observations for NaN.")
    return batch_of(space, given, count, device, "action")


def _moves(envs: VecEnv, seen: Observation, actions: Tensor, step: Transition) -> Tensor:
    space, count = envs.action_space, len(actions)
    changes = map_observation(lambda old, new: (old != new).reshape(count, -1).any(1), seen, step.observation)
    moves = torch.stack(parts_of(changes)).any(0) & ~step.skipped
    if isinstance(space, Box) and space.is_bounded():
        moves &= actions.reshape(count, -1).abs().amax(1) > _IDLE * (space.high - space.low).min() / 2
    return moves


def _seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)


@contextmanager
def _own_randomness(seed: int, device: torch.device) -> Iterator[None]:
    """So that a certificate repeats, and a validation leaves training's random numbers alone."""
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(random.setstate, random.getstate())
        _seed_globals(seed)
        yield
