import json
import math
import tomllib

import numpy as np
import pytest
import torch

from saferl_dual import InputError, LagrangianPPO, NativeVecEnv, certify
from saferl_dual.envs.registry import resolve
from saferl_dual.hardware import stored_device_or_auto
from saferl_dual.rl.ppo.update import PPOUpdate
from saferl_dual.runs.loading import load_config
from saferl_dual.runs.models import build_model
from tests.batches import IsaacLike, Own, Tensors
from tests.cuda.pretend import GPU, pretend_gpu
from tests.toys import Corridor, Doors

pytestmark = pytest.mark.cuda
TASK = "SafetyPointGoal1-v0"


def test_the_pretend_gpu_can_object():
    with pretend_gpu() as gpu:
        there = torch.ones(3, device="cuda")
        with pytest.raises(RuntimeError, match="wrong device"):
            there * 2 + torch.ones(3)
        assert gpu.crossings == []
        there[there > 0].sum().item(), there.new_tensor([1.0]), there.cpu()
        assert gpu.crossings == ["__getitem__", "item", "new_tensor", "cpu"]


@pytest.mark.parametrize("level", ["PointGoal1", "PointButton1", "PointCircle1", "CarPush2"])
def test_nothing_crosses_to_the_host_in_a_rollout_or_an_update(level, monkeypatch, tmp_path):
    """With Adam, since SOAP finds its eigenvectors on the host."""
    (tmp_path / "small.toml").write_text(
        f'task = "Safety{level}-v0"\ndelta = 0.1\nppo = {{ n_envs = 8, batch_size = 64, optimizer = "adam" }}'
    )
    # The check of a graph reads its answer on the host, so every call stays a warm-up.
    monkeypatch.setattr("saferl_dual.rl.graphs.WARM_UP_CALLS", math.inf)
    calls = []

    def watch(owner, name):
        function = getattr(owner, name)

        def watched(*arguments):
            gpu.crossings.clear()
            result = function(*arguments)
            calls.append((name, list(gpu.crossings)))
            return result

        monkeypatch.setattr(owner, name, watched)

    with pretend_gpu() as gpu:
        config = load_config(str(tmp_path / "small.toml"))
        model = build_model(config, resolve(config.task, "native").make(8, 0, 50))
        watch(model, "_collect")
        watch(PPOUpdate, "__call__")
        model.learn(3 * 8 * model.n_steps)
        state = [
            *model.networks.state_dict().values(),
            *model.controller.statistics.buffers(),
            *vars(model.rollout).values(),
        ]
        assert {each.device for each in state if isinstance(each, torch.Tensor)} == {GPU}
        assert model.dual.collision.steps > 0
    assert calls == [("_collect", []), ("__call__", [])] * 3


@pytest.mark.slow
def test_a_run_from_one_device_opens_on_the_other(cli, quick_config, trained_run, tmp_path):
    def evaluate(run, device):
        return json.loads(cli("evaluate", run, "--device", device, "--json")[1])

    with pretend_gpu() as gpu:
        status, _, _ = cli("train", quick_config, "--steps", 100_000, "--out", tmp_path / "run")
        assert status in (0, 3, 4)
        gpu.crossings.clear()
        from_cpu = evaluate(trained_run, "cuda")
        assert gpu.crossings
    assert tomllib.loads((tmp_path / "run/config.toml").read_text())["device"] == "cuda:0"
    for run, found in ((trained_run, from_cpu), (tmp_path / "run", evaluate(tmp_path / "run", "auto"))):
        assert found["mean_return"] == json.loads((run / "certificate.json").read_text())["mean_return"]


def test_a_stored_gpu_is_kept_only_where_it_exists(monkeypatch):
    stored = ["cpu", "cuda:0", "cuda:1"]
    with pretend_gpu():
        assert [stored_device_or_auto(each) for each in stored] == ["cpu", "cuda:0", "auto"]
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert [stored_device_or_auto(each) for each in stored] == ["cpu", "auto", "auto"]


@pytest.mark.parametrize(("policy", "make_env"), [("MlpPolicy", Corridor), ("MultiInputPolicy", Doors)])
def test_with_another_engine_only_the_networks_move(policy, make_env):
    with pretend_gpu():
        model = LagrangianPPO(policy, make_env(), n_steps=32, batch_size=32).learn(64)
        assert model.policy.device == GPU
        assert certify(model, make_env, episodes=10).episodes == 10


def test_episodes_go_on_when_an_environment_moves():
    staying, moving = (NativeVecEnv(TASK, 4, seed=0, action_repeat=100) for _ in range(2))
    actions = np.ones((4, 2), np.float32)
    assert np.array_equal(staying.reset(), moving.reset())
    with pretend_gpu():
        for device in [GPU] * 11 + [torch.device("cpu")]:
            moving.batched.move_to(device)
            np.testing.assert_equal(moving.step(actions), staying.step(actions))


def test_the_environment_count_scales_to_the_gpu():
    def shape(**flags):
        config = load_config(TASK, delta=0.05, **flags)
        return np.array([config.ppo.n_envs, config.ppo.batch_size, config.steps])

    usual = shape()
    with pretend_gpu(multiprocessors=132):
        assert shape()[0] == 65_536
        assert set(shape() / usual) == {65_536 / usual[0]}
        assert set(shape(steps=4 * int(usual[2])) / usual) == {4}
        assert set(shape(device="cpu") / usual) == {1}
    with pretend_gpu(multiprocessors=132, memory=2e9):
        assert shape()[0] == 8192


def test_a_gpu_without_the_extra_is_told_how_to_get_it(monkeypatch):
    monkeypatch.setattr("saferl_dual.envs.kernels.engine.find_spec", lambda name: None)
    with pretend_gpu():
        with pytest.raises(InputError, match='pip install "numba-cuda'):
            load_config(TASK, delta=0.05, device="cuda")
        with pytest.warns(UserWarning, match='pip install "numba-cuda'):
            assert load_config(TASK, delta=0.05).device == "cpu"
        assert load_config(TASK, delta=0.05, engine="mujoco").device == "cuda:0"
        with pytest.raises(InputError, match="no GPU cuda:1"):
            load_config(TASK, delta=0.05, device="cuda:1")


@pytest.mark.parametrize("kind", [Own, Tensors, IsaacLike])
def test_a_simulators_tensors_stay_on_its_device(kind):
    with pretend_gpu() as gpu:
        model = LagrangianPPO("MlpPolicy", kind(8, device="cuda"), n_steps=8, batch_size=64).learn(1)
        gpu.crossings.clear()
        assert model._collect(model._init_callback(None))
        assert (gpu.crossings, model.rollout.costs.device) == ([], GPU)


def test_a_gpu_on_which_no_kernel_runs_is_passed_over_with_the_reason(monkeypatch):
    with pretend_gpu(), monkeypatch.context() as broken:
        broken.setattr("saferl_dual.envs.kernels.gpu.try_kernel", lambda device: np.no_such_name)
        with pytest.warns(UserWarning, match="Using the CPU.*no_such_name"):
            assert load_config(TASK, delta=0.05).device == "cpu"
        with pytest.raises(InputError, match="no_such_name"):
            load_config(TASK, delta=0.05, device="cuda")
