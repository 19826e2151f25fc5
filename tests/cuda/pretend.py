"""A pretend GPU, so that the CUDA path can run with real numbers on a machine that has none.

Its tensors are the CPU's, marked as being on cuda:0. Like a real GPU it refuses to mix them with the host's, and it
notes each call that would copy between the two or wait for a result. It has a random generator of its own, and
the streams and graphs of recording.py.
"""

from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from saferl_dual.envs.kernels.gpu import cuda
from saferl_dual.tasks.safety_gym.sim.records import WORLD
from tests.cuda.recording import Driver

GPU = torch.device("cuda", 0)
WAITS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "nonzero", "masked_select", "normal"}
INDEXING = {"__getitem__", "__setitem__"}
FROM_HOST_DATA = {"tensor", "as_tensor", "new_tensor"}
DRAWS = {"rand", "randn", "randint", "randperm"}
MAY_MIX = {"copy_", "view_as", "_has_compatible_shallow_copy_type", "__set__"}


def on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def names_gpu(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


class PretendGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.crossings = []
        self.generator = torch.Generator()
        self.driver = Driver(self.generator)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, leaves = function.__name__, tree_leaves((args, kwargs or {}))
        if function is torch.device or name == "_parse_to":
            return function(*args, **kwargs or {})
        if name == "__deepcopy__":
            # Its other argument is the memo of all that has been copied so far.
            leaves = leaves[:1]
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        was_there = any(map(on_gpu, tensors))
        if name == "__get__":
            pretended = {"device": GPU, "is_cuda": True, "is_cpu": False} if was_there else {}
            attribute = function.__self__.__name__
            return pretended[attribute] if attribute in pretended else function(*args)
        self._check(name, tensors, was_there)

        to_host = name == "cpu" or any(isinstance(leaf, str | torch.device) and str(leaf) == "cpu" for leaf in leaves)
        ends_there = any(map(names_gpu, leaves)) or (was_there and not to_host)
        args, kwargs = tree_map(lambda leaf: "cpu" if names_gpu(leaf) else leaf, (args, kwargs or {}))
        if name in DRAWS and ends_there:
            self.driver.check_draw()
            kwargs.setdefault("generator", self.generator)
        result = function(*args, **kwargs)
        if name in MAY_MIX:
            return result
        if (tensors and was_there != ends_there) or (name in FROM_HOST_DATA and ends_there and result is not args[0]):
            self.crossings.append(name)
            result = result.clone()
        for leaf in tree_leaves(result):
            if isinstance(leaf, Tensor) and ends_there:
                leaf.untyped_storage().on_gpu = True
        return result

    def _check(self, name, tensors, was_there):
        mixed = was_there and any(tensor.ndim and not on_gpu(tensor) for tensor in tensors)
        if (mixed and name not in MAY_MIX) or (was_there and name in ("numpy", "__array__")):
            raise RuntimeError(f"{name} got a tensor on the wrong device.")
        masked = name in INDEXING and any(tensor.dtype == torch.bool for tensor in tensors[1:])
        if (mixed and name == "copy_") or (was_there and (name in WAITS or masked)):
            self.crossings.append(name)


class Launches(TorchDispatchMode):
    """Counts the operations on the GPU that Python starts one by one, and so not those that a graph replays."""

    count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        self.count += not operation.is_view and any(map(on_gpu, tensors))
        return operation(*args, **kwargs or {})


def grouped_by_device(lists, group=torch.optim.Optimizer._group_tensors_by_device_and_dtype):
    """Adam asks C++ for its tensors' devices, which is not deceived."""
    device = lists[0][0].device
    return {(device, dtype): tensors for (_, dtype), tensors in group(lists).items()}


def as_cuda_array(tensor, sync):
    assert tensor.device == GPU
    with torch._C.DisableTorchFunction():
        return tensor.numpy()


class OnTheCpu:
    """Stands for a kernel, where the CUDA simulator would be too slow."""

    def __init__(self, function):
        self.function = function

    def __getitem__(self, launch):
        _, _, stream = launch
        return partial(stream.launch, self.function)


def on_records(function):
    """Gives a CPU's kernel the interleaved worlds as an array of records, with garbage in their scratch space."""

    def kernel(arena, words, slots, *arguments):
        local = np.full((words.shape[1], WORLD.itemsize // 4), -1, np.int32)
        local[:, slots] = words.T
        function(arena, local.view(WORLD)[:, 0], *arguments)
        words[:] = local[:, slots].T

    return kernel


@contextmanager
def pretend_gpu(kernels=True, multiprocessors=1, memory=80e9):
    """With `kernels`, the CPU's launchers stand for the GPU's."""
    from saferl_dual.envs.kernels import gpu
    from saferl_dual.envs.kernels.engine import gpu_fault
    from saferl_dual.tasks.safety_gym.sim import cpu as simulator
    from saferl_dual.tasks.safety_gym.sim import cuda as launcher

    @on_records
    def start_all(arena, worlds, seed, observations):
        worlds["seed"] = seed + np.arange(len(worlds), dtype=np.uint64)
        rows = np.empty(observations.shape, np.float32)
        simulator._start_all(arena, worlds, rows)
        observations[:] = rows

    @on_records
    def step_all(arena, worlds, actions, repeat, split, outcomes, observations, final_observations):
        rows = np.empty(observations.shape, np.float32)
        simulator._step_all(arena, worlds, actions, repeat, split, outcomes, rows, final_observations)
        observations[:] = rows

    pretended = PretendGpu()
    answers = {
        "is_available": True,
        "is_initialized": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_device": 0,
        "get_device_properties": SimpleNamespace(multi_processor_count=multiprocessors, total_memory=memory),
        "get_device_name": "a pretend GPU",
        "synchronize": None,
    }
    changes = [(torch.cuda, name, lambda *_, answer=answer, **__: answer) for name, answer in answers.items()]
    changes += [(torch.cuda, "device", nullcontext)]
    changes += pretended.driver.patches()
    # With a CUDA build of torch, Adam would ask the driver for a stream.
    changes += [(torch.accelerator, "current_accelerator", lambda *_, **__: None)]
    changes += [(torch.optim.Optimizer, "_group_tensors_by_device_and_dtype", staticmethod(grouped_by_device))]
    changes += [(cuda, "as_cuda_array", as_cuda_array), (cuda, "external_stream", lambda pointer: pointer)]
    changes += [(gpu, "try_kernel", lambda device: None)]
    if kernels:
        changes += [(launcher, "start_all", OnTheCpu(start_all)), (launcher, "step_all", OnTheCpu(step_all))]
    with ExitStack() as stack:
        stack.callback(gpu_fault.cache_clear)
        for change in changes:
            stack.enter_context(patch.object(*change, create=True))
        yield stack.enter_context(pretended)
