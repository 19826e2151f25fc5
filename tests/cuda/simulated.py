"""Steps saved worlds with the real kernels. It needs a process of its own, since numba reads its switches at import."""

import pickle
import sys
from pathlib import Path

import numpy as np
from numba.cuda.simulator import kernel, kernelapi

from saferl_dual.tasks.safety_gym.sim.arenas import ARENAS
from saferl_dual.tasks.safety_gym.sim.cuda import CudaSimulator
from tests.cuda.pretend import GPU, pretend_gpu


class Record:
    """Fields as attributes. The simulator's own wrapper gives the same, some thirty times more slowly."""

    def __init__(self, record):
        object.__setattr__(self, "record", record)
        vars(self).update({name: record[name] for name in record.dtype.names if record.dtype[name].shape})

    def __getattr__(self, name):
        return self.record[name]

    def __setattr__(self, name, value):
        self.record[name] = value


def in_kernel(fake):
    return [Record(record) for record in fake._ary] if fake.dtype.names else fake._ary


class Local(np.ndarray):
    """A thread's local memory. It starts as garbage, and its view as records has their fields as attributes."""

    def view(self, dtype):
        array = np.asarray(self).view(dtype)
        return [Record(record) for record in array] if array.dtype.names else array


def local_array(self, shape, dtype):
    return np.full(shape, -1, dtype).view(Local)


if __name__ == "__main__":
    kernelapi.FakeCUDALocal.array = local_array
    kernel.FakeWithinKernelCUDAArray = in_kernel
    path, seen = Path(sys.argv[1]), {}
    with pretend_gpu(kernels=False), np.errstate(all="ignore"):
        for name, moments in pickle.loads(path.read_bytes()).items():
            simulator = CudaSimulator(ARENAS[name], 4, GPU)
            simulator.reset(7)
            seen[name] = [{"observation": simulator.observations}]
            for state, actions in moments:
                simulator.load_state_dict(state)
                simulator.step(actions, 2, split=True)
                seen[name].append({key: value.cpu().numpy() for key, value in simulator.latest().items()})
    path.write_bytes(pickle.dumps(seen))
