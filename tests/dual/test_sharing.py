import json
import os
import subprocess
import sys
from pathlib import Path


def test_two_processes_keep_equal_multipliers_though_they_see_different_rows(tmp_path):
    script, variables = Path(__file__).with_name("two_processes.py"), os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    both = [
        subprocess.Popen([sys.executable, script, rank, tmp_path / "meeting"], stdout=subprocess.PIPE, env=variables)
        for rank in "01"
    ]
    first, second = (json.loads(each.communicate(timeout=120)[0].splitlines()[-1]) for each in both)
    assert first[:5] == second[:5] == [4, 1, 3, 0, 7]
    assert (first[5], second[5]) == (1, 5)
