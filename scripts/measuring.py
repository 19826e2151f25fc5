"""What the scripts that make results share."""

import json
import os
import re
import subprocess
import sys
import time

from saferl_dual.cli.shared import STATUS
from saferl_dual.files.disk import to_json, write_output
from saferl_dual.hardware import usable_cores


def command(*words):
    """Run saferl-dual, and return its JSON output with the time and memory that it took."""
    started = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-m", "saferl_dual", *map(str, words), "--json"], stdout=subprocess.PIPE
    ) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if (code := os.waitstatus_to_exitcode(status)) not in STATUS.values():
        raise subprocess.CalledProcessError(code, process.args)
    seconds = time.perf_counter() - started
    return json.loads(output) | {
        "seconds": round(seconds, 1),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "megabytes": usage.ru_maxrss // 1024,
        "cores": usable_cores(),
    }


def run_missing(folder, jobs, pattern):
    """Each job whose name matches, and which has no file yet."""
    for name, job in jobs:
        if re.search(pattern, name) and not (path := folder / f"{name}.json").exists():
            print(f"== {name}", flush=True)
            write_output(path, to_json(job()))
