"""An ONNX file as a `Policy`."""

import math
from glob import escape
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor

from saferl_dual.envs.batched import Observation
from saferl_dual.envs.spaces import choose_rows, parts_of, to_numpy, to_tensor
from saferl_dual.errors import InputError, check_format, import_extra
from saferl_dual.evaluation.policies import Policy

ONNX_FORMAT = 1


def _type_of(port: Any) -> np.dtype:
    name = port.type.removeprefix("tensor(").removesuffix(")")
    return np.dtype({"float": "float32", "double": "float64"}.get(name, name))


class OnnxPolicy(Policy):
    """The graph's first input takes the observation, and its first output, or the one named "action", is the action.

    A Dict's parts go to inputs of their names, or else side by side into the first. Further inputs are a state, which
    begins at 0 and is fed from the further outputs, in their order.
    """

    def __init__(self, path: Path) -> None:
        runtime = import_extra("onnxruntime", "Running an ONNX file", "onnx")
        (options := runtime.SessionOptions()).intra_op_num_threads = 1
        try:
            self._session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        except Exception as error:
            raise InputError(f"Cannot run {path} as an ONNX graph: {str(error).splitlines()[0]}") from error
        self.path = path
        self.metadata: dict[str, str] = dict(self._session.get_modelmeta().custom_metadata_map)
        self._is_mean = self.metadata.get("action_mode") == "mean"
        if "action_repeat" in self.metadata:
            check_format(path, int(self.metadata.get("format", ONNX_FORMAT)), ONNX_FORMAT)
            self.action_repeat = int(self.metadata["action_repeat"])

    def identity(self) -> str:
        """The file's own, with any weights that torch has put beside it."""
        files = [self.path, *self.path.parent.glob(f"{escape(self.path.name)}.data")]
        return sha256(b"".join(map(Path.read_bytes, files))).hexdigest()

    def start(self, envs: VecEnv, sample: bool) -> dict[str, Tensor]:
        if sample and self._is_mean:
            raise InputError(f"{self.path} has only the mean action. To sample, evaluate the run that it came from.")
        inputs, space = self._session.get_inputs(), envs.observation_space
        self._is_keyed = hasattr(space, "keys") and set(space.keys()) <= {each.name for each in inputs}
        self._seen = [each for each in inputs if each.name in space.keys()] if self._is_keyed else inputs[:1]  # type: ignore[attr-defined]  # noqa: SIM118
        self._held = [each for each in inputs if each not in self._seen]
        self._outputs = sorted(
            (each.name for each in self._session.get_outputs()), key=lambda name: name not in ("action", "actions")
        )
        # Some graphs take one row at a time, with or without an axis for it.
        self._by_rows = isinstance(self._seen[0].shape[0], int) if self._seen[0].shape else True
        if len(self._outputs) <= len(self._held) or not all(
            isinstance(size, int) for each in self._held for size in each.shape[1:]
        ):
            raise InputError(
                f"{self.path} has the inputs {[each.name for each in inputs]}. After the observation, each must be a "
                "state of [batch, fixed sizes] with an output that gives its next value."
            )
        return {each.name: to_tensor(np.zeros((envs.num_envs, *each.shape[1:]), _type_of(each))) for each in self._held}

    def act(self, observation: Observation, state: dict[str, Tensor], starts: Tensor) -> tuple[Any, dict[str, Tensor]]:
        count = len(starts)
        if self._is_keyed:
            given = dict(observation)
        else:
            parts = parts_of(observation)
            given = {
                self._seen[0].name: parts[0]
                if len(parts) == 1
                else torch.cat([each.reshape(count, -1) for each in parts], 1)
            }
        given = to_numpy(
            given | choose_rows(starts, {name: torch.zeros_like(each) for name, each in state.items()}, state)
        )
        if self._by_rows:
            rows = [self._run({name: each[i : i + 1] for name, each in given.items()}) for i in range(count)]
            outputs = [np.stack(column) for column in zip(*rows, strict=True)]
        else:
            outputs = self._run(given)
        return outputs[0], {
            name: to_tensor(new).view_as(old) for (name, old), new in zip(state.items(), outputs[1:], strict=False)
        }

    def _run(self, given: dict[str, np.ndarray]) -> list[np.ndarray]:
        feed = {}
        for port in (*self._seen, *self._held):
            rows, shape = given[port.name], port.shape if self._by_rows else port.shape[1:]
            if all(isinstance(size, int) for size in shape):
                is_other_layout = len(shape) >= 3 and rows.ndim >= 4 and tuple(shape[-3:]) != rows.shape[-3:]
                if math.prod(shape) != rows[0].size or is_other_layout:
                    raise InputError(
                        f"{self.path} takes a {port.name} of {port.shape}, but the environment gives {rows.shape[1:]}."
                    )
                rows = rows.reshape(shape if self._by_rows else (-1, *shape))
            feed[port.name] = rows.astype(_type_of(port))
        return self._session.run(self._outputs, feed)
