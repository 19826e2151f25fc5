"""A process that steps a few environments for `pool.EnvPool`. It ends when its standard input closes."""

import os
import pickle
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym


class Group:
    """The commands that a worker answers. Each returns one entry for each environment."""

    def __init__(self) -> None:
        self.envs: list[gym.Env] = []

    def build(self, factories: Sequence[Callable[[], gym.Env]]) -> list[Any]:
        self.envs = [make_env() for make_env in factories]
        return [(env.observation_space, env.action_space) for env in self.envs]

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
        return [function and function(env) for env, function in zip(self.envs, functions, strict=True)]


def serve() -> None:
    # Ctrl-C reaches the whole process group; the parent decides what follows.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Whatever an environment prints goes to standard error, and not into the replies.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    group = Group()
    try:
        while True:
            command, arguments = pickle.load(sys.stdin.buffer)
            try:
                reply = getattr(group, command)(arguments)
            except Exception as error:
                error.add_note(f"In a worker process:\n{traceback.format_exc()}")
                reply = error
            pickle.dump(reply, replies)
            replies.flush()
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        os._exit(0)


if __name__ == "__main__":
    serve()
