import os
import pickle
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numba
import numpy as np
import pytest

from saferl_dual.envs.kernels.gpu import cuda
from saferl_dual.tasks.safety_gym.sim.arenas import ARENAS
from saferl_dual.tasks.safety_gym.sim.cpu import Simulator
from saferl_dual.tasks.safety_gym.sim.cuda import start_all, step_all
from tests.safety_gym.mirror import reckless

pytestmark = pytest.mark.cuda


def signatures(task):
    one = Simulator(task, 2)
    worlds = (one.packed_arena, np.zeros((2, 2), np.int32), np.zeros(2, np.int64))
    interleaved = np.asfortranarray(one.observations)
    start = (*worlds, np.uint64(0), interleaved)
    step = (*worlds, np.zeros((2, 2), np.float32), 1, False, one.outcomes, interleaved, one.observations)
    return tuple(tuple(map(numba.typeof, arguments)) for arguments in (start, step))


@pytest.mark.parametrize("major", [pytest.param(8, marks=pytest.mark.slow), 9])
def test_every_tasks_kernels_compile(major, monkeypatch):
    """Tasks are data, so all have the same two kernels."""
    [shared] = {signatures(task) for task in ARENAS.values()}
    gpu = SimpleNamespace(compute_capability=(major, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: gpu)
    for kernel, signature in zip((start_all, step_all), shared, strict=True):
        code, _ = cuda.compile_ptx(kernel, signature, cc=(major, 0))
        assert f".target sm_{major}0" in code
        assert ".entry" in code
        # Nothing is left to link, such as an allocator.
        assert ".extern" not in code
        # The world is in local memory, and the lidars are in float32.
        assert re.search(r"\.local \.align (8|16) .*\[\d{4}\]", code)
        assert "sqrt.rn.f32" in code


def eventful_moments(task, decisions=3):
    """States, actions and results on the CPU for four worlds: at a goal, a cost, a contact and the time limit."""
    scout = Simulator(task, 12)
    rng = np.random.default_rng(0)
    history = []
    scout.reset(0)
    for _ in range(120):
        before = scout.worlds.copy()
        actions = np.array([reckless(row, task, rng) for row in scout.observations])
        scout.step(actions, 2)
        history.append((before, actions, [scout.outcomes["goals"], scout.outcomes["cost"], scout.worlds["room"] < 0]))
    worlds, actions, events = map(np.array, zip(*history, strict=True))
    times, rows = np.array([divmod(events[:-decisions, kind].argmax(), 12) for kind in range(3)] + [(100, 0)]).T
    cpu = Simulator(task, 4)
    cpu.worlds[:] = worlds[times, rows]
    cpu.worlds["clock"][3] = task.horizon - 3
    for later in range(decisions):
        state = cpu.state_dict()
        cpu.step(actions[times + later, rows], 2, split=True)
        yield (
            state,
            actions[times + later, rows],
            {key: value.double().numpy().copy() for key, value in cpu.latest().items()},
        )


@pytest.mark.slow
def test_the_cuda_simulator_matches_the_cpu_step_for_step(tmp_path):
    cases = {name: list(eventful_moments(task)) for name, task in ARENAS.items()}
    path = tmp_path / "cases.pickle"
    path.write_bytes(pickle.dumps({name: [moment[:2] for moment in moments] for name, moments in cases.items()}))
    switches = {"NUMBA_ENABLE_CUDASIM": "1", "NUMBA_DISABLE_JIT": "1", "PYTHONWARNINGS": "ignore"}
    command = [sys.executable, "-m", "tests.cuda.simulated", path]
    subprocess.run(command, env=os.environ | switches, cwd=Path(__file__).parents[2], check=True, timeout=300)

    happened = dict.fromkeys(("goals", "cost", "truncated"), 0)
    for name, (first, *steps) in pickle.loads(path.read_bytes()).items():
        fresh = Simulator(ARENAS[name], 4)
        fresh.reset(7)
        assert first["observation"] == pytest.approx(fresh.observations, abs=1e-5), name
        for (*_, expected), simulated in zip(cases[name], steps, strict=True):
            for key in expected:
                assert simulated[key].astype(float) == pytest.approx(expected[key], abs=1e-5), (name, key)
            happened = {key: count + simulated[key].any() for key, count in happened.items()}
    assert min(happened.values()) >= 5
