"""Stand-ins for CUDA streams and graphs, so that the real `Graphed` runs on a CPU.

They keep the rules of the real ones:

- A capture runs the Python code but has no effect on tensors, and the tensors that it makes hold garbage.
- A replay repeats the recorded operations on the same memory, with every Python value as it was at the capture.
- A wait for the GPU invalidates a capture, and so does an autograd node that belongs to another stream.
- An invalid capture leaves its stream current, and the random generator unusable until a capture succeeds.
"""

from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

WAITS = {torch.ops.aten._local_scalar_dense.default, torch.ops.aten.nonzero.default}
GARBAGE_BYTE = 1


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def address_of(tensor):
    return tensor.untyped_storage().data_ptr()


def same_memory(tensor):
    """A tensor on the same memory that holds no autograd node, and whose shape no later operation changes."""
    alias = torch.empty(0, dtype=tensor.dtype)
    return alias.set_(tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())


def written_by(operation, args, kwargs):
    parameters = operation._schema.arguments
    values = dict(zip((each.name for each in parameters), args, strict=False)) | kwargs
    return tensors_in([values.get(each.name) for each in parameters if each.alias_info and each.alias_info.is_write])


def repeat(operation, args, kwargs, outputs):
    results = tensors_in(operation(*args, **kwargs))
    for output, result in zip(outputs, results, strict=True):
        output.copy_(result)


class Recorder(TorchDispatchMode):
    """Operations do run, to give their outputs a shape. `undo` takes their effects back."""

    def __init__(self):
        super().__init__()
        self.steps = []
        self.is_invalid = False
        self._made = {}
        self._overwritten = {}

    def invalidate(self, reason):
        self.is_invalid = True
        raise RuntimeError(reason)

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operation in WAITS:
            self.invalidate("operation not permitted when stream is capturing")
        if operation.is_view or torch.Tag.inplace_view in operation.tags:
            return operation(*args, **kwargs)

        for tensor in written_by(operation, args, kwargs):
            storage = tensor.untyped_storage()
            self._overwritten.setdefault(address_of(tensor), (storage, storage.clone()))
        result = operation(*args, **kwargs)
        outputs = tensors_in(result)
        given = {address_of(tensor) for tensor in tensors_in((args, kwargs))}
        for output in outputs:
            if address_of(output) not in given:
                self._made[address_of(output)] = output.untyped_storage()
        self.steps.append(partial(repeat, operation, *tree_map_only(Tensor, same_memory, (args, kwargs, outputs))))
        return result

    def undo(self):
        for storage, before in self._overwritten.values():
            storage.copy_(before)
        for storage in self._made.values():
            storage.fill_(GARBAGE_BYTE)


class Graph:
    def __init__(self, driver):
        self.driver = driver
        self.steps = None

    def replay(self):
        self.driver.replays += 1
        with _disable_current_modes(), torch._C.DisableTorchFunction(), torch.no_grad():
            for step in self.steps:
                step()


class Stream:
    def __init__(self, device=None):
        self.cuda_stream = self
        self.recorder = None

    def wait_stream(self, other):
        pass

    def launch(self, kernel, *arguments):
        if self.recorder is None:
            kernel(*arguments)
        else:
            self.recorder.steps.append(partial(kernel, *arguments))


def gradient_accumulators(loss):
    seen = set()
    waiting = [loss.grad_fn]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            waiting.extend(following for following, _ in node.next_functions)
    return [node for node in seen if hasattr(node, "variable")]


class Driver:
    """The state behind the functions of `torch.cuda`."""

    def __init__(self, generator):
        self.generator = generator
        self.default_stream = Stream()
        self.current_stream = self.default_stream
        self.is_generator_capturing = False
        self.replays = 0
        self._plain_backward = torch.autograd.backward

    def patches(self):
        return [
            (torch.cuda, "Stream", Stream),
            (torch.cuda, "stream", self.stream),
            (torch.cuda, "current_stream", lambda device=None: self.current_stream),
            (torch.cuda, "CUDAGraph", partial(Graph, self)),
            (torch.cuda, "graph", self.capture),
            (torch.cuda, "manual_seed_all", self.generator.manual_seed),
            (torch.cuda, "get_rng_state", lambda device: self.generator.get_state()),
            (torch.cuda, "set_rng_state", lambda state, device: self.generator.set_state(state)),
            (torch.autograd, "backward", self.backward),
        ]

    @contextmanager
    def stream(self, stream):
        before = self.current_stream
        self.current_stream = stream
        try:
            yield
        finally:
            self.current_stream = before

    @contextmanager
    def capture(self, graph, stream):
        before = self.current_stream
        random_state = self.generator.get_state()
        recorder = Recorder()
        self.current_stream = stream
        self.is_generator_capturing = True
        stream.recorder = recorder
        try:
            with recorder:
                yield
        finally:
            stream.recorder = None
            with torch._C.DisableTorchFunction():
                recorder.undo()
            self.generator.set_state(random_state)
            if recorder.is_invalid:
                raise RuntimeError("operation failed due to a previous error during capture")
            self.current_stream = before
            self.is_generator_capturing = False
            graph.steps = recorder.steps

    def check_draw(self):
        if self.is_generator_capturing and self.current_stream.recorder is None:
            raise RuntimeError("The generator is in capture mode outside a capture.")

    def backward(self, loss, *args, **kwargs):
        """A node belongs to the stream of the first backward pass through it, for as long as it lives."""
        current = self.current_stream
        for node in gradient_accumulators(loss):
            owner = node.metadata.setdefault("stream", current)
            if owner is not current and current.recorder is not None:
                current.recorder.invalidate("another stream would depend on the capturing stream")
        self._plain_backward(loss, *args, **kwargs)
