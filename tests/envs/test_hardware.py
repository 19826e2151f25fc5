import re

import pytest
import torch

from saferl_dual import InputError, LagrangianPPO, NativeVecEnv
from saferl_dual.hardware import CPU, has_bfloat16

TASK = "SafetyPointGoal1-v0"


@pytest.fixture(autouse=True)
def two_gigabytes(monkeypatch):
    monkeypatch.setattr("saferl_dual.hardware.memory_of", lambda device: 2e9)


def test_too_many_worlds_are_refused_with_a_number_that_fits():
    with pytest.raises(InputError, match=r"10,000,000 environments would need .* GB") as refusal:
        NativeVecEnv(TASK, 10_000_000)
    fits = int(re.search(r"at most ([\d,]+)", str(refusal.value))[1].replace(",", ""))
    assert NativeVecEnv(TASK, fits).simulator.worlds.nbytes > 0.5e9


def test_too_long_a_rollout_is_refused():
    with pytest.raises(InputError, match="n_steps"):
        LagrangianPPO("MlpPolicy", NativeVecEnv(TASK, 4096), n_steps=1024)


@pytest.mark.slow
def test_the_command_refuses_and_leaves_nothing(cli, tmp_path):
    (tmp_path / "wide.toml").write_text(f'task = "{TASK}"\ndelta = 0.05\nppo.n_envs = 131_072')
    status, _, error = cli("train", tmp_path / "wide.toml", "--out", tmp_path / "run")
    assert (status, "GB" in error, (tmp_path / "run").exists()) == (2, True, False)


@pytest.mark.skipif(not hasattr(torch.cpu, "get_capabilities"), reason="This torch does not list the CPU's features.")
def test_bfloat16_is_found_where_torch_finds_it():
    assert has_bfloat16(CPU) == torch.cpu.get_capabilities().get("avx512_bf16", False)
