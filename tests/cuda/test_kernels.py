import os
import pickle
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numba
import numpy as np
import pytest
from numba import cuda

from saferl_dual.sim.cuda import start_all, step_all
from saferl_dual.sim.simulator import Simulator
from saferl_dual.sim.tasks import TASKS
from tests.sim.mirror import reckless

pytestmark = pytest.mark.cuda


def signatures(task):
    one = Simulator(task, 2)
    start = (one.packed_task, one.worlds, np.uint64(0), one.observations)
    step = (one.packed_task, one.worlds, np.zeros((2, 2), np.float32), 1, one.outcomes, *[one.observations] * 2)
    return tuple(tuple(map(numba.typeof, arguments)) for arguments in (start, step))


@pytest.mark.parametrize("major", [8, 9])
def test_every_tasks_kernels_compile(major, monkeypatch):
    """Tasks are data, so all have the same two kernels."""
    [shared] = {signatures(task) for task in TASKS.values()}
    card = SimpleNamespace(compute_capability=(major, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: card)
    for kernel, signature in zip((start_all, step_all), shared, strict=True):
        code, _ = cuda.compile_ptx(kernel, signature, cc=(major, 0))
        assert f".target sm_{major}0" in code
        assert ".entry" in code
        # Nothing is left to link, such as an allocator.
        assert ".extern" not in code


def eventful_worlds(task, decisions=4):
    """A world about to reach a goal, one about to pay, one about to touch a solid, and one whose time runs out."""
    simulator, rng, history = Simulator(task, 12), np.random.default_rng(0), []
    simulator.reset(0)
    for _ in range(150):
        before = simulator.worlds.copy()
        actions = np.array([reckless(row, task, rng) for row in simulator.observations])
        simulator.step(actions, 2)
        events = (simulator.outcomes["goals"] > 0, simulator.outcomes["cost"] > 0, simulator.worlds["room"] < 0)
        history.append((before, actions, np.array(events)))
    worlds, actions, events = map(np.array, zip(*history, strict=True))
    moments = [
        np.unravel_index(events[:-decisions, kind].argmax(), events[:-decisions, kind].shape) for kind in range(3)
    ]
    chosen = Simulator(task, 4)
    for row, moment in enumerate([*moments, (100, 0)]):
        chosen.worlds[row] = worlds[moment]
    chosen.worlds["clock"][3] = task.horizon - 3
    return chosen, np.stack([actions[t : t + decisions, i] for t, i in [*moments, (100, 0)]], 1)


def test_the_cuda_simulator_matches_the_cpu_step_for_step(tmp_path):
    cases = {name: eventful_worlds(task) for name, task in TASKS.items()}
    path = tmp_path / "cases.pickle"
    path.write_bytes(pickle.dumps({name: (cpu.state_dict(), actions) for name, (cpu, actions) in cases.items()}))
    switches = {"NUMBA_ENABLE_CUDASIM": "1", "NUMBA_DISABLE_JIT": "1", "PYTHONWARNINGS": "ignore"}
    command = [sys.executable, "-m", "tests.cuda.simulated", path]
    subprocess.run(command, env=os.environ | switches, cwd=Path(__file__).parents[2], check=True)

    happened = dict.fromkeys(("goals", "cost", "truncated"), 0)
    for name, (first, *steps) in pickle.loads(path.read_bytes()).items():
        (cpu, actions), fresh = cases[name], Simulator(TASKS[name], 4)
        fresh.reset(7)
        assert first["observation"] == pytest.approx(fresh.observations, abs=1e-6), name
        for action, simulated in zip(actions, steps, strict=True):
            cpu.step(action, 2)
            for key, expected in cpu.latest().items():
                assert simulated[key].astype(float) == pytest.approx(expected.astype(float), abs=1e-5), (name, key)
            happened = {key: count + simulated[key].any() for key, count in happened.items()}
    assert min(happened.values()) >= 12
