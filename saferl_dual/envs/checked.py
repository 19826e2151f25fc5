"""`CheckedEnv`, through which training and evaluation step every environment."""

import math
import warnings
from collections.abc import Sequence
from time import monotonic
from typing import Any, NamedTuple

import torch
from torch import Tensor

from saferl_dual.envs.adapters import as_batched
from saferl_dual.envs.adapters.sb3 import sb3_infos
from saferl_dual.envs.batched import Observation, Step
from saferl_dual.envs.cost_functions import CostFunctions
from saferl_dual.envs.normalizers import FrozenStatisticsCheck
from saferl_dual.envs.resets import ResetWatch, resets_by_itself
from saferl_dual.envs.signals import TERMINATED, Signal, keys_of, signal_name
from saferl_dual.envs.spaces import batch_of, check_spaces, choose_rows, parts_of, to_tensor
from saferl_dual.envs.step_count import take_steps
from saferl_dual.errors import InputError, TrainingWarning, unknown
from saferl_dual.transfers import to_host

MAX_EPISODE_LENGTH = 100_000
# With no known time limit, a warning comes once an episode has had this many steps, and then these seconds more.
_WARNING_STEPS = 1000
_WARNING_SECONDS = 3.0
_TINY = torch.finfo(torch.float32).tiny
HORIZON_ADVICE = (
    "The requirement is about whole episodes, so give the environment a horizon, such as "
    "gymnasium.wrappers.TimeLimit(env, 1000)."
)


class CheckedStep(NamedTuple):
    """A `Step` with every field filled in and checked, on the policy's device, with a cost for each of K signals."""

    observation: Observation  # [N, ...]
    final_observation: Observation  # [N, ...]; if the environment gives none, the observation before the step
    reward: Tensor  # [N]
    cost: Tensor  # [N, K]
    goals: Tensor  # [N], NaN if the environment reports none
    clearance: Tensor  # [N, K], NaN if the environment reports none
    terminated: Tensor  # [N]
    truncated: Tensor  # [N]
    skipped: Tensor  # [N]; a skipped step has no reward and no cost, and ends no episode


class CheckedEnv:
    """Copies an environment's observations, finds each signal's cost, and refuses values that are not finite.

    On a CPU, `step` raises the error. On a GPU a step never waits for the host, so `verify` raises it later.

    :param is_counted: whether its steps go into any open `counting_steps`, and are taken from any budget.
    """

    _observation: Observation
    _ages: Tensor  # [N], the steps of each episode so far
    _total: Tensor  # the sum of every number since the last check, which is finite only if they all are
    _watch: ResetWatch | None
    _has_warned: bool
    _last_short_time: float  # when no episode was longer than _WARNING_STEPS

    def __init__(self, env: Any, signals: Sequence[Signal], device: torch.device, is_counted: bool = True) -> None:
        self.env = as_batched(env)
        self._is_counted = is_counted
        self.signals = signals
        self.device = device
        self.num_envs = self.env.num_envs
        check_spaces(self.env.observation_space, self.env.action_space)

        cost_names = [signal for signal in signals if isinstance(signal, str)]
        self.env.configure(list(dict.fromkeys(cost_names)), device)
        self._columns = [self._column_of(signal) for signal in signals]
        self._functions = CostFunctions(self.env, signals) if any(map(callable, signals)) else None

        self._all_nan = torch.full((self.num_envs,), math.nan, device=device)
        self._all_false = torch.zeros(self.num_envs, dtype=torch.bool, device=device)
        self._all_true = ~self._all_false
        self._statistics_check: FrozenStatisticsCheck | None = None
        self._has_stepped = False

    @property
    def is_capturable(self) -> bool:
        """Whether its steps can be recorded as a CUDA graph."""
        is_on_same_gpu = self.device.type == "cuda" and torch.device(self.env.device) == self.device
        return is_on_same_gpu and self.env.is_capturable and self._functions is None

    @torch.no_grad()
    def reset(self, seed: int, episodes: int | None = None) -> Observation:
        """Begin new episodes. An evaluation says how many `episodes` it will read."""
        if not self._has_stepped:
            self._statistics_check = FrozenStatisticsCheck(self.env, seed)
        if episodes is None:
            return self._begin(self.env.reset(seed))
        return self._begin(self.env.reset_for_evaluation(seed, episodes))

    def restore(self, state: dict[str, Any]) -> Observation:
        return self._begin(self.env.load_state_dict(state))

    def stagger(self) -> Tensor:
        """Make the first episodes end at different times. Return which of them may be shortened, [N]."""
        return self._flags(self.env.stagger()) | ~self.whole_episodes()

    def whole_episodes(self) -> Tensor:
        """Return which of the episodes in progress began at their first step, [N]. Only these may be counted."""
        if self._watch is None:
            return self._all_true
        return self._watch.is_whole.clone()

    @property
    def may_be_stuck(self) -> bool:
        """Whether the next steps may show that the batch does not reset."""
        return self._watch is not None and self._watch.may_be_stuck

    def step(self, actions: Tensor) -> CheckedStep:
        sent = batch_of(self.env.action_space, actions, self.num_envs, torch.device(self.env.device), "action")
        if self._is_counted:
            take_steps(self.num_envs * self.env.action_repeat)
        self._step = self._step_env(sent)
        result = self._filled_in(self._step, actions)
        self._observation = result.observation

        self._ages += 1
        self._add_to_total(result)
        if self.device.type == "cpu" and not math.isfinite(self._total):
            self._refuse_bad_values(result)
            self._total.zero_()

        done = result.terminated | result.truncated
        self._ages.masked_fill_(done, 0)
        if self._watch is not None:
            self._watch.add(done, result.skipped)
        return result

    def counters(self) -> list[Tensor]:
        """Return the tensors that a step changes in place."""
        watched = vars(self._watch).values() if self._watch else ()
        return [self._ages, self._total, *(value for value in watched if isinstance(value, Tensor))]

    def infos(self) -> list[dict[str, Any]]:
        """Return the last step's infos, as SB3 gives them."""
        return sb3_infos(self.env, self._step)

    def verify(self, max_length: float = math.inf, also: Sequence[Tensor] = ()) -> list[Tensor]:
        """Read the checks on the host, and raise any fault. An episode of `max_length` steps is one.

        Return the tensors `also` on the host. They come in the same copy, and so with no wait of their own.
        """
        watched = self._watch.readings() if self._watch else []
        total, longest_age, *others = to_host(self._total, self._ages.max(), *watched, *also)
        self._verify(total, int(longest_age), others[: len(watched)], max_length)
        return others[len(watched) :]

    def _verify(self, total: Tensor, longest: int, watched: Sequence[Tensor], max_length: float) -> None:
        if not math.isfinite(total):
            raise InputError(
                "The environment gave an observation, reward or cost that is missing or not finite, or a cost under 0. "
                "`saferl-dual check` tells where."
            )
        self._total.zero_()
        if self._watch is not None:
            self._watch.verify(*watched)

        if longest >= max_length:
            raise InputError(f"An episode has not ended after {longest:,} steps. {HORIZON_ADVICE}")
        if longest <= _WARNING_STEPS:
            self._last_short_time = monotonic()
        elif not self._has_warned and monotonic() - self._last_short_time > _WARNING_SECONDS:
            self._has_warned = True
            if self.env.time_limit() is None:
                message = f"An episode has not ended after {longest:,} steps. Does it ever? {HORIZON_ADVICE}"
                warnings.warn(message, TrainingWarning, stacklevel=1)

    def _begin(self, observation: Any) -> Observation:
        self._observation = self._observations(observation)
        self._ages = torch.zeros(self.num_envs, dtype=torch.long, device=self.device)
        self._total = torch.zeros((), device=self.device)
        self._last_short_time = monotonic()
        self._has_warned = False
        self._watch = ResetWatch(self.env, self.device) if resets_by_itself(self.env) else None
        self._check_finite("observation", self._observation)
        if self._functions is not None:
            self._functions.begin(self._observation)
        return self._observation

    def _step_env(self, actions: Tensor) -> Step:
        """Step the environment. The first step also checks that its wrappers' running statistics are frozen."""
        if self._has_stepped or self._statistics_check is None:
            return self.env.step(actions)
        self._has_stepped = True
        return self._statistics_check.first_step(actions)

    def _filled_in(self, step: Step, actions: Tensor) -> CheckedStep:
        observation = self._observations(step.observation)
        if step.final_observation is None:
            final = self._observation
        elif step.final_observation is step.observation:
            final = observation
        else:
            final = self._observations(step.final_observation)

        terminated = self._flags(step.terminated)
        truncated = self._flags(step.truncated)
        skipped = self._flags(step.skipped)
        reward = self._numbers(step.reward, self.num_envs).float()
        goals = self._all_nan
        if step.goals is not None:
            goals = self._numbers(step.goals, self.num_envs).float()

        computed = {}
        if self._functions is not None:
            given_final = None if step.final_observation is None else final
            computed = self._functions.costs(
                actions, observation, given_final, self.infos(), terminated | truncated, skipped
            )
        cost, clearance = self._costs_and_clearances(step, computed, terminated)

        if step.skipped is not None:
            terminated = terminated & ~skipped
            truncated = truncated & ~skipped
            reward = reward.masked_fill(skipped, 0)
            cost = cost.masked_fill(skipped[:, None], 0)
            # A product, so that NaN stays NaN.
            goals = goals * ~skipped
        return CheckedStep(observation, final, reward, cost, goals, clearance, terminated, truncated, skipped)

    def _observations(self, values: Any) -> Observation:
        return batch_of(self.env.observation_space, values, self.num_envs, self.device, "observation")

    def _flags(self, values: Any) -> Tensor:
        if values is None:
            return self._all_false
        return self._numbers(values, self.num_envs).bool()

    def _numbers(self, values: Any, *shape: int) -> Tensor:
        tensor = to_tensor(values)
        if tensor.numel() != math.prod(shape):
            raise InputError(f"A step's rewards, costs or flags have the shape {tuple(tensor.shape)}, and not {shape}.")
        if tensor.shape != shape:
            tensor = tensor.reshape(shape)
        return tensor.to(self.device)

    def _column_of(self, signal: Signal) -> int | None:
        """Return the signal's column in `Step.cost`. A function has none, and "terminated" needs none."""
        if not isinstance(signal, str):
            return None
        names = list(self.env.cost_names)
        for key in keys_of(signal):
            if key in names:
                return names.index(key)
        if signal != TERMINATED:
            raise unknown("cost", signal, [*names, TERMINATED])
        return None

    def _costs_and_clearances(
        self, step: Step, computed: dict[int, Tensor], terminated: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return each signal's cost and clearance, [N, K]. `computed` has the costs of those that are functions."""
        width = len(self.env.cost_names)
        cost = self._numbers(step.cost, self.num_envs, width)
        if step.clearance is None:
            clearance = self._all_nan[:, None].expand(self.num_envs, width)
        else:
            clearance = self._numbers(step.clearance, self.num_envs, width)

        if self._columns != list(range(width)):
            costs = []
            clearances = []
            for index, column in enumerate(self._columns):
                if column is None:
                    costs.append(computed.get(index, terminated))
                    clearances.append(self._all_nan)
                else:
                    costs.append(cost[:, column])
                    clearances.append(clearance[:, column])
            cost = torch.stack(costs, 1)
            clearance = torch.stack(clearances, 1)

        if cost.dtype == torch.float64:
            # Any cost above 0 counts, so it must not round to 0 in float32.
            cost = cost + cost.sign() * _TINY
        return cost.float(), clearance.float()

    def _add_to_total(self, step: CheckedStep) -> None:
        # The square root turns a negative cost into NaN.
        numbers = [step.reward, step.cost.sqrt(), *parts_of(step.observation)]
        if step.final_observation is not step.observation:
            numbers += parts_of(step.final_observation)
        for each in numbers:
            self._total += each.sum()

    def _refuse_bad_values(self, step: CheckedStep) -> None:
        """Raise an error that names the first bad value.

        There may be none: the total can overflow, and a final observation means nothing where no episode has ended.
        """
        done = step.terminated | step.truncated
        self._check_finite("reward", step.reward)
        self._check_finite("observation", choose_rows(done, step.final_observation, step.observation))
        for signal, cost in zip(self.signals, step.cost.unbind(1), strict=True):
            self._check_cost(signal, cost)
        # What remains to be checked are the first observations of the new episodes.
        self._ages.masked_fill_(done, 0)
        self._check_finite("observation", step.observation)

    def _check_cost(self, signal: Signal, cost: Tensor) -> None:
        position = _first_not_finite(cost.sqrt())
        if position is None:
            return
        index = position[0]
        value = "missing or NaN" if cost[index].isnan() else f"{cost[index]:g}"
        raise InputError(
            f'The cost "{signal_name(signal)}" is {value} in {self._where(index)}. Every step must give a finite '
            "number: 0 when it is safe, above 0 when it is not."
        )

    def _check_finite(self, name: str, values: Observation) -> None:
        if isinstance(values, dict):
            for key, rows in values.items():
                self._check_finite(f"{name}[{key!r}]", rows)
            return
        position = _first_not_finite(values)
        if position is None:
            return
        index, *entry = position
        if entry:
            name += str(entry)
        raise InputError(
            f"The {name} is not finite ({values[tuple(position)]}) in {self._where(index)}. Fix the "
            "environment: look for a division by 0 or a state that grows without limit."
        )

    def _where(self, index: int) -> str:
        age = int(self._ages[index])
        if age == 0:
            return f"environment {index}, on a reset"
        return f"environment {index}, at step {age} of its episode"


def _first_not_finite(values: Tensor) -> list[int] | None:
    """Return the index, on each axis, of the first value that is not finite."""
    positions = (~values.isfinite()).nonzero()
    if len(positions) == 0:
        return None
    return positions[0].tolist()
