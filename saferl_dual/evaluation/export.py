"""The policy as an ONNX graph: raw `observation` in, `action` ready to send out."""

import io
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from torch import Tensor, nn

from saferl_dual.errors import import_extra
from saferl_dual.evaluation.agent import Agent
from saferl_dual.rl.policy import action_sender

_OPSET = 17


class _MeanAction(nn.Module):
    def __init__(self, policy: BasePolicy) -> None:
        super().__init__()
        self.policy, self.send = policy, action_sender(policy)

    def forward(self, observation: Tensor) -> Tensor:
        space = self.policy.observation_space
        if isinstance(space, spaces.Dict):
            parts = observation.split([_size(part) for part in space.values()], 1)
            shaped = {key: _unflatten(flat, space[key]) for key, flat in zip(space.keys(), parts, strict=True)}
            return self.send(self.policy._predict(shaped, deterministic=True))
        return self.send(self.policy._predict(_unflatten(observation, space), deterministic=True))


class _Clocked(nn.Module):
    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self.act, self.stride = _MeanAction(agent.policy), agent.action_repeat

    def forward(self, observation: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        return self.act(torch.cat([observation, state], 1)), state + self.stride


def _size(space: spaces.Space) -> int:
    if isinstance(space, spaces.Dict):
        return sum(map(_size, space.values()))
    return torch.Size(space.shape or ()).numel()


def _unflatten(flat: Tensor, space: spaces.Space) -> Tensor:
    return flat.reshape(-1, *(space.shape or ()))


def require_onnx() -> Any:
    return import_extra("onnx", "Exporting", "onnx")


def to_onnx(agent: Agent, metadata: Mapping[str, str]) -> bytes:
    """The graph for the mean action. An observation is one flat row; a Dict's parts stand in the order of its keys."""
    onnx = require_onnx()
    row = torch.zeros(2, _size(agent.policy.observation_space), device=agent.policy.device)
    module, examples = (
        (_Clocked(agent), (row[:, :-1], row[:, -1:])) if agent.clock else (_MeanAction(agent.policy), (row,))
    )
    inputs = ["observation", "state"][: len(examples)]
    outputs = ["action", "next_state"][: len(examples)]
    graph = io.BytesIO()
    with warnings.catch_warnings():
        # The tracing exporter is deprecated but needs no further package, and these graphs have no control flow.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.eval(),
            examples,
            graph,  # type: ignore[arg-type]
            input_names=inputs,
            output_names=outputs,
            dynamic_axes={name: {0: "batch"} for name in inputs + outputs},
            opset_version=_OPSET,
            dynamo=False,
        )
    model = onnx.load_from_string(graph.getvalue())
    onnx.helper.set_model_props(model, dict(metadata))
    onnx.checker.check_model(model)
    return model.SerializeToString()
