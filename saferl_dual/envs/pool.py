"""An SB3 VecEnv over a few processes with many environments each.

SB3's SubprocVecEnv starts one process for each environment, each of which imports torch and the user's main module.
These workers import neither, so they start fast, stay small, and need no `if __name__ == "__main__"` guard.
"""

import os
import pickle
import select
import signal
import subprocess
import sys
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn

from saferl_dual.errors import InputError, WorkerError
from saferl_dual.hardware import usable_cores

_TIMEOUT_VARIABLE = "SAFERL_DUAL_TIMEOUT"


def _patience() -> float:
    text = os.environ.get(_TIMEOUT_VARIABLE, "60")
    with suppress(ValueError):
        if 0 < float(text) < 1e9:
            return float(text)
    raise InputError(f"{_TIMEOUT_VARIABLE} must be a number of seconds above 0, not {text!r}.")


class _Worker:
    def __init__(self, share: slice) -> None:
        self.share, self._patience = share, _patience()
        variables = {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        # In a process group of its own, so that whatever its environments start can be ended with it.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "saferl_dual.envs.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **variables},
            start_new_session=True,
        )
        assert self.process.stdin and self.process.stdout
        self._requests, self._replies = self.process.stdin, self.process.stdout
        self.close = weakref.finalize(self, _end, self.process, _guard(self.process))

    def send(self, command: str, arguments: Sequence[Any] | np.ndarray) -> None:
        try:
            request = cloudpickle.dumps((command, arguments[self.share]))
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(
                f"The environment's factory cannot be sent to a worker process: {error}. Let it make all that it "
                "needs when it is called, or build the copies yourself and pass a VecEnv."
            ) from error
        self._command = command
        # `receive` reports a dead worker.
        with suppress(OSError, ValueError):
            pickle.dump(request, self._requests)
            self._requests.flush()

    def receive(self) -> list[Any] | Exception:
        who = f"The worker process of environments {self.share.start} to {self.share.stop - 1}"
        # A first answer also waits for the imports.
        patience = self._patience + (60 if self._command == "build" else 0)
        if os.name == "posix" and not self._replies.closed and not select.select([self._replies], [], [], patience)[0]:
            self.process.kill()
            self.close()
            return WorkerError(
                f"{who} hung: {self._command} gave no answer in {patience:g} s, so it was ended. If your environment "
                f"is just slow, set the variable {_TIMEOUT_VARIABLE} to more seconds."
            )
        try:
            return pickle.load(self._replies)
        except (EOFError, ValueError, pickle.UnpicklingError):
            self.close()
            status = self.process.returncode
            cause = f" ({signal.strsignal(-status)})" if status < 0 else ""
            return WorkerError(
                f"{who} crashed in {self._command}: it ended with status {status}{cause}. Step one copy of the "
                "environment by itself to find the fault, and see whether memory ran out."
            )


def _guard(worker: subprocess.Popen) -> subprocess.Popen | None:
    """A shell that ends the worker's group, hung or not, when its input closes: however this process dies."""
    words = ["sh", "-c", f"read _; sleep 1; kill -9 -{worker.pid} 2> /dev/null"]
    return subprocess.Popen(words, stdin=subprocess.PIPE, start_new_session=True) if os.name == "posix" else None


def _end(worker: subprocess.Popen, guard: subprocess.Popen | None) -> None:
    """A worker whose input closes has a moment to close its environments."""
    assert worker.stdin and worker.stdout
    with suppress(OSError):
        worker.stdin.close()
    worker.stdout.close()
    with suppress(subprocess.TimeoutExpired):
        worker.wait(2)
    if guard:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(worker.pid, signal.SIGKILL)
        guard.kill()
        guard.communicate()
    worker.kill()
    worker.wait()


def _stacked(observations: Sequence[Any], space: gym.Space) -> Any:
    try:
        if isinstance(space, gym.spaces.Dict):
            return {key: _stacked([each[key] for each in observations], part) for key, part in space.items()}
        return np.array(observations, space.dtype).reshape(len(observations), *(space.shape or ()))
    except (KeyError, IndexError, TypeError, ValueError):
        raise InputError(f"An observation, {observations[0]!r}, does not fit the observation_space, {space}.") from None


class EnvPool(VecEnv):
    """Environments spread over `workers` processes (by default one for each core)."""

    def __init__(self, factories: Sequence[Callable[[], gym.Env]], workers: int | None = None) -> None:
        self.num_envs = count = len(factories)
        workers = min(workers or usable_cores(), count)
        self._workers = [_Worker(slice(i * count // workers, (i + 1) * count // workers)) for i in range(workers)]
        try:
            super().__init__(count, *self._ask("build", factories)[0])
        except BaseException:
            self.close()
            raise

    def reset(self) -> Any:
        observations = self._ask("reset", self._seeds)
        self._reset_seeds()
        return _stacked(observations, self.observation_space)

    def step_async(self, actions: np.ndarray) -> None:
        self._send("step", actions)

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = zip(*self._receive(), strict=True)
        return (
            _stacked(observations, self.observation_space),
            np.array(rewards, np.float32).reshape(-1),
            np.array(dones, bool),
            list(infos),
        )

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return self.apply(lambda env: env.get_wrapper_attr(attr_name), indices)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self.apply(lambda env: env.set_wrapper_attr(attr_name, value), indices)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        return self.apply(lambda env: env.get_wrapper_attr(method_name)(*args, **kwargs), indices)

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        def is_wrapped(env: gym.Env) -> bool:
            while isinstance(env, gym.Wrapper) and not isinstance(env, wrapper_class):
                env = env.env
            return isinstance(env, wrapper_class)

        return self.apply(is_wrapped, indices)

    def apply(self, function: Callable[[gym.Env], Any], indices: VecEnvIndices = None) -> list[Any]:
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
