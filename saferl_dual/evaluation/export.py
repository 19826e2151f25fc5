"""The policy as an ONNX graph: raw `observation` in, `action` ready to send out."""

import logging
import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor, nn
from torch.distributions import Distribution

from saferl_dual.envs.batched import Observation
from saferl_dual.envs.spaces import map_observation, parts_of
from saferl_dual.envs.views import View
from saferl_dual.errors import InputError, import_extra
from saferl_dual.evaluation.trained_policy import TrainedPolicy
from saferl_dual.rl.networks import Network

# Both load on onnxruntime 1.16, which is the newest on some robots' computers.
_OPSET = 18
_IR_VERSION = 8


class _MeanAction(nn.Module):
    """The module that is traced. `inputs` has the width of each input of the graph, and `outputs` their names.

    The observation is one row, with a Dict's parts in order. With a `View`, each part is an input of its own.
    A policy with a memory also takes its `state`, and gives the `next_state`.
    """

    def __init__(self, trained: TrainedPolicy) -> None:
        super().__init__()
        self.network = Network(trained.policy)
        self.view: View | None = trained.view
        self.space = trained.observation_space or trained.policy.observation_space
        self.sizes = [math.prod(part.shape) for part in parts_of(self.space)]
        self.normalize = None
        if trained.normalizer and trained.normalizer.norm_obs:
            self.normalize = _Normalization(trained.normalizer, self.space, trained.device)

        self.inputs = {"observation": sum(self.sizes)}
        self.outputs = ["action"]
        if self.view:
            self.inputs = dict(self.view.inputs)
            self.outputs = [self.view.output]
        if self.network.state_size:
            self.inputs["state"] = self.network.state_size
            self.outputs.append("next_state")

    def forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        if self.network.state_size:
            *parts, state = inputs
            return self.network(self._observation(*parts), state, None)
        no_state = inputs[0][:, :0]
        action, _ = self.network(self._observation(*inputs), no_state, None)
        return action

    def _observation(self, *parts: Tensor) -> Observation:
        if self.view:
            return self.view.select(dict(zip(self.view.inputs, parts, strict=True)))
        [row] = parts
        columns = iter(row.split(self.sizes, 1))
        observation = map_observation(lambda part: next(columns).reshape(-1, *part.shape), self.space)
        if self.normalize:
            return self.normalize(observation)
        return observation


class _Normalization:
    """What a VecNormalize does to observations, in torch."""

    def __init__(self, normalizer: VecNormalize, space: spaces.Space, device: torch.device) -> None:
        if _shapes(normalizer.observation_space) != _shapes(space):
            raise InputError(
                "The graph cannot hold a VecNormalize that lies inside other wrappers. Make it the outermost."
            )
        self._epsilon = normalizer.epsilon
        self._clip = normalizer.clip_obs
        self._statistics = map_observation(lambda each: _mean_and_variance(each, device), normalizer.obs_rms)

    def __call__(self, observation: Observation) -> Observation:
        if not isinstance(observation, dict):
            return self._normalized(observation, *self._statistics)
        # Only some parts of a Dict may have statistics.
        normalized = {key: self._normalized(observation[key], *each) for key, each in self._statistics.items()}
        return observation | normalized

    def _normalized(self, part: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        return ((part - mean) / (variance + self._epsilon).sqrt()).clamp(-self._clip, self._clip)


def _shapes(space: spaces.Space) -> list[Any]:
    return [part.shape for part in parts_of(space)]


def _mean_and_variance(statistics: Any, device: torch.device) -> tuple[Tensor, Tensor]:
    return torch.tensor(statistics.mean, device=device).float(), torch.tensor(statistics.var, device=device).float()


def require_onnx() -> Any:
    import_extra("onnxscript", "Exporting", "onnx")
    return import_extra("onnx", "Exporting", "onnx")


def to_onnx(trained: TrainedPolicy, metadata: Mapping[str, str]) -> bytes:
    """Returns the serialised graph of the policy's mean action."""
    onnx = require_onnx()
    model = _traced(_MeanAction(trained), trained.device)
    model.ir_version = _IR_VERSION
    # The exporter's notes need IR version 10, and hold the paths of this installation.
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        del part.metadata_props[:]
    onnx.helper.set_model_props(model, dict(metadata))
    onnx.checker.check_model(model)
    return model.SerializeToString()


def _traced(module: _MeanAction, device: torch.device) -> Any:
    examples = tuple(torch.zeros(2, size, device=device) for size in module.inputs.values())
    batch_axes = tuple({0: "batch"} for _ in examples)
    # A real call first, so that what the feature transforms cache is no tensor of the tracer's.
    module(*examples)
    # The exporter logs every optional package that it did not find.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), _unvalidated_distributions():
        program = torch.onnx.export(
            module.eval(),
            examples,
            input_names=list(module.inputs),
            output_names=module.outputs,
            dynamic_shapes=(batch_axes,),
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    # And one afterwards, since the tracer has left its own tensors in the policy's distribution.
    module(*examples)
    assert program
    return program.model_proto


@contextmanager
def _unvalidated_distributions() -> Iterator[None]:
    """A distribution's check of its arguments branches on data, which a graph cannot."""
    was_on = _validates_arguments()
    Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        Distribution.set_default_validate_args(was_on)


def _validates_arguments() -> bool:
    """Torch has no public way to read this setting, so it is tried."""
    try:
        torch.distributions.Normal(0.0, -1.0)
    except ValueError:
        return True
    return False
