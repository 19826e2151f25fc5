"""The real `Graphed` on the stand-ins of recording.py, with small functions."""

import random
import warnings

import numpy as np
import pytest
import torch

from saferl_dual.errors import TrainingWarning
from saferl_dual.rl.graphs import CHECKED_CALLS, WARM_UP_CALLS, ChangedTensors, Graphed, GraphSwitch
from tests.cuda.pretend import GPU, pretend_gpu

pytestmark = pytest.mark.cuda
CALLS = 7


class Walk:
    """A function with a result, a side effect and random numbers. The subclasses each break one rule of a capture."""

    def __init__(self):
        self.position = torch.zeros(3, device=GPU)
        self.weight = torch.ones(3, device=GPU, requires_grad=True)
        self.weight.grad = torch.zeros(3, device=GPU)
        self.scale = 1.0

    def __call__(self, push):
        self.position += push + torch.randn(3, device=GPU)
        loss = (self.weight * self.position).sum()
        loss.backward()
        return self.finish(loss)

    def finish(self, loss):
        return loss.detach()


class Waits(Walk):
    def finish(self, loss):
        return loss.detach() * loss.item()


class RaisesInCapture(Walk):
    def finish(self, loss):
        if torch.cuda.current_stream().recorder:
            raise MemoryError("no room for the graph")
        return loss.detach()


class KeepsNodes(Walk):
    def __init__(self):
        super().__init__()
        self(torch.zeros(3, device=GPU))

    def finish(self, loss):
        self.loss = loss
        return loss.detach()


class BakesResult(Walk):
    def finish(self, loss):
        return loss.detach() * self.scale


class BakesSideEffect(Walk):
    def finish(self, loss):
        self.position *= self.scale
        return loss.detach()


class DrawsOnTheHost(Walk):
    def finish(self, loss):
        return loss.detach() + random.random() + np.random.rand()


def history(kind, is_graphed):
    """All that the calls gave and left behind, the warnings, and the number of replays."""
    with pretend_gpu() as gpu, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", TrainingWarning)
        torch.manual_seed(0)
        random.seed(0)
        np.random.seed(0)
        walk = kind()
        function = walk
        if is_graphed:
            function = Graphed("walk", walk, ChangedTensors([walk.position, walk.weight.grad]), GraphSwitch(GPU))
        seen = []
        for call in range(CALLS):
            walk.scale = 1.0 + call
            result = function(torch.full((3,), float(call), device=GPU))
            seen.append([result.tolist(), walk.position.tolist(), walk.weight.grad.tolist()])
        seen.append([torch.rand(1, device=GPU).item(), torch.rand(1).item(), random.random(), np.random.rand()])
        assert torch.cuda.current_stream() is gpu.driver.default_stream
    return seen, [str(each.message) for each in caught if each.category is TrainingWarning], gpu.driver.replays


def test_replays_give_what_plain_calls_give():
    seen, messages, replays = history(Walk, is_graphed=True)
    assert seen == history(Walk, is_graphed=False)[0]
    assert messages == []
    assert replays == CALLS - WARM_UP_CALLS


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        (Waits, "could not be captured"),
        (RaisesInCapture, "no room for the graph"),
        (KeepsNodes, "could not be captured"),
        (BakesResult, "did not match"),
        (BakesSideEffect, "did not match"),
        (DrawsOnTheHost, "did not match"),
    ],
)
def test_a_graph_that_fails_does_no_harm_and_is_reported_once(kind, reason):
    seen, messages, replays = history(kind, is_graphed=True)
    assert seen == history(kind, is_graphed=False)[0]
    assert len(messages) == 1
    assert "without CUDA graphs" in messages[0]
    assert reason in messages[0]
    assert replays <= CHECKED_CALLS


def test_the_warm_up_is_on_the_stream_of_the_capture():
    streams = []

    def double(values):
        streams.append(torch.cuda.current_stream())
        return 2 * values

    with pretend_gpu() as gpu:
        graphed = Graphed("double", double, ChangedTensors([]), GraphSwitch(GPU))
        for _ in range(WARM_UP_CALLS + 1):
            graphed(torch.ones(1, device=GPU))
    capture_stream = streams[WARM_UP_CALLS]
    assert streams[:WARM_UP_CALLS] == [capture_stream] * WARM_UP_CALLS
    assert capture_stream is not gpu.driver.default_stream


def test_an_error_of_the_function_itself_is_raised():
    def invert(values):
        if len(values) > 1:
            raise ValueError("too many")
        return 1 / values

    with pretend_gpu():
        graphed = Graphed("inverse", invert, ChangedTensors([]), GraphSwitch(GPU))
        for _ in range(WARM_UP_CALLS):
            graphed(torch.ones(1, device=GPU))
        with pytest.raises(ValueError, match="too many"):
            graphed(torch.ones(2, device=GPU))
