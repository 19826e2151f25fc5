"""Graphs that others have exported."""

import warnings
from hashlib import sha256
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from gymnasium import spaces
from onnx import TensorProto, helper, numpy_helper

from saferl_dual import InputError, certify
from saferl_dual.evaluation.onnx_policy import OnnxPolicy
from tests.toys import Corridor

WIDTH, HIDDEN, COPIES = 4, 5, 3


class Recurrent(torch.nn.Module):
    def __init__(self, kind, layers, has_sequence_axis):
        super().__init__()
        self.memory = kind(WIDTH, HIDDEN, layers)
        self.head = torch.nn.Linear(HIDDEN, 2)
        self.has_sequence_axis = has_sequence_axis

    def forward(self, observation, *state):
        sequence = observation if self.has_sequence_axis else observation[None]
        if len(state) == 1:
            output, hidden = self.memory(sequence, state[0])
            return self.head(output[-1]), hidden
        output, (hidden, cell) = self.memory(sequence, state)
        return self.head(output[-1]), hidden, cell


@pytest.mark.parametrize(
    ("kind", "layers", "observation_axes"),
    [
        (torch.nn.LSTM, 2, {0: "batch"}),
        (torch.nn.GRU, COPIES, {0: "batch"}),
        (torch.nn.GRU, 1, {0: "batch"}),
        (torch.nn.LSTM, 2, {}),
        (torch.nn.GRU, 2, {0: "steps", 1: "batch"}),
    ],
)
def test_a_recurrent_graph_acts_as_its_module_through_resets(tmp_path, kind, layers, observation_axes):
    torch.manual_seed(0)
    module = Recurrent(kind, layers, has_sequence_axis=len(observation_axes) == 2).eval()
    names = ["hidden", "cell"] if kind is torch.nn.LSTM else ["hidden"]
    leading = (1, 1) if module.has_sequence_axis else (1,)
    axes = {"observation": observation_axes} | {name: {1: "batch"} for name in names}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            (torch.zeros(*leading, WIDTH), *(torch.zeros(layers, 1, HIDDEN) for _ in names)),
            tmp_path / "a.onnx",
            input_names=["observation", *names],
            dynamic_axes=axes if observation_axes else None,
            dynamo=False,
        )
    module.has_sequence_axis = False

    policy = OnnxPolicy(tmp_path / "a.onnx")
    state = policy.start(SimpleNamespace(num_envs=COPIES, observation_space=spaces.Box(-1, 1, (WIDTH,))), False)
    true_state = [torch.zeros(layers, COPIES, HIDDEN) for _ in names]
    for step in range(8):
        observation = torch.randn(COPIES, WIDTH)
        starts = torch.arange(COPIES) == step - 3
        actions, state = policy.act(observation, state, starts)
        with torch.no_grad():
            expected, *true_state = module(observation, *(each * ~starts[:, None] for each in true_state))
        assert actions.reshape(COPIES, 2) == pytest.approx(expected.numpy(), abs=1e-5)


def linear_graph(weights, shape=("batch", "width"), in_a_node=False):
    tensor = numpy_helper.from_array(np.float32(weights), "weights")
    nodes = [helper.make_node("MatMul", ["observation", "weights"], ["action"])]
    if in_a_node:
        nodes.insert(0, helper.make_node("Constant", [], ["weights"], value=tensor))
    graph = helper.make_graph(
        nodes,
        "linear",
        [helper.make_tensor_value_info("observation", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("action", TensorProto.FLOAT, None)],
        [] if in_a_node else [tensor],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 18)])


@pytest.mark.parametrize("shape", [("batch", "width"), (1, "width"), ("width",), ("batch", "steps", "width")])
def test_a_symbolic_width_is_filled_or_else_refused_with_both_shapes(tmp_path, shape):
    onnx.save(linear_graph([[0.5]], shape), tmp_path / "fits.onnx")
    expected = certify(lambda seen: 0.5 * seen, Corridor, 0.5, 4, seed=0).mean_return
    assert certify(tmp_path / "fits.onnx", Corridor, 0.5, 4, seed=0).mean_return == pytest.approx(expected)
    onnx.save(linear_graph(np.ones((7, 1)), shape), tmp_path / "wide.onnx")
    with pytest.raises(InputError, match=r"'width'\].*this environment's \{'observation': \[.*1\]"):
        certify(tmp_path / "wide.onnx", Corridor, 0.5, 4)


@pytest.mark.parametrize("in_a_node", [False, True])
@pytest.mark.parametrize("location", ["policy.onnx.data", "weights.bin", "parts/0"])
def test_the_hash_covers_weights_in_other_files(tmp_path, location, in_a_node):
    paths = []
    for name, weight in (("safe", 0.1), ("copy", 0.1), ("unsafe", 9.0)):
        (tmp_path / name / "parts").mkdir(parents=True)
        paths.append(tmp_path / name / "policy.onnx")
        model = linear_graph(np.full((300, 1), weight), in_a_node=in_a_node)
        onnx.save(model, paths[-1], save_as_external_data=True, location=location, convert_attribute=True)
    assert len({path.read_bytes() for path in paths}) == 1
    safe, copy, unsafe = (OnnxPolicy(path).identity() for path in paths)
    assert safe == copy != unsafe


def test_a_self_contained_file_has_its_own_hash(tmp_path):
    onnx.save(linear_graph([[0.5]]), tmp_path / "a.onnx")
    (tmp_path / "a.onnx.data").write_bytes(b"left by an earlier export")
    assert OnnxPolicy(tmp_path / "a.onnx").identity() == sha256((tmp_path / "a.onnx").read_bytes()).hexdigest()
