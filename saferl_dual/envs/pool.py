"""An SB3 VecEnv over a few processes with many environments each.

SB3's SubprocVecEnv starts one process for each environment, each of which imports torch and the user's main module.
These workers import neither, so they start fast, stay small, and need no `if __name__ == "__main__"` guard.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Worker:
    def __init__(self, share: slice) -> None:
        self.share = share
        variables = {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "saferl_dual.envs.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **variables},
        )
        assert self.process.stdin and self.process.stdout
        self._requests, self._replies = self.process.stdin, self.process.stdout

    def send(self, command: str, arguments: Sequence[Any] | np.ndarray) -> None:
        # `receive` reports a dead worker.
        with suppress(BrokenPipeError):
            cloudpickle.dump((command, arguments[self.share]), self._requests)
            self._requests.flush()

    def receive(self) -> list[Any] | Exception:
        try:
            return pickle.load(self._replies)
        except (EOFError, pickle.UnpicklingError):
            return RuntimeError(f"An environment's worker process ended with status {self.process.wait()}.")

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self._replies.close()
        with suppress(BrokenPipeError):
            self._requests.close()


class EnvPool(VecEnv):
    """Environments with array observations, spread over `workers` processes (by default one for each core)."""

    def __init__(self, factories: Sequence[Callable[[], gym.Env]], workers: int | None = None) -> None:
        self.num_envs = count = len(factories)
        workers = min(workers or usable_cores(), count)
        self._workers = [_Worker(slice(i * count // workers, (i + 1) * count // workers)) for i in range(workers)]
        try:
            super().__init__(count, *self._ask("build", factories)[0])
        except BaseException:
            self.close()
            raise

    def reset(self) -> np.ndarray:
        observations = self._ask("reset", self._seeds)
        self._reset_seeds()
        return np.stack(observations)

    def step_async(self, actions: np.ndarray) -> None:
        self._send("step", actions)

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = zip(*self._receive(), strict=True)
        return np.stack(observations), np.array(rewards, np.float32), np.array(dones, bool), list(infos)

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return self._apply(lambda env: env.get_wrapper_attr(attr_name), indices)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self._apply(lambda env: env.set_wrapper_attr(attr_name, value), indices)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        return self._apply(lambda env: env.get_wrapper_attr(method_name)(*args, **kwargs), indices)

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        def is_wrapped(env: gym.Env) -> bool:
            while isinstance(env, gym.Wrapper) and not isinstance(env, wrapper_class):
                env = env.env
            return isinstance(env, wrapper_class)

        return self._apply(is_wrapped, indices)

    def _apply(self, function: Callable[[gym.Env], Any], indices: VecEnvIndices) -> list[Any]:
        chosen = list(self._get_indices(indices))
        results = self._ask("apply", [function if i in chosen else None for i in range(self.num_envs)])
        return [results[i] for i in chosen]

    def _ask(self, command: str, arguments: Sequence[Any]) -> list[Any]:
        self._send(command, arguments)
        return self._receive()

    def _send(self, command: str, arguments: Sequence[Any] | np.ndarray) -> None:
        for worker in self._workers:
            worker.send(command, arguments)

    def _receive(self) -> list[Any]:
        # Hear every worker out before raising, or the next command would read a stale reply.
        results = []
        for reply in [worker.receive() for worker in self._workers]:
            if isinstance(reply, Exception):
                raise reply
            results += reply
        return results
