import pytest
import torch

from saferl_dual.supervised.batches import Batches
from tests.cuda.pretend import GPU, pretend_gpu

pytestmark = pytest.mark.cuda


def test_a_function_that_draws_on_the_gpu_is_measured_on_the_same_batches_each_time():
    with pretend_gpu() as gpu:
        batches = Batches("data", lambda: torch.rand(3, device=GPU), None, torch.zeros(1, device=GPU), draws=2)
        first = [batch[0].tolist() for batch in batches.whole()]
        batches.next()
        training_state = gpu.generator.get_state()
        second = [batch[0].tolist() for batch in batches.whole()]
        assert gpu.generator.get_state().equal(training_state)
    assert first == second
    assert first[0] != first[1]
