import json
import math
import tomllib
from itertools import count

import numpy as np
import pytest
import torch
from gymnasium import spaces

from saferl_dual import InputError, LagrangianPPO, NativeVecEnv, certify, load_policy, train
from saferl_dual.envs.registry import resolve
from saferl_dual.hardware import stored_device_or_auto
from saferl_dual.rl.ppo.update import PPOUpdate
from saferl_dual.runs.checkpoint import read_checkpoint
from saferl_dual.runs.folder import RunFolder
from saferl_dual.runs.loading import load_config
from saferl_dual.runs.models import build_model
from saferl_dual.workflows.callback import Callback
from saferl_dual.workflows.evaluate import prepare_evaluation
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
    """With Adam, since SOAP's first update finds its eigenvectors on the host."""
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
            *model.policy.state_dict().values(),
            *model.cost_critic.state_dict().values(),
            model.controller.statistics.running,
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
        status, _, _ = cli("train", quick_config, "--steps", 100_000, "--device", "cuda", "--out", tmp_path / "run")
        assert status in (0, 3, 4)
        gpu.crossings.clear()
        from_cpu = evaluate(trained_run, "cuda")
        assert gpu.crossings
    assert tomllib.loads((tmp_path / "run/config.toml").read_text())["device"] == "cuda:0"
    for run, found in ((trained_run, from_cpu), (tmp_path / "run", evaluate(tmp_path / "run", "cpu"))):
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
        model = LagrangianPPO(policy, make_env(), n_steps=32, batch_size=32, device="cuda").learn(64)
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


def sizes(delta=0.05, **flags):
    """The environments, and the rollouts and the minibatches of a rollout."""
    config = load_config(TASK, delta=delta, **flags)
    ppo = config.ppo
    decisions = ppo.n_envs * ppo.n_steps
    return ppo.n_envs, config.steps / config.policy.action_repeat / decisions, decisions / ppo.batch_size


def test_a_gpus_default_is_the_quickest_run_and_effort_first_widens_it():
    envs, rollouts, minibatches = sizes()
    _, rare_rollouts, _ = sizes(delta=0.001)
    with pretend_gpu(multiprocessors=132):
        wide, quick, _ = sizes()
        assert 4096 < wide <= 8448
        assert min(rollouts, 200) <= quick + 1e-3 <= rollouts + 2e-3
        assert 200 <= sizes(delta=0.001)[1] < rare_rollouts / 2
        assert sizes(effort=4) == pytest.approx((4 * wide, quick, minibatches))
        assert sizes(effort=32) == pytest.approx((8 * wide, 4 * quick, minibatches))
        assert sizes(device="cpu") == (envs, rollouts, minibatches)
    with pretend_gpu(multiprocessors=132, memory=2e9):
        assert sizes(effort=32)[0] <= 2e9 / 128_000


def test_the_users_own_count_of_environments_leaves_enough_rollouts():
    _, rollouts, minibatches = sizes()
    many = {"ppo.n_envs": 65_536}
    assert sizes(**many)[1] == pytest.approx(rollouts / 2)
    with pretend_gpu(multiprocessors=132):
        assert sizes(**many) == pytest.approx((65_536, min(rollouts, 200), minibatches))


def test_auto_takes_a_gpu_only_where_that_is_quicker(trained_run):
    class Camera(Corridor):
        observation_space = spaces.Box(0, 255, (48, 48, 3), np.uint8)

    def device_of(env):
        return resolve(env).choose_device("auto").type

    with pretend_gpu():
        on_gpu = [Own(8, device="cuda"), IsaacLike(8, device="cuda"), Camera(), NativeVecEnv(TASK, 1024)]
        on_cpu = [Own(8), IsaacLike(8), Corridor(), Corridor, NativeVecEnv(TASK, 16)]
        assert {*map(device_of, on_gpu)} == {"cuda"}
        assert {*map(device_of, on_cpu)} == {"cpu"}
        assert load_config(TASK, delta=0.05).device == "cuda:0"
        for flags in ({"steps": 1_000_000}, {"budget": 400_000}, {"engine": "mujoco"}):
            assert load_config(TASK, delta=0.05, **flags).device == "cpu"
        assert load_policy(trained_run).device.type == "cpu"
        assert prepare_evaluation(trained_run).policy.device.type == "cpu"
        assert prepare_evaluation(trained_run, episodes=100_000).policy.device == GPU


@pytest.mark.slow
def test_a_run_that_began_on_a_gpu_resumes_without_one(quick_config, tmp_path, monkeypatch):
    class Interrupt(Callback):
        def on_rollout(self, row):
            if row["steps"] > 30_000:
                raise KeyboardInterrupt

    monkeypatch.setattr("saferl_dual.runs.checkpoint.monotonic", count(step=1000).__next__)
    monkeypatch.setattr("saferl_dual.runs.checkpoint._MOST_SHARE", 2.0)
    with pretend_gpu(), pytest.raises(KeyboardInterrupt):
        train(quick_config, steps=80_000, device="cuda", out=tmp_path / "run", _callback=Interrupt())
    with RunFolder.reopen(tmp_path / "run") as run:
        assert read_checkpoint(run)["learner"]["num_timesteps"] > 4000
    assert train(resume=tmp_path / "run").certificate.episodes == 100


def test_a_gpu_without_the_extra_is_told_how_to_get_it(monkeypatch):
    monkeypatch.setattr("saferl_dual.envs.kernels.engine.find_spec", lambda name: None)
    with pretend_gpu():
        with pytest.raises(InputError, match='pip install "numba-cuda'):
            load_config(TASK, delta=0.05, device="cuda")
        with pytest.warns(UserWarning, match='pip install "numba-cuda'):
            assert load_config(TASK, delta=0.05).device == "cpu"
        assert load_config(TASK, delta=0.05, engine="mujoco", device="cuda").device == "cuda:0"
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
