import json

import numpy as np
import onnxruntime
import pytest

from saferl_dual import LagrangianPPO, NativeVecEnv, load_policy
from saferl_dual.rl.evaluation import agent_of
from saferl_dual.rl.export import to_onnx
from saferl_dual.runs.export import export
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
    metadata = session.get_modelmeta().custom_metadata_map
    assert (metadata["action_repeat"], metadata["task"]) == ("4", "SafetyPointGoal1-v0")
    assert json.loads(metadata["certificate"]) == json.loads((run / "certificate.json").read_text())


def test_standardising_and_clipping_are_in_the_graph():
    model = LagrangianPPO("MlpPolicy", Corridor(danger=0), seed=0, learning_rate=0.01).learn(1)
    model.policy.action_net.weight.data *= 100
    observations = np.linspace(-3, 3, 50, dtype=np.float32)[:, None]
    [actions] = onnxruntime.InferenceSession(to_onnx(agent_of(model), {})).run(None, {"observation": observations})
    assert actions == pytest.approx(model.predict(observations, deterministic=True)[0], abs=1e-5)
    assert {0, 1} & set(actions.flat)


def test_dict_observations_and_discrete_actions():
    model = LagrangianPPO("MultiInputPolicy", Doors(), seed=0).learn(3000)
    rows = np.float32([[0.3, -0.2, sign] for sign in range(3)])
    [actions] = onnxruntime.InferenceSession(to_onnx(agent_of(model), {})).run(None, {"observation": rows})
    assert actions.tolist() == [0, 1, 2]
