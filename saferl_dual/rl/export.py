"""The policy as an ONNX graph: raw `observation` in, `action` ready to send out."""

import io
import warnings
from collections.abc import Mapping

import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from torch import Tensor, nn

from saferl_dual.errors import InputError
from saferl_dual.rl.policy import ready_to_send

_OPSET = 17


class _MeanAction(nn.Module):
    def __init__(self, policy: BasePolicy) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, observation: Tensor) -> Tensor:
        space = self.policy.observation_space
        if isinstance(space, spaces.Dict):
            parts = observation.split([_size(part) for part in space.values()], 1)
            shaped = {key: _unflatten(flat, space[key]) for key, flat in zip(space.keys(), parts, strict=True)}
            return ready_to_send(self.policy, self.policy._predict(shaped, deterministic=True))
        return ready_to_send(self.policy, self.policy._predict(_unflatten(observation, space), deterministic=True))


def _size(space: spaces.Space) -> int:
    if isinstance(space, spaces.Dict):
        return sum(map(_size, space.values()))
    return torch.Size(space.shape or ()).numel()


def _unflatten(flat: Tensor, space: spaces.Space) -> Tensor:
    return flat.reshape(-1, *(space.shape or ()))


def to_onnx(policy: BasePolicy, metadata: Mapping[str, str]) -> bytes:
    """The graph for the mean action. An observation is one flat row; a Dict's parts stand in the order of its keys."""
    try:
        import onnx
    except ImportError as error:
        raise InputError("Exporting needs the onnx extra. Install it with:\n  pip install onnx") from error

    graph = io.BytesIO()
    with warnings.catch_warnings():
        # The tracing exporter is deprecated but needs no further package, and these graphs have no control flow.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            _MeanAction(policy).eval(),
            (torch.zeros(2, _size(policy.observation_space), device=policy.device),),
            graph,  # type: ignore[arg-type]
            input_names=["observation"],
            output_names=["action"],
            dynamic_axes={"observation": {0: "batch"}, "action": {0: "batch"}},
            opset_version=_OPSET,
            dynamo=False,
        )
    model = onnx.load_from_string(graph.getvalue())
    onnx.helper.set_model_props(model, dict(metadata))
    onnx.checker.check_model(model)
    return model.SerializeToString()
