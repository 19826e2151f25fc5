import os
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from saferl_dual.envs.pool import EnvPool, reusing_workers
from saferl_dual.envs.registry import resolve
from saferl_dual.errors import WorkerError
from tests.toys import Coin, Corridor, Rewritten, with_child, without_cost


def test_attributes_reach_each_environment():
    with closing(EnvPool([Coin] * 3, workers=2)) as pool:
        pool.set_attr("risk", 1.0, [2])
        assert pool.get_attr("risk") == [0.05, 0.05, 1.0]


def test_an_environments_error_reaches_the_caller():
    with closing(EnvPool([without_cost, lambda: Rewritten(Coin(), lambda *_: 1 / 0)], workers=2)) as pool:
        pool.reset()
        with pytest.raises(ZeroDivisionError):
            pool.step(np.zeros((2, 1)))
        assert pool.reset().shape == (2, 1)


def test_a_dead_worker_is_reported_and_none_is_left_behind():
    with closing(EnvPool([Coin] * 2, workers=2)) as pool:
        processes = [worker.process for worker in pool._workers]
        processes[0].kill()
        with pytest.raises(RuntimeError, match="ended with status -9"):
            pool.reset()
    assert all(process.poll() is not None for process in processes)


def is_running(pid):
    with suppress(FileNotFoundError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def ends_soon(pid):
    return any(time.sleep(0.05) or not is_running(pid) for _ in range(100))


def test_a_hung_worker_is_reported_and_ended_with_what_it_started(monkeypatch):
    monkeypatch.setenv("SAFERL_DUAL_TIMEOUT", "2")
    with closing(EnvPool([with_child])) as pool:
        pool.reset()
        pids = [pool._workers[0].process.pid, *pool.get_attr("child")]
        assert all(map(is_running, pids))
        with pytest.raises(WorkerError, match=r"hung.*SAFERL_DUAL_TIMEOUT"):
            pool.step(np.zeros((1, 1)))
        assert all(map(ends_soon, pids))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGHUP])
def test_neither_a_hung_worker_nor_its_child_outlives_the_parent(number):
    code = (
        "import signal, time; from saferl_dual.envs.pool import EnvPool; from tests.toys import with_child\n"
        "signal.signal(signal.SIGHUP, signal.SIG_DFL); pool = EnvPool([with_child]); pool.reset()\n"
        "pids = pool._workers[0].process.pid, *pool.get_attr('child'); pool.step_async([[0]]); time.sleep(0.2)\n"
        "print(*pids, flush=True); time.sleep(100)"
    )
    with subprocess.Popen(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]
    ) as parent:
        pids = list(map(int, parent.stdout.readline().split()))
        assert list(map(is_running, pids)) == [True, True]
        parent.send_signal(number)
    assert all(map(ends_soon, pids))


def test_an_id_that_this_process_registered_runs_in_workers_with_six_values():
    gym.register(
        "Six-v0", lambda: Rewritten(Coin(horizon=9), lambda *step: (*step[:2], 2.0, *step[2:])), max_episode_steps=1
    )
    with closing(resolve("Six-v0", None).make(2, 0)) as pool:
        pool.reset()
        _, _, done, infos = pool.step(np.zeros((2, 1)))
        assert (type(pool), done.all(), infos[0]["cost"]) == (EnvPool, True, 2)


def test_workers_are_reused_within_a_block_with_new_environments_and_ended_after_it():
    def process_and_clock():
        with closing(EnvPool([Corridor], workers=1)) as pool:
            had_begun = pool.apply(lambda env: hasattr(env, "clock"))[0]
            pool.reset()
            return pool.apply(lambda _: os.getpid())[0], had_begun

    with reusing_workers():
        first = process_and_clock()
        second = process_and_clock()
    assert first == second == (first[0], False)
    with pytest.raises(ProcessLookupError):
        os.kill(first[0], 0)
