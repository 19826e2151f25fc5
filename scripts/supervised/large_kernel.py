"""Print, as JSON, the time and the memory of a kernel machine on 10,000 points."""

import json
import resource
import time

import numpy as np

from saferl_dual.supervised import KernelMachine

POINTS = 10_000


def measure():
    rng = np.random.default_rng(1)
    X = rng.uniform(0, 10, (POINTS, 2))
    hard = rng.random(POINTS) < 0.1
    y = np.sin(X).sum(1)
    started = time.process_time()
    machine = KernelMachine(mu=1e4).fit(X, y, hard)
    seconds = time.process_time() - started
    return {
        "points": POINTS,
        "cpu_seconds": seconds,
        "missed": np.abs(machine.predict(X[hard]) - y[hard]).max(),
        "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }


if __name__ == "__main__":
    print(json.dumps(measure()))
