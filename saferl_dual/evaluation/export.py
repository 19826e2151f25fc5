"""The policy as an ONNX graph: raw `observation` in, `action` ready to send out."""

import logging
import math
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.distributions import Distribution

from saferl_dual.envs.spaces import map_observation, parts_of
from saferl_dual.envs.views import View
from saferl_dual.errors import InputError, import_extra
from saferl_dual.evaluation.agent import Agent
from saferl_dual.rl.networks import Network

# Both load on onnxruntime 1.16, which is the newest on some robots' computers.
_OPSET = 18
_IR_VERSION = 8


class _MeanAction(nn.Module):
    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self.policy: Any = agent.policy
        self.network, self.agent = Network(self.policy), agent
        self.space = agent.observation_space or agent.policy.observation_space
        self.sizes = [math.prod(part.shape) for part in parts_of(self.space)]
        self.moments = {key: _moments(each, self.policy.device) for key, each in _statistics(agent, self.space).items()}

    def forward(self, observation: Tensor, state: Tensor | None = None) -> Tensor | tuple[Tensor, Tensor]:
        columns = iter(observation.split(self.sizes, 1))
        parts = map_observation(lambda part: next(columns).reshape(-1, *part.shape), self.space)
        if isinstance(parts, dict):
            parts = {key: self._normalized(part, key) for key, part in parts.items()}
        else:
            parts = self._normalized(parts, "")
        action, next_state = self.network(parts, state, None)
        return action if state is None else (action, next_state)

    def _normalized(self, part: Tensor, key: str) -> Tensor:
        if key not in self.moments or not (normalizer := self.agent.normalizer):
            return part
        mean, variance = self.moments[key]
        return ((part - mean) / (variance + normalizer.epsilon).sqrt()).clamp(-normalizer.clip_obs, normalizer.clip_obs)


class _FromNamedInputs(nn.Module):
    def __init__(self, agent: Agent, view: View) -> None:
        super().__init__()
        self.policy: Any = agent.policy
        self.network = Network(self.policy)
        self.view = view

    def forward(self, *parts: Tensor) -> Tensor:
        observation = self.view.select(dict(zip(self.view.inputs, parts, strict=True)))
        return self.network(observation, None, None)[0]


def _ports(agent: Agent) -> tuple[nn.Module, dict[str, int], list[str]]:
    """The module, the sizes of its inputs, and the names of its outputs."""
    if agent.view:
        return _FromNamedInputs(agent, agent.view), dict(agent.view.inputs), [agent.view.output]
    size = sum((module := _MeanAction(agent)).sizes)
    if module.network.state_size:
        return module, {"observation": size, "state": module.network.state_size}, ["action", "next_state"]
    return module, {"observation": size}, ["action"]


def _moments(statistics: Any, device: torch.device) -> tuple[Tensor, Tensor]:
    return torch.tensor(statistics.mean, device=device).float(), torch.tensor(statistics.var, device=device).float()


def _statistics(agent: Agent, space: spaces.Space) -> dict[str, Any]:
    """Those of a VecNormalize, by the part of the observation."""
    if not (agent.normalizer and agent.normalizer.norm_obs):
        return {}
    if [part.shape for part in parts_of(agent.normalizer.observation_space)] != [
        part.shape for part in parts_of(space)
    ]:
        raise InputError("The graph cannot hold a VecNormalize that lies inside other wrappers. Make it the outermost.")
    return agent.normalizer.obs_rms if isinstance(agent.normalizer.obs_rms, dict) else {"": agent.normalizer.obs_rms}


def require_onnx() -> Any:
    import_extra("onnxscript", "Exporting", "onnx")
    return import_extra("onnx", "Exporting", "onnx")


def to_onnx(agent: Agent, metadata: Mapping[str, str]) -> bytes:
    """The graph for the mean action. Except with a `View`, an observation is one row, with a Dict's parts in order."""
    onnx, (module, inputs, outputs) = require_onnx(), _ports(agent)
    examples = tuple(torch.zeros(2, size, device=agent.policy.device) for size in inputs.values())
    shapes = [{0: "batch"} for _ in examples]
    # Once for real, so that what the transforms cache is no tensor of the tracer's.
    module(*examples)
    # It tells of every package that it could have used.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), ExitStack() as stack:
        # A distribution's check of its arguments branches on data, which a graph cannot.
        stack.callback(Distribution.set_default_validate_args, Distribution._validate_args)
        Distribution.set_default_validate_args(False)
        program = torch.onnx.export(
            module.eval(),
            examples,
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes=(tuple(shapes),) if agent.view else shapes,
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    # The tracer has left its own tensors in the policy's distribution.
    module(*examples)
    assert program
    model = program.model_proto
    model.ir_version = _IR_VERSION
    # The exporter's notes need IR version 10, and hold the paths of this installation.
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        del part.metadata_props[:]
    onnx.helper.set_model_props(model, dict(metadata))
    onnx.checker.check_model(model)
    return model.SerializeToString()
