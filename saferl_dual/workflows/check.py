"""Steps an environment with random actions, and reports what would corrupt training or a certificate."""

import math
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces

from saferl_dual.envs.action_limits import for_random_actions
from saferl_dual.envs.checked import HORIZON_ADVICE, MAX_EPISODE_LENGTH, CheckedEnv, CheckedStep
from saferl_dual.envs.engine import Engine
from saferl_dual.envs.registry import EnvSource, resolve
from saferl_dual.envs.signals import Signal, signal_name
from saferl_dual.envs.spaces import check_learnable, map_observation, to_tensor
from saferl_dual.errors import InputError, WorkerError
from saferl_dual.hardware import CPU
from saferl_dual.rl.requirements import Chance, MeanCost, Requirement

_EPISODES = 20
_COMPARED_STEPS = 50
_FIRST_STEPS = 200
_FIRST_ACTIONS = 30
# No one check goes on for longer, however slow the environment is.
_SECONDS = 20


class CheckResult(NamedTuple):
    """One finding. Its `level` is "fatal", which stops `train` too; "problem"; or "note", which may be intended."""

    check: str
    level: str
    message: str


@dataclass
class _Episode:
    # The observations, rewards and costs of its first steps, for comparison with another episode.
    trace: list[Any]
    cost: np.ndarray
    length: int
    ended: bool


class _Probe:
    """Runs episodes in the first environment of a batch.

    A single environment runs in a process of its own, so that a crash or a hang is seen.
    """

    def __init__(self, env: CheckedEnv, seconds: float) -> None:
        self.env = env
        self.actions = deepcopy(for_random_actions(env.env.action_space))
        self._seconds = seconds
        self.latest: _Episode | None = None

    def run(self, seed: int, most: int, action_seed: int = 0, first_action: Any = None) -> _Episode:
        """Run an episode for at most `most` steps, with random actions or else with `first_action`."""
        self.actions.seed(action_seed)
        observation = _first(self.env.reset(seed))
        episode = _Episode([observation], np.zeros(len(self.env.signals)), length=0, ended=False)
        self.latest = episode
        deadline = math.inf
        for _ in range(2 * MAX_EPISODE_LENGTH):
            if episode.ended or episode.length >= most or monotonic() > deadline:
                break
            action = first_action
            if action is None:
                action = self.actions.sample()
            step = self._step(action)
            if step.skipped[0]:
                episode.trace = []
                continue
            episode.cost += step.cost[0].numpy()
            episode.length += 1
            episode.ended = bool(step.terminated[0] | step.truncated[0])
            if episode.length <= _COMPARED_STEPS:
                observation = step.final_observation if episode.ended else step.observation
                episode.trace += [_first(observation), _first(step.reward), _first(step.cost)]
                # The clock starts only after these, since a first step may be compiling.
                deadline = monotonic() + self._seconds
        return episode

    def step_past_end(self) -> None:
        """Step past the end of an episode, until it is known whether a batch resets by itself."""
        self._step(self.actions.sample())
        while self.env.may_be_stuck:
            self._step(self.actions.sample())

    def _step(self, action: Any) -> CheckedStep:
        """Give every environment of the batch the same action."""
        action = to_tensor(action)
        step = self.env.step(action.expand(self.env.num_envs, *action.shape))
        self.env.verify()
        return step


def _first(rows: Any) -> Any:
    return map_observation(lambda part: part[0].clone(), rows)


def _while_quick(count: int) -> Iterator[int]:
    """Yield the numbers below `count` for as long as there is time, and at least two of them."""
    deadline = monotonic() + _SECONDS / 2
    return (index for index in range(count) if index < 2 or monotonic() < deadline)


def _same(first: _Episode, second: _Episode) -> bool:
    try:
        torch.testing.assert_close(first.trace, second.trace, rtol=1e-5, atol=1e-7)
    except AssertionError:
        return False
    return True


def _episodes(probe: _Probe, count: int) -> Iterator[CheckResult]:
    """Check that episodes end, and that each cost can rise."""
    costs = []
    for seed in _while_quick(count):
        episode = probe.run(seed, MAX_EPISODE_LENGTH, seed)
        if not episode.ended:
            level = "fatal"
            if 0 < episode.length < MAX_EPISODE_LENGTH:
                # The time ran out, so it might have ended later.
                level = "problem"
            yield CheckResult(
                "horizon", level, f"An episode has not ended after {episode.length:,} steps. {HORIZON_ADVICE}"
            )
            return
        costs.append(episode.cost)
        if seed == 0:
            probe.step_past_end()
    for signal, total in zip(probe.env.signals, np.sum(costs, 0), strict=True):
        if not total and count > 1:
            message = (
                f'"{signal_name(signal)}" was 0 in {len(costs)} episodes of random actions. Make sure that it can rise.'
            )
            yield CheckResult("cost", "note", message)


def _seeds(probe: _Probe) -> Iterator[CheckResult]:
    """Check that the same seed repeats an episode, and that different seeds give different ones."""
    remedy = "Call super().reset(seed=seed) in reset, and draw every random number from self.np_random."
    firsts = []
    for seed in _while_quick(_EPISODES):
        firsts.append(probe.run(seed, _COMPARED_STEPS))
        if not _same(firsts[-1], probe.run(seed, _COMPARED_STEPS)):
            message = "The seed is ignored: with the same seed and actions, two episodes differed."
            yield CheckResult("seed", "problem", f"{message} {remedy}")
            return
    if all(_same(firsts[0], other) for other in firsts):
        message = (
            f"{len(firsts)} seeds gave the same episode. Unless nothing is random in this environment, the seed is "
            "ignored, and a certificate would count one episode many times."
        )
        yield CheckResult("seed", "note", f"{message} {remedy}")


def _least_first_costs(probe: _Probe) -> np.ndarray:
    """Return the least that the first step costs over many actions, as [episodes, signals]."""
    space = probe.actions
    space.seed(0)
    actions = [space.sample() for _ in range(_FIRST_ACTIONS)]
    if isinstance(space, spaces.Box):
        actions = [np.clip(0, space.low, space.high), space.low, space.high, *actions]
    rows = []
    for seed in _while_quick(_FIRST_STEPS):
        least = np.full(len(probe.env.signals), np.inf)
        for action in actions:
            least = np.minimum(least, probe.run(seed, 1, first_action=action).cost)
            if not least.any():
                break
        rows.append(least)
    return np.array(rows)


def _first_steps(probe: _Probe, costs: Sequence[Requirement | Signal]) -> Iterator[CheckResult]:
    """Check for a first cost that no action avoids. It makes a chance infeasible, but is harmless to a mean."""
    for cost, least in zip(costs, _least_first_costs(probe).T, strict=True):
        if isinstance(cost, MeanCost):
            continue
        budget = 0.0
        if isinstance(cost, Chance):
            budget = cost.budget
        count = int((least > budget).sum())
        # With no requirement to say so, only a cost of 0 or 1 is taken for a collision.
        is_chance = isinstance(cost, Chance) or np.isin(least, (0, 1)).all()
        if count:
            yield CheckResult(
                "first step",
                "problem" if is_chance else "note",
                f'In {count} of {len(least)} episodes the first step has "{signal_name(_signal_of(cost))}" above '
                f"{budget:g} whatever the action. No policy can bring its chance under about {count / len(least):.2g}. "
                "Begin episodes in a safe state, or bound the mean (--cost-limit) or a budget.",
            )


def _signal_of(cost: Requirement | Signal) -> Signal:
    if isinstance(cost, Requirement):
        return cost.cost
    return cost


def check(env: EnvSource, costs: Sequence[Requirement | Signal] = ("cost",)) -> list[CheckResult]:
    """Run an environment with random actions, and return what would corrupt training or a certificate.

    Each result has a `check`, a `level` and a `message`. The environment is fit if every level is "note".

    :param env: whatever `LagrangianPPO` accepts.
    :param costs: the requirements, or only the `cost` of each.
    """
    if isinstance(costs, str):
        costs = [costs]
    results: list[CheckResult] = []
    with resolve(env, processes=True).open(1, seed=0) as envs:
        try:
            check_learnable(envs.observation_space, envs.action_space)
            probe = _Probe(CheckedEnv(envs, [_signal_of(each) for each in costs], CPU), _SECONDS)
            for found in (_episodes(probe, _EPISODES), _seeds(probe), _first_steps(probe, costs)):
                results += found
        except (InputError, WorkerError) as error:
            results.append(CheckResult("steps", "fatal", str(error)))
    return results


def refuse_fatal_faults(engine: Engine, signals: Sequence[Signal]) -> tuple[int, np.ndarray]:
    """Refuse now what would fail after the training. It runs one episode, and returns its steps and its costs."""
    with engine.open(1, seed=0) as envs:
        check_learnable(envs.observation_space, envs.action_space)
        probe = _Probe(CheckedEnv(envs, signals, CPU), math.inf)
        fault = next(_episodes(probe, 1), None)
        if fault is not None:
            raise InputError(f"{engine.task.name}: {fault.message}")
        assert probe.latest
        return probe.latest.length * probe.env.env.action_repeat, probe.latest.cost
