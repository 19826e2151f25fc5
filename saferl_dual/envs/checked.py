"""The one door from any environment to training and evaluation."""

import math
import warnings
from collections.abc import Sequence
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from saferl_dual.envs.adapters import as_batched
from saferl_dual.envs.adapters.base import Adapter
from saferl_dual.envs.adapters.sb3 import sb3_infos
from saferl_dual.envs.batched import Observation, Step
from saferl_dual.envs.normalizers import FrozenStatisticsCheck
from saferl_dual.envs.resets import ResetWatch, resets_by_itself
from saferl_dual.envs.signals import TERMINATED, Signal, function_cost, keys_of, signal_name
from saferl_dual.envs.spaces import batch_of, check_spaces, choose_rows, map_observation, parts_of, to_numpy, to_tensor
from saferl_dual.errors import InputError, TrainingWarning, unknown

MAX_EPISODE_LENGTH = 100_000
# A warning comes once an episode has gone on for longer than both of these.
_DEFAULT_LENGTH, _PATIENT_SECONDS = 1000, 3.0
_TINY = torch.finfo(torch.float32).tiny
HORIZON_ADVICE = (
    "The requirement is about whole episodes, so give the environment a horizon, such as "
    "gymnasium.wrappers.TimeLimit(env, 1000)."
)


class CheckedStep(NamedTuple):
    """A `Step` that is whole and checked, on the policy's device, with a cost for each of K signals."""

    observation: Observation  # [N, ...]
    final_observation: Observation  # [N, ...]; where the environment gives none, the observation before the step
    reward: Tensor  # [N]
    cost: Tensor  # [N, K]
    goals: Tensor  # [N], NaN if the environment reports none
    clearance: Tensor  # [N, K], likewise
    terminated: Tensor  # [N]
    truncated: Tensor  # [N]
    skipped: Tensor  # [N]; such a step has no reward, no cost and no end


class CheckedEnv:
    """Copies what an environment hands over, finds the cost of each signal, and stops at a value that is not finite.

    On a GPU a step never waits for the host, so there it is `verify` that stops.
    """

    _observation: Observation
    _ages: Tensor  # [N], the decisions of each episode so far
    _total: Tensor  # of every number since the last check
    _warns: bool
    _watch: ResetWatch | None

    def __init__(self, env: Any, signals: Sequence[Signal], device: torch.device) -> None:
        self.env, self.signals, self.device = as_batched(env), signals, device
        self.num_envs = count = self.env.num_envs
        check_spaces(self.env.observation_space, self.env.action_space)
        self.env.configure(list(dict.fromkeys(each for each in signals if isinstance(each, str))), device)
        self._columns = [self._column_of(each) for each in signals]
        self._has_functions = any(map(callable, signals))
        self._absent = torch.full((count,), math.nan, device=device)
        self._nowhere = torch.zeros(count, dtype=torch.bool, device=device)
        self._everywhere = ~self._nowhere
        self._statistics_check: FrozenStatisticsCheck | None = None
        self._has_stepped = False

    @property
    def is_capturable(self) -> bool:
        """Whether its steps can be recorded as a CUDA graph."""
        is_there = self.device.type == "cuda" and torch.device(self.env.device) == self.device
        return is_there and self.env.is_capturable and not self._has_functions

    @torch.no_grad()
    def reset(self, seed: int, episodes: int | None = None) -> Observation:
        if not self._has_stepped:
            self._statistics_check = FrozenStatisticsCheck(self.env, seed)
        if episodes is None:
            return self._begin(self.env.reset(seed))
        return self._begin(self.env.reset_for_evaluation(seed, episodes))

    def restore(self, state: dict[str, Any]) -> Observation:
        return self._begin(self.env.load_state_dict(state))

    def stagger(self) -> Tensor:
        """Spread the ends of the first episodes over time. Returns which of them may be cut short, [N]."""
        return self._flags(self.env.stagger()) | ~self.whole_episodes()

    def whole_episodes(self) -> Tensor:
        """Which of the episodes in progress began at their first step, [N]. Only these may be counted."""
        return self._watch.is_whole.clone() if self._watch else self._everywhere

    @property
    def may_be_stuck(self) -> bool:
        """Whether the next steps may show that the batch does not reset."""
        return self._watch is not None and self._watch.may_be_stuck

    def step(self, actions: Tensor) -> CheckedStep:
        device = torch.device(self.env.device)
        step = self._send(batch_of(self.env.action_space, actions, self.num_envs, device, "action"))
        self._step = step
        before, self._observation = self._observation, self._observations(step.observation)
        final = before if step.final_observation is None else self._observation
        if step.final_observation is not None and step.final_observation is not step.observation:
            final = self._observations(step.final_observation)
        terminated, truncated, skipped = map(self._flags, (step.terminated, step.truncated, step.skipped))
        reward = self._numbers(step.reward, self.num_envs).float()
        goals = self._absent if step.goals is None else self._numbers(step.goals, self.num_envs).float()
        cost, clearance = self._costs(step, actions, terminated, truncated, skipped)
        if step.skipped is not None:
            terminated, truncated = terminated & ~skipped, truncated & ~skipped
            reward, goals, cost = (
                reward.masked_fill(skipped, 0),
                goals * ~skipped,
                cost.masked_fill(skipped[:, None], 0),
            )
        result = CheckedStep(self._observation, final, reward, cost, goals, clearance, terminated, truncated, skipped)

        self._ages += 1
        # A sum is finite only if its terms are, and the root of a negative cost is NaN.
        numbers = (
            reward,
            cost.sqrt(),
            *parts_of(result.observation),
            *(() if final is result.observation else parts_of(final)),
        )
        for each in numbers:
            self._total += each.sum()
        if self.device.type == "cpu" and not math.isfinite(self._total):
            self._name_fault(result)
            self._total.zero_()
        done = terminated | truncated
        self._ages.masked_fill_(done, 0)
        if self._watch:
            self._watch.add(done, skipped)
        return result

    def infos(self) -> list[dict[str, Any]]:
        """The last step's, as SB3 gives them."""
        return sb3_infos(self.env, self._step)

    def verify(self, most: float = math.inf) -> None:
        """Read the checks on the host. An episode of `most` steps is an error."""
        if not math.isfinite(self._total):
            raise InputError(
                "The environment gave an observation, reward or cost that is missing or not finite, or a cost under 0. "
                "`saferl-dual check` tells where."
            )
        self._total.zero_()
        if self._watch:
            self._watch.verify()
        if (longest := int(self._ages.max())) >= most:
            raise InputError(f"An episode has not ended after {longest:,} steps. {HORIZON_ADVICE}")
        if longest <= _DEFAULT_LENGTH:
            self._since = monotonic()
        elif self._warns and monotonic() - self._since > _PATIENT_SECONDS:
            self._warns = False
            message = f"An episode has not ended after {longest:,} steps. Does it ever? {HORIZON_ADVICE}"
            warnings.warn(message, TrainingWarning, stacklevel=1)

    def _send(self, actions: Tensor) -> Step:
        """The first step also shows whether the wrappers' statistics are frozen."""
        if self._has_stepped or self._statistics_check is None:
            return self.env.step(actions)
        self._has_stepped = True
        return self._statistics_check.first_step(actions)

    def _begin(self, observation: Any) -> Observation:
        self._observation = self._observations(observation)
        self._ages = torch.zeros(self.num_envs, dtype=torch.long, device=self.device)
        self._total = torch.zeros((), device=self.device)
        self._since, self._warns = monotonic(), True
        self._watch = ResetWatch(self.env, self.device) if resets_by_itself(self.env) else None
        self._check_finite("observation", self._observation)
        if self._has_functions:
            self._before = self._raw(self._observation, None)[0]
        return self._observation

    def _observations(self, values: Any) -> Observation:
        return batch_of(self.env.observation_space, values, self.num_envs, self.device, "observation")

    def _flags(self, values: Any) -> Tensor:
        return self._nowhere if values is None else self._numbers(values, self.num_envs).bool()

    def _numbers(self, values: Any, *shape: int) -> Tensor:
        if (values := to_tensor(values)).numel() != math.prod(shape):
            raise InputError(f"A step's rewards, costs or flags have the shape {tuple(values.shape)}, and not {shape}.")
        return (values if values.shape == shape else values.reshape(shape)).to(self.device)

    def _column_of(self, signal: Signal) -> int | None:
        names = list(self.env.cost_names)
        if isinstance(signal, str) and (found := [names.index(key) for key in keys_of(signal) if key in names]):
            return found[0]
        if isinstance(signal, str) and signal != TERMINATED:
            raise unknown("cost", signal, [*names, TERMINATED])
        return None

    def _costs(
        self, step: Step, actions: Tensor, terminated: Tensor, truncated: Tensor, skipped: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each signal's cost and clearance, [N, K]."""
        shape = self.num_envs, len(self.env.cost_names)
        cost = self._numbers(step.cost, *shape)
        clearance = (
            self._absent[:, None].expand(shape) if step.clearance is None else self._numbers(step.clearance, *shape)
        )
        if self._columns != list(range(shape[1])):
            computed = (
                self._call_functions(step, actions, terminated | truncated, skipped) if self._has_functions else {}
            )
            cost = torch.stack(
                [computed.get(k, terminated) if at is None else cost[:, at] for k, at in enumerate(self._columns)], 1
            )
            clearance = torch.stack([self._absent if at is None else clearance[:, at] for at in self._columns], 1)
        if cost.dtype == torch.float64:
            # Any cost above 0 counts, however small it is in float32.
            cost = cost + cost.sign() * _TINY
        return cost.float(), clearance.float()

    def _raw(self, observation: Observation, final: Observation | None) -> tuple[Any, Any]:
        """For cost functions, which see arrays in the environment's own units."""
        if isinstance(self.env, Adapter) and self.env.raw:
            observation, final = self.env.raw
        return to_numpy(observation), None if final is None else to_numpy(final)

    def _call_functions(self, step: Step, actions: Tensor, done: Tensor, skipped: Tensor) -> dict[int, Tensor]:
        """The costs of the signals that are functions, by their number."""
        given = None if step.final_observation is None else self._observations(step.final_observation)
        before, (self._before, final) = self._before, self._raw(self._observation, given)
        sent, infos, ended = to_numpy(actions), self.infos(), done.tolist()
        functions = {k: signal for k, signal in enumerate(self.signals) if callable(signal)}
        costs = {k: np.zeros(self.num_envs) for k in functions}
        for i in (~skipped).nonzero().flatten().tolist():
            if ended[i] and final is None:
                raise InputError(
                    "A cost function needs an episode's final observation, and this environment gives none. "
                    "Compute the cost in the environment, and put it in the info."
                )
            seen, after = (
                map_observation(lambda rows, i=i: rows[i], each)
                for each in (before, final if ended[i] else self._before)
            )
            for k, column in costs.items():
                column[i] = function_cost(functions[k], seen, sent[i], after, infos[i])
        return {k: torch.as_tensor(column, device=self.device) for k, column in costs.items()}

    def _name_fault(self, step: CheckedStep) -> None:
        """It may find none: a sum can overflow, and a final observation means nothing where no episode ended."""
        done = step.terminated | step.truncated
        self._check_finite("reward", step.reward)
        self._check_finite("observation", choose_rows(done, step.final_observation, step.observation))
        for signal, cost in zip(self.signals, step.cost.unbind(1), strict=True):
            for i in (~cost.sqrt().isfinite()).nonzero().flatten().tolist():
                fault = "missing or NaN" if cost[i].isnan() else f"{cost[i]:g}"
                raise InputError(
                    f'The cost "{signal_name(signal)}" is {fault} in {self._where(i)}. Every step must give a finite '
                    "number: 0 when it is safe, above 0 when it is not."
                )
        self._ages.masked_fill_(done, 0)
        self._check_finite("observation", step.observation)

    def _where(self, index: int) -> str:
        age = int(self._ages[index])
        return f"environment {index}, {f'at step {age} of its episode' if age else 'on a reset'}"

    def _check_finite(self, name: str, values: Observation) -> None:
        for key, rows in values.items() if isinstance(values, dict) else [(None, values)]:
            for fault in (~rows.isfinite()).nonzero()[:1].tolist():
                what = name + (f"[{key!r}]" if key else "") + (str(fault[1:]) if fault[1:] else "")
                raise InputError(
                    f"The {what} is not finite ({rows[tuple(fault)]}) in {self._where(fault[0])}. Mend the "
                    "environment: look for a division by 0 or a state that grows without limit."
                )
