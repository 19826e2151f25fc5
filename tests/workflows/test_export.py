import json
from contextlib import closing

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from saferl_dual import InputError, LagrangianPPO, NativeVecEnv, certify, load_policy, train
from saferl_dual.envs.registry import resolve
from saferl_dual.evaluation.export import to_onnx
from saferl_dual.evaluation.trained_policy import trained_policy_of
from saferl_dual.workflows.export import export
from tests.toys import Corridor, Doors


def test_the_graph_acts_as_the_trained_policy_does(run, tmp_path):
    export(run, tmp_path / "policy.onnx")
    session, policy = onnxruntime.InferenceSession(tmp_path / "policy.onnx"), load_policy(run)
    envs = NativeVecEnv("SafetyPointGoal1-v0", 37, seed=0, action_repeat=10)
    observations = envs.reset()
    for _ in range(20):
        [actions] = session.run(["action"], {"observation": observations})
        assert actions == pytest.approx(policy.predict(observations)[0], abs=1e-5)
        observations = envs.step(actions)[0]
    assert actions.std(0).min() > 1e-3
    # onnxruntime 1.16 refuses an IR version above 9, and an opset above 19.
    model = onnx.load(tmp_path / "policy.onnx")
    assert (model.ir_version, [(each.domain, each.version) for each in model.opset_import]) == (8, [("", 18)])
    metadata = session.get_modelmeta().custom_metadata_map
    assert (metadata["action_repeat"], metadata["task"]) == ("6", "SafetyPointGoal1-v0")
    assert json.loads(metadata["certificate"]) == json.loads((run / "certificate.json").read_text())


def test_the_graph_is_not_certified_as_if_it_sampled(run, tmp_path):
    export(run, tmp_path / "policy.onnx")
    with pytest.raises(InputError, match="only the mean action"):
        certify(tmp_path / "policy.onnx", "SafetyPointGoal1-v0", 0.5, 10, action_mode="sample")


@pytest.mark.parametrize(
    ("features", "spread"), [({"gyro": "compressed"}, (-50, 50)), ({"goal_lidar": "detour"}, (0, 1))]
)
def test_features_are_in_the_graph(tmp_path, features, spread):
    settings = {
        "policy": {"features": features},
        "certificate": {"episodes": 9, "validation_episodes": 5},
    }
    run = train("SafetyPointGoal1-v0", delta=0.5, steps=1000, out=tmp_path / "run", **settings)
    export(run, tmp_path / "policy.onnx")
    rows = np.random.default_rng(0).uniform(*spread, (9, 60)).astype(np.float32)
    [actions] = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"observation": rows})
    assert actions == pytest.approx(run.policy.predict(rows)[0], abs=1e-5)


def test_standardising_and_clipping_are_in_the_graph():
    model = LagrangianPPO("MlpPolicy", Corridor(danger=0), seed=0, learning_rate=0.01).learn(1)
    model.policy.action_net.weight.data *= 100
    observations = np.linspace(-3, 3, 50, dtype=np.float32)[:, None]
    [actions] = onnxruntime.InferenceSession(to_onnx(trained_policy_of(model), {})).run(
        None, {"observation": observations}
    )
    assert actions == pytest.approx(model.predict(observations, deterministic=True)[0], abs=1e-5)
    assert {0, 1} & set(actions.flat)


@pytest.mark.slow
def test_dict_observations_and_discrete_actions():
    model = LagrangianPPO("MultiInputPolicy", Doors(), seed=0).learn(3000)
    rows = np.float32([[0.3, -0.2, sign] for sign in range(3)])
    [actions] = onnxruntime.InferenceSession(to_onnx(trained_policy_of(model), {})).run(None, {"observation": rows})
    assert actions.tolist() == [0, 1, 2]


def test_a_policy_with_memory_acts_alike_in_predict_and_the_graph(cli, tmp_path):
    task, config = "SafetyPointButton1-v0", tmp_path / "config.toml"
    config.write_text(f'task = "{task}"\nsteps = 1000\n[certificate]\nepisodes = 20\nvalidation_episodes = 5')
    cli("train", config, "--delta", 0.5, "--out", tmp_path / "run")
    export(tmp_path / "run", tmp_path / "policy.onnx")
    session, agent = onnxruntime.InferenceSession(tmp_path / "policy.onnx"), load_policy(tmp_path / "run")
    for engine in ("native", "mujoco"):
        with closing(resolve(task, engine).make(2, 0, agent.action_repeat)) as envs:
            seen, state, memory = envs.reset(), np.zeros((2, 1), np.float32), None
            for decision in range(30):
                with_count = np.float32(np.c_[seen, [decision * agent.action_repeat] * 2])
                expected = agent.policy._predict(torch.tensor(with_count), True).detach().clamp(-1, 1).numpy()
                predicted, memory = agent.predict(seen, memory)
                actions, state = session.run(["action", "next_state"], {"observation": seen, "state": state})
                assert actions == pytest.approx(expected, abs=1e-6)
                assert predicted == pytest.approx(expected, abs=1e-6)
                seen = envs.step(actions)[0]
    assert agent.predict(seen, memory, [True, False])[1].tolist() == [[6], [186]]
    assert np.abs(agent.predict(seen)[0] - agent.predict(seen, memory)[0]).max() > 1e-5
