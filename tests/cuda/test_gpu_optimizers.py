"""The optimisers that a graph can replay, against torch's Adam and the plain SOAP. They run on a CPU as well."""

from copy import deepcopy
from functools import partial

import pytest
import torch
from torch import nn

from saferl_dual.rl.ppo.gpu_optimizers import gpu_kind_of
from saferl_dual.rl.ppo.optimizer import ClippedOptimizer
from saferl_dual.soap import Soap, refresh_bases

pytestmark = pytest.mark.cuda
OPTIMIZERS = [partial(torch.optim.Adam, fused=True), partial(Soap, betas=(0.85, 0.95), joins_biases=True)]


def take_steps(optimizer, gradients):
    optimizer.begin()
    for gradient in gradients:
        optimizer.gradient.copy_(gradient)
        optimizer.step()


@pytest.mark.parametrize("make_optimizer", OPTIMIZERS)
def test_it_takes_the_plain_optimisers_steps(make_optimizer, monkeypatch):
    """The plain SOAP is made to find its eigenvectors at the same moments: at the first step, and after each update."""
    monkeypatch.setattr("saferl_dual.soap._REFRESH_EVERY", 1000)
    torch.manual_seed(0)
    networks = [nn.Linear(4, 5)]
    networks.append(deepcopy(networks[0]))
    before = nn.utils.parameters_to_vector(networks[0].parameters())
    plain, base = (ClippedOptimizer(make_optimizer(each.parameters(), lr=0.01), 2.0, None) for each in networks)
    first, *updates = torch.randn(4, 6, len(before))
    assert gpu_kind_of(base.optimizer) is None
    take_steps(plain, first)
    take_steps(base, first)

    replayable = gpu_kind_of(base.optimizer)(base)
    for index, gradients in enumerate(updates):
        for optimizer in (plain, replayable):
            optimizer.optimizer.param_groups[0]["lr"] = 0.02 / (1 + index)
            take_steps(optimizer, gradients)
        for target, values in replayable.from_host(replayable.for_host()):
            target.copy_(values)
        if isinstance(plain.optimizer, Soap):
            refresh_bases(plain.optimizer.state[networks[0].weight])

    expected, found = (nn.utils.parameters_to_vector(each.parameters()) for each in networks)
    assert (expected - before).abs().mean() > 0.01
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(base.optimizer.state_dict()["state"], plain.optimizer.state_dict()["state"])
