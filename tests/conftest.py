import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from saferl_dual.cli.main import main
from saferl_dual.envs.kernels.engine import use_threads

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "results/runs/SafetyPointGoal1-v0_delta0.05_seed1"
AUGMENTED = ROOT / "results/runs/SafetyPointGoal1-v0_augmented_seed1"


@pytest.fixture(autouse=True, scope="session")
def one_thread():
    """Tests run side by side, and the order of a sum depends on the number of threads."""
    use_threads(1)
    torch.set_num_threads(1)


QUICK_CONFIG = """
task = "SafetyPointGoal1-v0"
delta = 0.2
steps = 300_000

[ppo]
n_envs = 128

[certificate]
episodes = 100
validation_episodes = 20
"""


@pytest.fixture(scope="session")
def quick_config(tmp_path_factory):
    path = tmp_path_factory.mktemp("config") / "quick.toml"
    path.write_text(QUICK_CONFIG)
    return path


@pytest.fixture(scope="session")
def trained_run(quick_config, tmp_path_factory):
    out = tmp_path_factory.mktemp("trained") / "run"
    assert main(["train", str(quick_config), "--out", str(out)]) in (0, 3, 4)
    return out


@pytest.fixture
def run(trained_run, tmp_path):
    """A copy of a briefly trained run, free to be damaged."""
    return shutil.copytree(trained_run, tmp_path / "run")


@pytest.fixture
def cli(capsys):
    """Runs the command line, and returns its status, standard output and standard error."""

    def call(*words):
        capsys.readouterr()
        return main([str(word) for word in words]), *capsys.readouterr()

    return call
