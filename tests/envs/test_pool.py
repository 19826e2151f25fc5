from contextlib import closing

import numpy as np
import pytest

from saferl_dual.envs.pool import EnvPool
from tests.toys import Coin, Rewritten, without_cost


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
