import json
import os
import subprocess
import sys

import pytest

from tests.conftest import ROOT

_TWO = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]


def found_by_two_processes(framework, folder):
    words = [sys.executable, *_TWO, "--local-addr=127.0.0.1", "-m", "tests.dual.in_frameworks", framework, folder]
    done = subprocess.run(
        words, cwd=ROOT, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, capture_output=True, timeout=300
    )
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    first, second = (json.loads(path.read_text()) for path in folder.glob("?.json"))
    assert first == second
    return first


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["in_lightning", "in_transformers"])
def test_the_bound_holds_through_accumulation_bfloat16_a_checkpoint_and_two_processes(framework, tmp_path):
    found = found_by_two_processes(framework, tmp_path)
    assert (len(found["multipliers"]), found["error"]) == (200, pytest.approx(0.25, abs=0.02))


@pytest.mark.slow
def test_the_price_is_right_where_two_processes_count_items(tmp_path):
    assert found_by_two_processes("counting_items", tmp_path)["multipliers"][-1] == pytest.approx(4, abs=0.1)
