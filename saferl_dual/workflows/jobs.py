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
    """The job's result, or its error."""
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
    def end_with_parent() -> None:
        wait([parent.sentinel] if (parent := multiprocessing.parent_process()) else [])
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Unwinding removes the job's scratch folder.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    os.dup2(2, 1)
    results.send(_attempt(*arguments))


class _Processes:
    """One for each job, so that a death loses no other, as it would in a pool."""

    def __init__(self, width: int, gpus: Sequence[int]) -> None:
        self._running, self._shares = dict[Any, Any](), dict[Any, _Share]()
        places = list(islice(cycle(gpus or [None]), width))
        self._free = [_Share(max(1, usable_cores() // width), gpu, places.count(gpu)) for gpu in places]

    def start(self, job: Job) -> Any:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe(duplex=False)
        share = self._shares[ours] = self._free.pop(0)
        self._running[ours] = context.Process(target=_serve, args=(theirs, job, share, __version__))
        self._running[ours].start()
        theirs.close()
        return ours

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
    """Each job takes one core, and a GPU if it can use one and there is any. A user's module is sent along."""

    def __init__(self, address: str, task: str, device: str) -> None:
        self._ray = import_extra("ray", "--ray", "ray")
        modules = [str(home_of(task))] if names_module(task) else []
        try:
            self._ray.init(address, runtime_env={"py_modules": modules} if modules else None, logging_level="error")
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
        """Each job's name and result, as it ends. A lost job is tried again. After a failure no other begins."""
        if not jobs:
            return
        gpus = [] if self.ray else gpus_for(device)
        width = min(len(jobs), self.jobs or (len(jobs) if self.ray else len(gpus) or usable_cores()))
        waiting = deque(jobs)
        running = dict[Any, str]()
        tries = Counter[str]()
        failure = None
        with closing(_Cluster(self.ray, task, device) if self.ray else _Processes(width, gpus)) as place:
            while running or (waiting and not failure):
                while waiting and not failure and len(running) < width:
                    name = waiting.popleft()
                    running[place.start(jobs[name])] = name
                    tries[name] += 1
                handle, outcome = place.next_finished(list(running))
                name = running.pop(handle)
                if not isinstance(outcome, Exception):
                    yield name, outcome
                elif not isinstance(outcome, WorkerError):
                    failure = failure or outcome
                elif tries[name] < _ATTEMPTS:
                    on_note(f"The job {name} was lost ({outcome}). Trying it again.")
                    waiting.appendleft(name)
                else:
                    failure = WorkerError(f"The job {name} was lost {_ATTEMPTS} times. The last time: {outcome}")
        if failure:
            raise failure
