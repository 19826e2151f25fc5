"""Independent jobs, in local processes or on a Ray cluster. All that a job needs and gives travels with it."""

import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections import Counter, deque
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import cycle, islice
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

import torch

from saferl_dual import __version__
from saferl_dual.envs.factories import home_of, names_module
from saferl_dual.errors import InputError, WorkerError, check_count, import_extra
from saferl_dual.hardware import CORES_VARIABLE, GPU_JOBS_VARIABLE, gpus_for, usable_cores

Job = Callable[[], Any]
_ATTEMPTS = 3


class _Share(NamedTuple):
    """What a job may use. Ray shows a job only its own GPU, so there it needs no number."""

    cores: int = 1
    gpu: int | None = None
    jobs_on_gpu: int = 1


def _attempt(job: Job, share: _Share, version: str) -> Any:
    """Run a job in a worker, and return its result or its error."""
    if version != __version__:
        return InputError(f"A worker has saferl-dual {__version__}, and this machine {version}. Install the same.")
    os.environ.update({CORES_VARIABLE: str(share.cores), GPU_JOBS_VARIABLE: str(share.jobs_on_gpu)})
    torch.set_num_threads(share.cores)
    try:
        if share.gpu is not None:
            torch.cuda.set_device(share.gpu)
        return job()
    except (InputError, WorkerError) as error:
        return error
    except Exception:
        return RuntimeError(f"In a job:\n{traceback.format_exc()}")


def _serve(results: Connection, *arguments: Any) -> None:
    """Run one job as the main function of a local process, and send its outcome back."""

    def end_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Unwinding removes the job's scratch folder.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    os.dup2(2, 1)
    results.send(_attempt(*arguments))


class _Processes:
    """Runs each job in a local process of its own, so that a crash loses no other job, as it would in a pool."""

    def __init__(self, width: int, gpus: Sequence[int]) -> None:
        # Both are keyed by the job's handle, which is the pipe that its outcome arrives on.
        self._running: dict[Any, Any] = {}
        self._shares: dict[Any, _Share] = {}
        cores = max(1, usable_cores() // width)
        gpu_of_slot = list(islice(cycle(gpus or [None]), width))
        self._free = [_Share(cores, gpu, gpu_of_slot.count(gpu)) for gpu in gpu_of_slot]

    def start(self, job: Job) -> Any:
        context = multiprocessing.get_context("spawn")
        receiver, sender = context.Pipe(duplex=False)
        share = self._free.pop(0)
        process = context.Process(target=_serve, args=(sender, job, share, __version__))
        self._shares[receiver] = share
        self._running[receiver] = process
        process.start()
        sender.close()
        return receiver

    def next_finished(self, handles: list[Any]) -> tuple[Any, Any]:
        handle: Any = wait(handles)[0]
        with closing(handle):
            try:
                outcome = handle.recv()
            except (EOFError, OSError):
                outcome = WorkerError("its process died")
        self._running.pop(handle).join()
        self._free.append(self._shares.pop(handle))
        return handle, outcome

    def close(self) -> None:
        for process in self._running.values():
            process.terminate()
        for process in self._running.values():
            process.join(5)
            process.kill()


class _Cluster:
    """Runs jobs on Ray. Each takes one core, and a GPU if it can use one. A user's module is sent along."""

    def __init__(self, address: str, task: str, device: str) -> None:
        self._ray = import_extra("ray", "--ray", "ray")
        runtime_env = None
        if names_module(task):
            runtime_env = {"py_modules": [str(home_of(task))]}
        try:
            self._ray.init(address, runtime_env=runtime_env, logging_level="error")
        except (ConnectionError, ValueError, RuntimeError, self._ray.exceptions.RayError) as error:
            raise InputError(
                f"Cannot join a Ray cluster at {address!r}: {error} Give the HOST:PORT that `ray start` printed."
            ) from error
        gpus = int(device != "cpu" and "GPU" in self._ray.cluster_resources())
        if device not in ("auto", "cpu") and (device != "cuda" or not gpus):
            self.close()
            raise InputError(
                f"This cluster cannot give a job the device {device}. Use auto or cpu, or cuda if a node has a GPU."
            )
        self._remote = self._ray.remote(num_cpus=1, num_gpus=gpus, max_retries=0)(_attempt).remote

    def start(self, job: Job) -> Any:
        return self._remote(job, _Share(), __version__)

    def next_finished(self, handles: list[Any]) -> tuple[Any, Any]:
        [handle], _ = self._ray.wait(handles)
        try:
            return handle, self._ray.get(handle)
        except self._ray.exceptions.RayError as error:
            return handle, WorkerError(str(error))

    def close(self) -> None:
        self._ray.shutdown()


@dataclass(frozen=True)
class Workers:
    """Where jobs run, and how many at once: by default one for each local GPU or core, or all that Ray will take."""

    ray: str | None = None
    jobs: int | None = None

    def __post_init__(self) -> None:
        if self.jobs is not None:
            check_count("--jobs", self.jobs, 10_000)

    def run(
        self, jobs: Mapping[str, Job], task: str, on_note: Callable[[str], None], device: str = "cpu"
    ) -> Generator[tuple[str, Any], None, None]:
        """Yield each job's name and result as it ends. A lost job is tried again; after a failure no other begins."""
        if not jobs:
            return
        runner, width = self._open(len(jobs), task, device)
        waiting = deque(jobs)
        running: dict[Any, str] = {}
        tries: Counter[str] = Counter()
        failure: Exception | None = None
        with closing(runner):
            while running or (waiting and not failure):
                while waiting and not failure and len(running) < width:
                    name = waiting.popleft()
                    running[runner.start(jobs[name])] = name
                    tries[name] += 1
                handle, outcome = runner.next_finished(list(running))
                name = running.pop(handle)
                if not isinstance(outcome, Exception):
                    yield name, outcome
                elif not isinstance(outcome, WorkerError):
                    if failure is None:
                        failure = outcome
                elif tries[name] < _ATTEMPTS:
                    on_note(f"The job {name} was lost ({outcome}). Trying it again.")
                    waiting.appendleft(name)
                else:
                    failure = WorkerError(f"The job {name} was lost {_ATTEMPTS} times. The last time: {outcome}")
        if failure:
            raise failure

    def _open(self, job_count: int, task: str, device: str) -> tuple[_Cluster | _Processes, int]:
        """Return what runs the jobs, and how many it runs at once."""
        if self.ray:
            return _Cluster(self.ray, task, device), min(job_count, self.jobs or job_count)
        gpus = gpus_for(device)
        if self.jobs:
            width = self.jobs
        elif gpus:
            width = len(gpus)
        else:
            width = usable_cores()
        width = min(job_count, width)
        return _Processes(width, gpus), width
