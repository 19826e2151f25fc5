import multiprocessing
import random
import time

import pytest
import torch

from saferl_dual.cli.main import main
from saferl_dual.runs import checkpoint

CONFIG = """
task = "SafetyPointGoal1-v0"
delta = 0.5
steps = 100_000
ppo.n_envs = 128
certificate = { episodes = 16, validation_episodes = 4 }
"""


def train(words, begun):
    """With a checkpoint after every rollout, so that many kills fall within a write."""
    torch.set_num_threads(1)
    checkpoint.SECONDS_BETWEEN, checkpoint._MOST_SHARE = 0, 1
    begun.set()
    main(words)


@pytest.mark.slow
def test_twenty_kills_at_random_moments_lose_no_run(cli, tmp_path):
    (tmp_path / "run.toml").write_text(CONFIG)
    context = multiprocessing.get_context("forkserver")
    # What takes longest to import is then imported once.
    context.set_forkserver_preload(["saferl_dual.cli.policies", "torch._dynamo"])

    def train_for(out, seconds):
        words, begun = ["train", str(tmp_path / "run.toml"), "--out", str(out)], context.Event()
        (process := context.Process(target=train, args=(words, begun))).start()
        assert begun.wait(300)
        began = time.monotonic()
        process.join(seconds)
        process.kill()
        process.join()
        return words, process.exitcode, time.monotonic() - began

    def contents(folder):
        return {path.name: path.read_bytes() for path in folder.iterdir()}

    _, status, whole = train_for(tmp_path / "unbroken", 300)
    assert status == 0
    moments, kills, resumed = random.Random(0), 0, 0
    while kills < 20:
        words, status, seconds = train_for(out := tmp_path / str(moment := moments.random()), moment * whole)
        kills, whole = (kills + 1, whole) if status else (kills, seconds)
        status, _, err = cli("train", "--resume", out)
        resumed += "Resuming after" in err
        if status == 2:
            assert "is not a run" in err or "stopped before it began" in err
            cli(*words)
        assert contents(out) == contents(tmp_path / "unbroken")
    assert resumed
