"""An SB3 VecEnv that runs a few processes, with many environments in each.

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
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import pairwise
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn

from saferl_dual.errors import InputError, WorkerError
from saferl_dual.hardware import usable_cores

_TIMEOUT_VARIABLE = "SAFERL_DUAL_TIMEOUT"
# A worker gets this much longer for its first answer, which waits for its imports.
_IMPORT_SECONDS = 60


def _timeout() -> float:
    text = os.environ.get(_TIMEOUT_VARIABLE, "60")
    with suppress(ValueError):
        if 0 < float(text) < 1e9:
            return float(text)
    raise InputError(f"{_TIMEOUT_VARIABLE} must be a number of seconds above 0, not {text!r}.")


class _Worker:
    """The parent's handle on one worker process, which runs the environments with the indices in `share`."""

    def __init__(self, share: slice) -> None:
        self.share = share
        self._is_busy = False
        self._timeout = _timeout()
        variables = {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        # It gets a process group of its own, so that whatever its environments start can be ended with it.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "saferl_dual.envs.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **variables},
            start_new_session=True,
        )
        assert self.process.stdin and self.process.stdout
        self._requests = self.process.stdin
        self._replies = self.process.stdout
        self.close = weakref.finalize(self, _end, self.process, _start_guard(self.process))

    def send(self, command: str, arguments: Sequence[Any] | np.ndarray) -> None:
        """Send a command of `worker.Group`, with this worker's share of the arguments."""
        try:
            request = cloudpickle.dumps((command, arguments[self.share]))
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(
                f"The environment's factory cannot be sent to a worker process: {error}. Let it make all that it "
                "needs when it is called, or build the environments yourself and pass a VecEnv."
            ) from error
        self._command = command
        self._is_busy = True
        # `receive` reports a dead worker.
        with suppress(OSError, ValueError):
            pickle.dump(request, self._requests)
            self._requests.flush()

    def receive(self) -> list[Any] | Exception:
        """Return the reply to the last command, or the error that the caller should raise."""
        who = f"The worker process of environments {self.share.start} to {self.share.stop - 1}"
        timeout = self._timeout
        if self._command == "build":
            timeout += _IMPORT_SECONDS
        if self._is_silent_for(timeout):
            self.process.kill()
            self.close()
            return WorkerError(
                f"{who} hung: {self._command} gave no answer in {timeout:g} s, so it was ended. If your environment "
                f"is just slow, set the variable {_TIMEOUT_VARIABLE} to more seconds."
            )
        try:
            reply = pickle.load(self._replies)
        except (EOFError, ValueError, pickle.UnpicklingError):
            self.close()
            return WorkerError(
                f"{who} crashed in {self._command}: it ended with status {self._exit_status()}. Step one instance of "
                "the environment by itself to find the fault, and see whether memory ran out."
            )
        self._is_busy = False
        return reply

    def release(self) -> None:
        """Close its environments. Within `reusing_workers`, the process then waits for new ones."""
        idle = _IDLE_WORKERS.get()
        if idle is not None and self.close.alive and not self._is_busy:
            self.send("build", [])
            if not isinstance(self.receive(), Exception):
                idle.append(self)
                return
        self.close()

    def _is_silent_for(self, seconds: float) -> bool:
        # On Windows, `select` does not work on pipes.
        if os.name != "posix" or self._replies.closed:
            return False
        readable, _, _ = select.select([self._replies], [], [], seconds)
        return not readable

    def _exit_status(self) -> str:
        status = self.process.returncode
        if status < 0:
            return f"{status} ({signal.strsignal(-status)})"
        return str(status)


_IDLE_WORKERS: ContextVar[list[_Worker] | None] = ContextVar("idle_workers", default=None)


@contextmanager
def reusing_workers() -> Iterator[None]:
    """Within the block, a new pool takes over the processes of closed ones. A simulator may take seconds to import."""
    idle: list[_Worker] = []
    token = _IDLE_WORKERS.set(idle)
    try:
        yield
    finally:
        _IDLE_WORKERS.reset(token)
        for worker in idle:
            worker.close()


def _worker_for(share: slice) -> _Worker:
    idle = _IDLE_WORKERS.get()
    if not idle:
        return _Worker(share)
    worker = idle.pop()
    worker.share = share
    return worker


def _start_guard(worker: subprocess.Popen) -> subprocess.Popen | None:
    """Start a shell that kills the worker's process group once this process has died, in whatever way."""
    if os.name != "posix":
        return None
    # `read` returns when the pipe from this process closes.
    script = f"read _; sleep 1; kill -9 -{worker.pid} 2> /dev/null"
    return subprocess.Popen(["sh", "-c", script], stdin=subprocess.PIPE, start_new_session=True)


def _end(worker: subprocess.Popen, guard: subprocess.Popen | None) -> None:
    """Close the worker's input, give it a moment to close its environments, and then kill its process group."""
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
            batch = {}
            for key, part in space.items():
                batch[key] = _stacked([observation[key] for observation in observations], part)
            return batch
        return np.array(observations, space.dtype).reshape(len(observations), *(space.shape or ()))
    except (KeyError, IndexError, TypeError, ValueError):
        raise InputError(f"An observation, {observations[0]!r}, does not fit the observation_space, {space}.") from None


class EnvPool(VecEnv):
    """Environments spread over `workers` processes (by default one for each core)."""

    def __init__(self, factories: Sequence[Callable[[], gym.Env]], workers: int | None = None) -> None:
        self.num_envs = len(factories)
        workers = min(workers or usable_cores(), self.num_envs)
        bounds = [index * self.num_envs // workers for index in range(workers + 1)]
        self._workers = [_worker_for(slice(start, stop)) for start, stop in pairwise(bounds)]
        try:
            observation_space, action_space = self._ask("build", factories)[0]
            super().__init__(self.num_envs, observation_space, action_space)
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
        while self._workers:
            self._workers.pop().release()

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
        """Call the function on each chosen environment, in its worker, and return the results."""
        chosen = list(self._get_indices(indices))
        results = self._ask("apply", [function if i in chosen else None for i in range(self.num_envs)])
        return [results[i] for i in chosen]

    def _ask(self, command: str, arguments: Sequence[Any]) -> list[Any]:
        self._send(command, arguments)
        return self._receive()

    def _send(self, command: str, arguments: Sequence[Any] | np.ndarray) -> None:
        if not self._workers:
            raise WorkerError("These environments are closed. Make new ones.")
        for worker in self._workers:
            worker.send(command, arguments)

    def _receive(self) -> list[Any]:
        # Read every reply before raising, or the next command would read a stale one.
        replies = [worker.receive() for worker in self._workers]
        results = []
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
            results += reply
        return results
