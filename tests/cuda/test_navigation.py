from types import SimpleNamespace

import numba
import numpy as np
import pytest
import torch

from saferl_dual import make_navigation
from saferl_dual.envs.kernels.gpu import cuda
from saferl_dual.tasks.navigation.env import NavigationBatch
from saferl_dual.tasks.navigation.sim import cpu
from saferl_dual.tasks.navigation.sim import cuda as launcher
from tests.cuda.pretend import GPU, OnTheCpu, pretend_gpu
from tests.navigation.worlds import OFFICE

pytestmark = pytest.mark.cuda


@pytest.mark.slow
def test_the_kernels_compile(monkeypatch):
    one = make_navigation(OFFICE).simulator
    one._rays = one._rays[:, :, ::2]
    start = one.atlas, one.worlds, np.uint64(0), one.observations, one._rays
    step = one.atlas, one.worlds, *[one.observations] * 4, one._rays
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: SimpleNamespace(compute_capability=(9, 0)))
    for kernel, arguments in ((launcher.start_all, start), (launcher.step_all, step)):
        code, _ = cuda.compile_ptx(kernel, tuple(map(numba.typeof, arguments)), cc=(9, 0))
        assert ".entry" in code
        assert ".extern" not in code


@pytest.mark.slow
def test_a_step_stays_on_the_gpu_and_a_state_moves_to_it(monkeypatch):
    site = make_navigation(OFFICE).site
    actions = torch.rand(4, 2)
    here = NavigationBatch(site, 4)
    here.reset(0)
    monkeypatch.setattr(launcher, "step_all", OnTheCpu(cpu._step_all))
    with pretend_gpu() as gpu:
        there = NavigationBatch(site, 4)
        there.configure(["cost"], GPU)
        there.load_state_dict(here.state_dict())
        sent = actions.to(GPU)
        gpu.crossings.clear()
        scan = there.step(sent).observation["scan"]
        assert (gpu.crossings, scan.device) == ([], GPU)
        assert scan.cpu().tolist() == here.step(actions).observation["scan"].tolist()
