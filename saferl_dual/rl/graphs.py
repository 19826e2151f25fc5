"""CUDA graphs. With small networks, starting each operation from Python takes longer than the GPU needs to do it."""

from collections.abc import Callable
from typing import Any

import torch

from saferl_dual.envs.batched import Observation
from saferl_dual.envs.spaces import map_observation, parts_of

# Kernels are compiled, and buffers made, in the first calls.
_PLAIN_CALLS = 2


class Graphed:
    """A function of tensors that is recorded once and then replayed. Each call overwrites the last one's result.

    It must take the same path every time, never wait for the GPU, and keep any state in tensors that stay in place.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._calls = function, 0

    def __call__(self, *arguments: Observation) -> Any:
        self._calls += 1
        if self._calls <= _PLAIN_CALLS:
            return self._function(*arguments)
        with torch.cuda.device(parts_of(arguments[0])[0].device):
            if self._calls == _PLAIN_CALLS + 1:
                self._inputs = [map_observation(torch.empty_like, each) for each in arguments]
                self._graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(self._graph, stream=torch.cuda.Stream()):
                    self._result = self._function(*self._inputs)
            for kept, given in zip(self._inputs, arguments, strict=True):
                map_observation(torch.Tensor.copy_, kept, given)
            self._graph.replay()
        return self._result
