"""Playing a fixed number of episodes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor

from saferl_dual.envs.engines import EnvSource, make_envs, task_name
from saferl_dual.envs.signals import Signal
from saferl_dual.errors import InputError
from saferl_dual.evaluation.agent import Agent
from saferl_dual.evaluation.motion import Motion
from saferl_dual.rl.devices import busy_width
from saferl_dual.rl.policy import action_sender
from saferl_dual.rl.sources import Observation, Step, VecEnvSource, source_for, to_numpy
from saferl_dual.rl.statistics import Totals

ACTION_MODES = ("mean", "sample")
MAX_EPISODE_LENGTH = 100_000
_MOST_COPIES = {"mujoco": 64, "gymnasium": 32}


@dataclass(frozen=True)
class EvaluationSettings:
    """Which episodes to play, and how. Episode e has the seed `first_seed + e`."""

    task: EnvSource
    engine: str
    signals: Sequence[Signal]
    episodes: int
    first_seed: int
    action_mode: str
    processes: bool | None = None


class Decision(NamedTuple):
    """One in each of N copies."""

    seen: Observation
    sent: Tensor
    step: Step
    episode: Tensor  # [N], the number of the episode that each copy is in
    totals: Tensor  # [N, F], that episode's `Totals` with this step, packed
    ended: Tensor  # [N], whether one of the trial's episodes has just ended


@dataclass(frozen=True)
class Played:
    """`totals` has a row for each episode. `moving_share` is of the decisions, if it is telling."""

    totals: Totals
    reports_goals: bool
    moving_share: float | None


def play(agent: Agent, trial: EvaluationSettings, on_progress: Callable[[int, int], None] | None = None) -> Played:
    """Play the episodes to their ends. `on_progress` hears how many of them are finished."""
    results = torch.zeros(trial.episodes, 3 + len(trial.signals), dtype=torch.float64, device=agent.policy.device)
    motion, finished, reports_goals = Motion(agent.policy), 0, False
    with playing(agent, trial) as decisions:
        for seen, sent, step, episode, totals, ended in decisions:
            reports_goals = reports_goals or not step.goals.isnan().all()
            if trial.engine != "native":
                motion.add(seen, sent, step)
            if ended.any():
                results[episode[ended]] = totals[ended]
                finished += int(ended.sum())
                if on_progress:
                    on_progress(finished, trial.episodes)
    if not results.isfinite().all():
        raise InputError("The environment gave a reward that is not finite.")
    return Played(Totals.unpack(results.cpu()), reports_goals, motion.share)


@contextmanager
def playing(agent: Agent, trial: EvaluationSettings) -> Iterator[Iterator[Decision]]:
    """The trial's decisions, one at a time."""
    device = agent.policy.device
    rounds = -(-trial.episodes // (busy_width(device) if trial.engine == "native" else _MOST_COPIES[trial.engine]))
    count = -(-trial.episodes // rounds)
    with (
        closing(make_envs(trial.task, trial.engine, count, agent.action_repeat, agent.clock, trial.processes)) as envs,
        torch.no_grad(),
        # Sampled actions get a stream of their own: a certificate repeats, and validation leaves training's alone.
        torch.random.fork_rng([device] if device.type == "cuda" else []),
        _threads_for(trial.engine),
    ):
        check_spaces(agent.policy, envs, trial.task)
        envs.seed(trial.first_seed)
        torch.manual_seed(trial.first_seed)
        yield _fill_quotas(agent, source_for(envs, device, trial.signals), trial)


def _fill_quotas(agent: Agent, source: VecEnvSource, trial: EvaluationSettings) -> Iterator[Decision]:
    """Copy i plays episodes i, i + N, i + 2N, ... Taking the first to finish would favour the short ones."""
    policy, count, send = agent.policy, source.env.num_envs, action_sender(agent.policy)
    policy.set_training_mode(False)
    observation = source.begin(source.env.reset())
    episode = torch.arange(count, device=source.device)
    totals = torch.zeros(count, 3 + len(trial.signals), dtype=torch.float64, device=source.device)

    while episode.min() < trial.episodes:
        seen = observation
        if agent.normalizer:
            observation = source.to_tensor(agent.normalizer.normalize_obs(to_numpy(observation)))
        actions = policy._predict(observation, deterministic=trial.action_mode == "mean")
        if not actions.sum().isfinite():
            raise InputError("The policy's action is not finite. Check the environment's observations for NaN.")
        step = source.step(sent := send(actions))
        observation, done = step.observation, step.terminated | step.truncated
        totals += Totals.pack_steps(step.reward, step.goals, step.cost)
        yield Decision(seen, sent, step, episode, totals, done & (episode < trial.episodes))
        if done.any():
            episode, totals = episode + count * done, totals.masked_fill(done[:, None], 0)
        if Totals.unpack(totals).length.max() >= MAX_EPISODE_LENGTH:
            raise InputError(endless_episode(MAX_EPISODE_LENGTH))


def endless_episode(steps: int) -> str:
    return (
        f"An episode has not ended after {steps:,} steps. The requirement is about whole episodes, so give the "
        "environment a horizon, such as gymnasium.wrappers.TimeLimit(env, 1000)."
    )


@contextmanager
def _threads_for(engine: str) -> Iterator[None]:
    """Beside worker processes, torch's idle threads would spin on the cores that the workers need."""
    threads = torch.get_num_threads()
    torch.set_num_threads(threads if engine == "native" else 1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _form(space: spaces.Space) -> object:
    """What must agree between a policy's space and an environment's. Limits and precision may differ."""
    if isinstance(space, spaces.Dict):
        return {key: _form(part) for key, part in space.items()}
    return space.shape if isinstance(space, spaces.Box) else space


def check_spaces(policy: BasePolicy, envs: VecEnv, task: EnvSource) -> None:
    for kind in ("observation", "action"):
        trained, given = (_form(getattr(owner, f"{kind}_space")) for owner in (policy, envs))
        if trained != given:
            raise InputError(f"The policy was trained for the {kind}s {trained}, but {task_name(task)} has {given}.")
