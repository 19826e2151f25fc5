import json
import os
import subprocess
import sys

import pytest

from tests.conftest import ROOT

_TWO = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["in_lightning", "in_transformers"])
def test_the_bound_holds_through_accumulation_bfloat16_a_checkpoint_and_two_processes(framework, tmp_path):
    words = [sys.executable, *_TWO, "--local-addr=127.0.0.1", "-m", "tests.dual.in_frameworks", framework, tmp_path]
    done = subprocess.run(
        words, cwd=ROOT, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, capture_output=True, timeout=300
    )
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    first, second = (json.loads(path.read_text()) for path in tmp_path.glob("?.json"))
    assert first == second
    assert (len(first["multipliers"]), first["error"]) == (200, pytest.approx(0.25, abs=0.02))
