"""A process that steps a few environments for `pool.EnvPool`. It ends when its input closes."""

import os
import pickle
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import cloudpickle
import gymnasium as gym

from saferl_dual.errors import InputError


class Group:
    """The commands that a worker answers. Each but `close` returns one entry for each environment."""

    def __init__(self) -> None:
        self.envs: list[gym.Env] = []

    def build(self, factories: Sequence[Callable[[], gym.Env]]) -> list[Any]:
        self.close()
        self.envs = [make_env() for make_env in factories]
        distinct = {id(env.unwrapped) for env in self.envs}
        if len(distinct) < len(self.envs):
            raise InputError("The factory returns the same environment each time. Let each call make a new one.")
        return [(env.observation_space, env.action_space) for env in self.envs]

    def close(self) -> None:
        while self.envs:
            with suppress(Exception):
                self.envs.pop().close()

    def reset(self, seeds: Sequence[int | None]) -> list[Any]:
        return [env.reset(seed=seed)[0] for env, seed in zip(self.envs, seeds, strict=True)]

    def step(self, actions: Sequence[Any]) -> list[Any]:
        results = []
        for env, action in zip(self.envs, actions, strict=True):
            observation, reward, terminated, truncated, info = env.step(action)
            info["TimeLimit.truncated"] = truncated and not terminated
            if terminated or truncated:
                info["terminal_observation"] = observation
                observation, _ = env.reset()
            results.append((observation, reward, terminated or truncated, info))
        return results

    def apply(self, functions: Sequence[Callable[[gym.Env], Any] | None]) -> list[Any]:
        results = [None] * len(self.envs)
        for index, function in enumerate(functions):
            if function is not None:
                results[index] = function(self.envs[index])
        return results


def _can_be_sent(value: Any) -> bool:
    try:
        pickle.loads(cloudpickle.dumps(value))
    except Exception:
        return False
    return True


def _packed(reply: Any) -> bytes:
    """Pickle a reply. An error that cannot be pickled becomes its text, and such an entry of an info is left out."""
    if isinstance(reply, Exception):
        if not _can_be_sent(reply):
            reply = RuntimeError(*getattr(reply, "__notes__", []))
        return cloudpickle.dumps(reply)
    with suppress(Exception):
        return cloudpickle.dumps(reply)
    steps = []
    for *step, info in reply:
        sendable_info = {key: value for key, value in info.items() if _can_be_sent(value)}
        steps.append((*step, sendable_info))
    return cloudpickle.dumps(steps)


def serve() -> None:
    # On Windows, Ctrl-C reaches this process too; the parent decides what follows.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Whatever an environment prints goes to standard error, and not into the replies.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    group = Group()
    try:
        while True:
            # A request is pickled twice, so that a factory whose module fails to import is reported like any error.
            request = pickle.load(sys.stdin.buffer)
            try:
                command, arguments = pickle.loads(request)
                reply = getattr(group, command)(arguments)
            except Exception as error:
                error.add_note(f"In a worker process:\n{traceback.format_exc()}")
                reply = error
            replies.write(_packed(reply))
            replies.flush()
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        group.close()
        os._exit(0)


if __name__ == "__main__":
    serve()
