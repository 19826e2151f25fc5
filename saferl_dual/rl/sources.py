"""Where experience comes from: the native simulator or any SB3 VecEnv, as the same tensors."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize
from torch import Tensor

from saferl_dual.envs.native import NativeVecEnv
from saferl_dual.envs.signals import Signal, checked_cost, keys_of, read_clearance, read_cost, signal_name
from saferl_dual.envs.vector import VectorEnvAdapter
from saferl_dual.errors import InputError

# A tensor, or a dict of them for a Dict space.
Observation = Any


def map_observation(function: Callable[..., Any], first: Observation, *others: Observation) -> Observation:
    if isinstance(first, dict):
        return {key: function(first[key], *(other[key] for other in others)) for key in first}
    return function(first, *others)


def to_numpy(value: Observation) -> Any:
    return map_observation(lambda part: np.array(part.cpu().numpy() if torch.is_tensor(part) else part), value)


class Step(NamedTuple):
    """One decision in N environments, with K costs. The tensors may be overwritten by the next step."""

    observation: Observation  # [N, ...], after the reset where an episode ended
    final_observation: Observation  # [N, ...], valid where an episode ended
    reward: Tensor  # [N]
    cost: Tensor  # [N, K]
    goals: Tensor  # [N], NaN if the environment reports none
    clearance: Tensor  # [N, K], NaN if the environment reports none
    terminated: Tensor  # [N]
    truncated: Tensor  # [N]


class VecEnvSource:
    """Steps with one cost for each of the `signals`. It stops at once on a value that is not finite."""

    def __init__(self, env: VecEnv, device: torch.device, signals: Sequence[Signal]) -> None:
        self.env, self.device, self.signals = env, device, signals
        self._infos: list[dict[str, Any]] = []
        self._normalizer = unwrap_vec_normalize(env)
        self._ages = np.zeros(env.num_envs, int)
        names = [signal for signal in signals if isinstance(signal, str)]
        if isinstance(base := env.unwrapped, VectorEnvAdapter):
            base.cost_keys = [key for name in names for key in keys_of(name)]
        elif isinstance(base, NativeVecEnv):
            base.report_costs(names)

    def to_tensor(self, observation: Any) -> Observation:
        return map_observation(lambda array: torch.as_tensor(array, device=self.device), observation)

    def begin(self, observation: Any) -> Observation:
        """Takes the observation on which the first action will be chosen, and returns it on the device."""
        observation = to_numpy(observation)
        self._check_finite("observation", observation)
        self._before = self._raw(observation)
        return self.to_tensor(observation)

    def step(self, actions: Tensor) -> Step:
        sent = actions.cpu().numpy()
        observation, reward, done, self._infos = self.env.step(sent)
        final, truncated = observation, np.zeros(len(done), bool)
        if done.any():
            final = map_observation(np.copy, observation)
            for i in np.flatnonzero(done):
                if "terminal_observation" in (info := self._infos[i]):
                    truncated[i] = info.get("TimeLimit.truncated", False)
                    map_observation(
                        lambda rows, row, i=i: rows.__setitem__(i, row), final, info["terminal_observation"]
                    )
        self._ages += 1
        self._check_finite("reward", reward)
        self._check_finite("observation", final)
        cost = self._costs(sent, final, observation)
        if done.any():
            self._ages[done] = 0
            self._check_finite("observation", observation)
        goals = [info.get("goals", np.nan) for info in self._infos]
        clearance = [[read_clearance(info, signal) for signal in self.signals] for info in self._infos]
        numbers = (np.asarray(column, np.float32) for column in (reward, cost, goals, clearance))
        return Step(*map(self.to_tensor, (observation, final, *numbers, done.astype(bool) & ~truncated, truncated)))

    def infos(self) -> list[dict[str, Any]]:
        """The last step's infos, as SB3 gives them."""
        return self._infos

    def stagger(self) -> Tensor:
        """Spread the episodes' ends over time, if the source can. Returns which first episodes were cut short."""
        return torch.zeros(self.env.num_envs, dtype=torch.bool, device=self.device)

    def _raw(self, observation: Any) -> Any:
        """For cost functions, which see the environment's own units."""
        if not any(map(callable, self.signals)):
            return None
        if not self._normalizer:
            return map_observation(np.copy, observation)
        return self._normalizer.get_original_obs()

    def _costs(self, actions: np.ndarray, final: Any, observation: Any) -> np.ndarray:
        before, self._before = self._before, self._raw(observation)
        costs = np.zeros((len(actions), len(self.signals)))
        for i, info in enumerate(self._infos):
            for k, signal in enumerate(self.signals):
                try:
                    if isinstance(signal, str):
                        costs[i, k] = read_cost(info, signal)
                        continue
                    seen, after = (map_observation(lambda rows, i=i: rows[i], each) for each in (before, self._before))
                    if "terminal_observation" in info:
                        after = map_observation(lambda rows, i=i: rows[i], final)
                        after = self._normalizer.unnormalize_obs(after) if self._normalizer else after
                    costs[i, k] = checked_cost(signal(seen, actions[i], after, info), f"The cost {signal_name(signal)}")
                except InputError as error:
                    raise InputError(f"{error} That was in {self._where(i)}.") from None
        # Any cost above 0 counts, however small it is in float32.
        return np.where(costs > 0, np.maximum(costs, np.finfo(np.float32).tiny), 0)

    def _where(self, index: int) -> str:
        age = self._ages[index]
        return f"environment {index}, {f'at step {age} of its episode' if age else 'on a reset'}"

    def _check_finite(self, name: str, values: Any) -> None:
        for key, rows in values.items() if isinstance(values, dict) else [(None, values)]:
            if not np.isfinite(rows).all():
                index, *entry = fault = np.argwhere(~np.isfinite(rows))[0].tolist()
                what = name + (f"[{key!r}]" if key else "") + (str(entry) if entry else "")
                raise InputError(
                    f"The {what} is not finite ({rows[tuple(fault)]}) in {self._where(index)}. Mend the environment: "
                    "look for a division by 0 or a state that grows without limit. `saferl-dual check` may find it."
                )


class NativeSource(VecEnvSource):
    """Views of the simulator's own arrays, which move to the device: no dicts and no copies."""

    env: NativeVecEnv

    def __init__(self, env: NativeVecEnv, device: torch.device, signals: Sequence[Signal]) -> None:
        super().__init__(env, device, signals)
        env.move_to(device)

    def begin(self, observation: Any) -> Observation:
        return self.to_tensor(observation)

    def step(self, actions: Tensor) -> Step:
        self.env.advance(actions)
        latest = {name: torch.as_tensor(array) for name, array in self.env.simulator.latest().items()}
        for kind in ("cost", "clearance"):
            latest[kind] = torch.stack([self.env.column(latest, kind, str(name)) for name in self.signals], 1)
        return Step(*(latest[name] for name in Step._fields))

    def infos(self) -> list[dict[str, Any]]:
        return self.env.infos()

    def stagger(self) -> Tensor:
        return self.to_tensor(self.env.simulator.stagger())


def source_for(env: VecEnv, device: torch.device, signals: Sequence[Signal]) -> VecEnvSource:
    # Only the outermost environment counts: looking through wrappers would skip VecNormalize.
    if isinstance(env, NativeVecEnv) and not any(map(callable, signals)):
        return NativeSource(env, device, signals)
    return VecEnvSource(env, device, signals)
