"""Steps an environment with random actions, and reports what would corrupt training or a certificate."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces

from saferl_dual.envs.engines import EnvSource, make_envs, task_name
from saferl_dual.errors import InputError, WorkerError
from saferl_dual.evaluation.episodes import MAX_EPISODE_LENGTH, endless_episode
from saferl_dual.rl.sources import VecEnvSource
from saferl_dual.storage.spaces import describe_space

_EPISODES = 20
_COMPARED_STEPS = 50
_FIRST_STEPS = 200
_FIRST_ACTIONS = 30
# No one check goes on for longer, however slow the environment is.
_SECONDS = 20


class CheckResult(NamedTuple):
    """`fatal` faults stop `train` too. A `note` may be as the user means it."""

    check: str
    level: str
    message: str


@dataclass
class _Episode:
    trace: list[Any]
    cost: np.ndarray
    length: int
    ended: bool


class _Probe:
    """One copy, in a process of its own so that a crash or a hang is seen."""

    def __init__(self, source: VecEnvSource, seconds: float) -> None:
        self.source, self.actions, self._seconds = source, source.env.action_space, seconds

    def play(self, seed: int, most: int, action_seed: int = 0, first_action: Any = None) -> _Episode:
        self.source.env.seed(seed)
        self.actions.seed(action_seed)
        episode = _Episode([self.source.begin(self.source.env.reset())], np.zeros(len(self.source.signals)), 0, False)
        deadline = math.inf
        while not episode.ended and episode.length < most and monotonic() < deadline:
            action = self.actions.sample() if first_action is None else first_action
            step = self.source.step(torch.as_tensor(np.array([action])))
            episode.cost += step.cost[0].numpy()
            episode.length = episode.length + 1
            episode.ended = bool(step.terminated | step.truncated)
            if episode.length <= _COMPARED_STEPS:
                episode.trace += [step.final_observation, step.reward, step.cost]
                # The clock starts only after these, since a first step may be compiling.
                deadline = monotonic() + self._seconds
        return episode


def _while_quick(count: int) -> Iterator[int]:
    deadline = monotonic() + _SECONDS / 2
    return (index for index in range(count) if index < 2 or monotonic() < deadline)


def _same(first: _Episode, second: _Episode) -> bool:
    try:
        torch.testing.assert_close(first.trace, second.trace, rtol=1e-5, atol=1e-7)
    except AssertionError:
        return False
    return True


def _spaces(probe: _Probe) -> None:
    describe_space(probe.source.env.observation_space)
    describe_space(actions := probe.actions)
    if isinstance(actions, spaces.Dict) or (isinstance(actions, spaces.Box) and not actions.is_bounded()):
        raise InputError(f"The actions are {actions}. They must be discrete, or a Box with finite limits.")


def _episodes(probe: _Probe, count: int) -> Iterator[CheckResult]:
    costs = []
    for seed in _while_quick(count):
        episode = probe.play(seed, MAX_EPISODE_LENGTH, seed)
        if not episode.ended:
            level = "fatal" if episode.length >= MAX_EPISODE_LENGTH else "problem"
            yield CheckResult("horizon", level, endless_episode(episode.length))
            return
        costs.append(episode.cost)
    for signal, total in zip(probe.source.signals, np.sum(costs, 0), strict=True):
        if not total and count > 1:
            message = f'"{signal}" was 0 in {len(costs)} episodes of random actions. Make sure that it can rise.'
            yield CheckResult("cost", "note", message)


def _seeds(probe: _Probe) -> Iterator[CheckResult]:
    remedy = "Call super().reset(seed=seed) in reset, and draw every random number from self.np_random."
    firsts = []
    for seed in _while_quick(_EPISODES):
        firsts.append(probe.play(seed, _COMPARED_STEPS))
        if not _same(firsts[-1], probe.play(seed, _COMPARED_STEPS)):
            message = "The seed is ignored: with the same seed and actions, two episodes differed."
            yield CheckResult("seed", "problem", f"{message} {remedy}")
            return
    if all(_same(firsts[0], other) for other in firsts):
        message = (
            f"{len(firsts)} seeds gave the same episode. Unless nothing is random in this environment, the seed is "
            "ignored, and a certificate would count one episode many times."
        )
        yield CheckResult("seed", "note", f"{message} {remedy}")


def _first_steps(probe: _Probe) -> Iterator[CheckResult]:
    space = probe.actions
    space.seed(0)
    actions = [space.sample() for _ in range(_FIRST_ACTIONS)]
    if isinstance(space, spaces.Box):
        actions = [np.clip(0, space.low, space.high), space.low, space.high, *actions]
    doomed = []
    for seed in _while_quick(_FIRST_STEPS):
        always = np.ones(len(probe.source.signals), bool)
        for action in actions:
            if not (always := always & (probe.play(seed, 1, first_action=action).cost > 0)).any():
                break
        doomed.append(always)
    for signal, count in zip(probe.source.signals, np.sum(doomed, 0), strict=True):
        if count:
            yield CheckResult(
                "first step",
                "problem",
                f'In {count} of {len(doomed)} episodes the first step has "{signal}" above 0 whatever the action. '
                f"No policy can bring its chance under about {count / len(doomed):.2g}. Begin episodes in a safe "
                "state, or bound the mean or a budget.",
            )


def check(
    task: EnvSource, signals: Sequence[str] = ("cost",), engine: str | None = None, quick: bool = False
) -> list[CheckResult]:
    """What was found. The first fatal fault ends the search. `quick` plays only one episode, but to its end."""
    remarks: list[CheckResult] = []
    with closing(make_envs(task, engine, 1)) as env:
        try:
            probe = _Probe(VecEnvSource(env, torch.device("cpu"), signals), math.inf if quick else _SECONDS)
            _spaces(probe)
            remarks += _episodes(probe, 1 if quick else _EPISODES)
            if not quick:
                remarks += _seeds(probe)
                remarks += _first_steps(probe)
        except (InputError, WorkerError) as error:
            if quick:
                raise
            remarks.append(CheckResult("steps", "fatal", str(error)))
    return remarks


def refuse_fatal_faults(task: EnvSource, signals: Sequence[str], engine: str | None) -> None:
    """Refuse now what would fail after the training."""
    for remark in check(task, signals, engine, quick=True):
        if remark.level == "fatal":
            raise InputError(f"{task_name(task)}: {remark.message}")
