"""Run a command or a script in a process of its own, and return what it measured."""

import json
import os
import subprocess
import sys
import time

from saferl_dual.cli.shared import STATUS
from saferl_dual.hardware import usable_cores


def command(*arguments):
    """Run saferl-dual, and return its JSON output with the time and memory that it took."""
    line = [sys.executable, "-m", "saferl_dual", *map(str, arguments), "--json"]
    started = time.perf_counter()
    with subprocess.Popen(line, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, wait_status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    exit_status = os.waitstatus_to_exitcode(wait_status)
    if exit_status not in STATUS.values():
        raise subprocess.CalledProcessError(exit_status, line)
    return json.loads(output) | {
        "seconds": round(seconds, 1),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "megabytes": usage.ru_maxrss // 1024,
        "cores": usable_cores(),
    }


def script(name, *arguments):
    """Run a module of scripts/, and return the JSON that it prints."""
    output = subprocess.check_output([sys.executable, "-m", f"scripts.{name}", *map(str, arguments)])
    return json.loads(output)
