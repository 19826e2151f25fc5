"""CUDA graphs. With small networks, starting each operation from Python takes longer than the GPU needs to do it.

A graph is used only after its replays have given exactly what plain calls give. Otherwise the work goes on without.
"""

import random
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from copy import deepcopy
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from saferl_dual.envs.batched import Observation
from saferl_dual.envs.spaces import map_observation
from saferl_dual.errors import TrainingWarning

# Kernels are compiled, and buffers allocated, in the first calls.
WARM_UP_CALLS = 2
# A Python value that was baked in at the capture is still right in that call, so the next call is checked too.
CHECKED_CALLS = 2


class SideEffects(Protocol):
    """What a function changes, apart from the global random generators."""

    def undone(self) -> AbstractContextManager[None]:
        """Return a context manager that puts everything back on exit, in the same tensors."""
        ...

    def outcome(self) -> Any:
        """Return what a replay and a plain call must leave equal: tensors or arrays, in lists or dicts."""
        ...


class ChangedTensors:
    """The side effects of a function that only changes these tensors in place."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._tensors = tensors

    @contextmanager
    def undone(self) -> Iterator[None]:
        saved = [tensor.clone() for tensor in self._tensors]
        try:
            yield
        finally:
            for tensor, values in zip(self._tensors, saved, strict=True):
                tensor.copy_(values)

    def outcome(self) -> Sequence[Tensor]:
        return self._tensors


class GraphSwitch:
    """The switch that the graphs of one model share. The first graph that fails turns them all off."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.is_on = True

    def turn_off(self, reason: str, error: Exception) -> None:
        self.is_on = False
        detail = " ".join(str(error).split())
        warnings.warn(
            f"Going on without CUDA graphs, which is slower but gives the same results. {reason} "
            f"({type(error).__name__}: {detail})",
            TrainingWarning,
            stacklevel=1,
        )


class Graphed:
    """A function of tensors that is captured once and then replayed. Each call may overwrite the last one's result.

    To be replayed, the function must take the same path every time, never wait for the GPU, keep its state in tensors
    that stay in place, and leave no autograd graph alive. Whether or not it does, each call takes effect just once.

    :param name: what the function does, for the warning.
    """

    def __init__(self, name: str, function: Callable[..., Any], effects: SideEffects, switch: GraphSwitch) -> None:
        self._name = name
        self._function = function
        self._effects = effects
        self._switch = switch
        self._device = switch.device
        self._stream = torch.cuda.Stream(self._device)
        self._graph: torch.cuda.CUDAGraph | None = None
        self._calls = 0

    def __call__(self, *arguments: Observation) -> Any:
        if not self._switch.is_on:
            return self._function(*arguments)
        self._calls += 1
        with torch.cuda.device(self._device):
            if self._calls <= WARM_UP_CALLS:
                return self._warm_up(arguments)
            if self._calls <= WARM_UP_CALLS + CHECKED_CALLS:
                return self._check(arguments)
            return self._replay(arguments)

    def _warm_up(self, arguments: Sequence[Observation]) -> Any:
        """Make a plain call on the capture's stream, since workspaces and autograd nodes belong to a stream."""
        main_stream = torch.cuda.current_stream()
        self._stream.wait_stream(main_stream)
        with torch.cuda.stream(self._stream):
            result = self._function(*arguments)
        main_stream.wait_stream(self._stream)
        return result

    def _check(self, arguments: Sequence[Observation]) -> Any:
        """Compare a replay with a plain call from the same state. Only the plain call takes effect."""
        try:
            replayed = self._try_replay(arguments)
        except Exception as error:
            self._switch.turn_off(f"The {self._name} could not be captured and replayed.", error)
            return self._function(*arguments)

        result = self._function(*arguments)
        try:
            torch.testing.assert_close(replayed, self._outcome(result), rtol=0, atol=0, equal_nan=True)
        except Exception as error:
            self._switch.turn_off(f"A replay of the {self._name} did not match the plain call.", error)
        return result

    def _try_replay(self, arguments: Sequence[Observation]) -> dict[str, Any]:
        """Return a copy of a replay's outcome. Undo the replay, and what the capture changed on the host."""
        if self._graph is None:
            with _random_draws_undone(self._device), self._effects.undone():
                self._capture(arguments)
        with _random_draws_undone(self._device), self._effects.undone():
            return deepcopy(self._outcome(self._replay(arguments)))

    def _outcome(self, result: Any) -> dict[str, Any]:
        return {"result": result, "side effects": self._effects.outcome()}

    def _capture(self, arguments: Sequence[Observation]) -> None:
        self._inputs = [map_observation(torch.clone, each) for each in arguments]
        graph = torch.cuda.CUDAGraph()
        try:
            # After a failure, torch.cuda.graph leaves its stream current. The outer context switches back.
            with torch.cuda.stream(self._stream), torch.cuda.graph(graph, stream=self._stream):
                self._result = self._function(*self._inputs)
        except Exception:
            _end_generator_capture(self._device)
            raise
        self._graph = graph

    def _replay(self, arguments: Sequence[Observation]) -> Any:
        assert self._graph is not None
        for kept, given in zip(self._inputs, arguments, strict=True):
            map_observation(Tensor.copy_, kept, given)
        self._graph.replay()
        return self._result


@contextmanager
def _random_draws_undone(device: torch.device) -> Iterator[None]:
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    try:
        with torch.random.fork_rng([device], device_type="cuda"):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _end_generator_capture(device: torch.device) -> None:
    """A failed capture leaves the GPU's random generator in capture mode, where it refuses every plain draw.

    A capture that succeeds takes it out of that mode.
    """
    stream = torch.cuda.Stream(device)
    with torch.cuda.stream(stream), torch.cuda.graph(torch.cuda.CUDAGraph(), stream=stream):
        torch.zeros(1, device=device)
