"""An ONNX file as a `Policy`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor

from saferl_dual.envs.batched import Observation
from saferl_dual.envs.spaces import choose_rows, parts_of, to_numpy, to_tensor
from saferl_dual.errors import InputError, check_format, import_extra
from saferl_dual.evaluation.policies import Policy

ONNX_FORMAT = 1
_LOG_ONLY_FATAL = 4


@dataclass(frozen=True)
class _Input:
    """An input of the graph. `shape` is for one environment, and `batch_axis` is None if it takes only one."""

    name: str
    dtype: np.dtype
    shape: tuple[int, ...]
    batch_axis: int | None

    def one(self, row: np.ndarray) -> np.ndarray:
        return np.asarray(row, self.dtype).reshape(self.shape)

    def batch(self, rows: np.ndarray) -> np.ndarray:
        assert self.batch_axis is not None
        shaped = rows.astype(self.dtype).reshape(len(rows), *self.shape)
        return np.moveaxis(shaped.squeeze(1 + self.batch_axis), 0, self.batch_axis)


def _type_of(port: Any) -> np.dtype:
    name = port.type.removeprefix("tensor(").removesuffix(")")
    return np.dtype({"float": "float32", "double": "float64"}.get(name, name))


def _symbolic_axes(port: Any) -> list[int]:
    return [axis for axis, size in enumerate(port.shape) if not isinstance(size, int)]


def _filled(port: Any, last_sizes: tuple[int, ...] = ()) -> tuple[int, ...]:
    """The port's shape, in which a symbolic size is 1 unless `last_sizes` gives it."""
    shape = list(port.shape)
    defaults = (1,) * len(shape) + last_sizes
    for axis in _symbolic_axes(port):
        shape[axis] = defaults[axis - len(shape)]
    return tuple(shape)


def _state_input(port: Any) -> _Input:
    """Its symbolic axis is the batch: the first of [batch, hidden], or the second of [layers, batch, hidden]."""
    return _Input(port.name, _type_of(port), _filled(port), next(iter(_symbolic_axes(port)), None))


def _observation_input(port: Any, given: tuple[int, ...]) -> _Input | None:
    """None if an observation of the shape `given` does not fit the port."""
    size = math.prod(given)
    for last_sizes in (given, (size,), ()):
        shape = _filled(port, last_sizes)
        is_other_image_layout = len(shape) >= 3 and len(given) >= 3 and shape[-3:] != given[-3:]
        if math.prod(shape) == size and not is_other_image_layout:
            # A lone axis may be the width. With a second free axis, such as a sequence's, either may be the batch.
            free_axes = [axis for axis in _symbolic_axes(port) if shape[axis] == 1]
            is_batched = free_axes == [0] and len(shape) > 1
            return _Input(port.name, _type_of(port), shape, 0 if is_batched else None)
    return None


def _external_files(message: Any) -> Iterator[str]:
    """The locations of external tensors anywhere in a protobuf message: in subgraphs, attributes and functions too."""
    if message.DESCRIPTOR.name == "TensorProto":
        if message.data_location == message.EXTERNAL:
            yield from (entry.value for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield from _external_files(part)


def _hash_of(path: Path) -> str:
    """Of the file, followed by every file of weights that it names."""
    content = path.read_bytes()
    digest = sha256(content)
    # onnxruntime's own format is no protobuf, and always holds its weights.
    if content[4:8] != b"ORTM":
        model = import_extra("onnx", "Running an ONNX file", "onnx").load_model_from_string(content)
        for location in sorted(set(_external_files(model))):
            digest.update((path.parent / location).read_bytes())
    return digest.hexdigest()


class OnnxPolicy(Policy):
    """The graph's first input takes the observation, and its first output, or the one named "action", is the action.

    A Dict's parts go to inputs of their names, or else side by side into the first. Further inputs are a state, which
    begins at 0 and is fed from the further outputs, in their order. `metadata` is the graph's custom metadata.
    """

    def __init__(self, path: Path) -> None:
        runtime = import_extra("onnxruntime", "Running an ONNX file", "onnx")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = _LOG_ONLY_FATAL
        try:
            self._session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        except Exception as error:
            raise InputError(f"Cannot run {path} as an ONNX graph: {str(error).splitlines()[0]}") from error
        self.path = path
        # Taken now, so that it is of the weights that were loaded even if the files change later.
        try:
            self._hash = _hash_of(path)
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}, which has weights of {path}. Put it back.") from error
        self.metadata: dict[str, str] = dict(self._session.get_modelmeta().custom_metadata_map)
        self._is_mean = self.metadata.get("action_mode") == "mean"
        if "action_repeat" in self.metadata:
            check_format(path, int(self.metadata.get("format", ONNX_FORMAT)), ONNX_FORMAT)
            self.action_repeat = int(self.metadata["action_repeat"])

    def identity(self) -> str:
        return self._hash

    def start(self, envs: VecEnv, sample: bool) -> dict[str, Tensor]:
        if sample and self._is_mean:
            raise InputError(f"{self.path} has only the mean action. To sample, evaluate the run that it came from.")
        ports = {port.name: port for port in self._session.get_inputs()}
        space = envs.observation_space
        keys = list(space.keys()) if isinstance(space, spaces.Dict) else []
        self._is_keyed = bool(keys) and set(keys) <= set(ports)
        observed = keys if self._is_keyed else list(ports)[:1]
        self._observation_ports = [ports[name] for name in observed]
        state_ports = [port for name, port in ports.items() if name not in observed]

        outputs = [port.name for port in self._session.get_outputs()]
        outputs.sort(key=lambda name: name not in ("action", "actions"))
        if len(outputs) <= len(state_ports) or any(len(_symbolic_axes(port)) > 1 for port in state_ports):
            raise InputError(
                f"{self.path} has the inputs {self._shapes()}. After the observation, each must be a state whose only "
                "symbolic size is the batch, with an output that gives its next value."
            )
        self._outputs = outputs[: 1 + len(state_ports)]
        self._states = [_state_input(port) for port in state_ports]
        return {each.name: to_tensor(np.zeros((envs.num_envs, *each.shape), each.dtype)) for each in self._states}

    def act(self, observation: Observation, state: dict[str, Tensor], starts: Tensor) -> tuple[Any, dict[str, Tensor]]:
        count = len(starts)
        zeros = {name: torch.zeros_like(each) for name, each in state.items()}
        given = to_numpy(self._by_input(observation, count) | choose_rows(starts, zeros, state))
        inputs = [self._fitted(port, given[port.name].shape[1:]) for port in self._observation_ports] + self._states

        if all(each.batch_axis is not None for each in inputs):
            actions, *next_states = self._run({each.name: each.batch(given[each.name]) for each in inputs})
            for index, each in enumerate(self._states):
                next_states[index] = np.moveaxis(next_states[index], each.batch_axis or 0, 0)
        else:
            rows = [self._run({each.name: each.one(given[each.name][i]) for each in inputs}) for i in range(count)]
            actions, *next_states = (np.stack(column) for column in zip(*rows, strict=True))
        return actions, {
            each.name: to_tensor(value.reshape(count, *each.shape))
            for each, value in zip(self._states, next_states, strict=True)
        }

    def _by_input(self, observation: Observation, count: int) -> dict[str, Tensor]:
        if self._is_keyed:
            return dict(observation)
        name = self._observation_ports[0].name
        parts = parts_of(observation)
        if len(parts) == 1:
            return {name: parts[0]}
        return {name: torch.cat([each.reshape(count, -1) for each in parts], 1)}

    def _fitted(self, port: Any, given: tuple[int, ...]) -> _Input:
        fitted = _observation_input(port, given)
        if fitted is None:
            raise InputError(f"{self.path} takes a {port.name} of {port.shape}, but the environment gives {given}.")
        return fitted

    def _run(self, feed: dict[str, np.ndarray]) -> list[np.ndarray]:
        try:
            outputs = self._session.run(self._outputs, feed)
        except Exception as error:
            shapes = {name: list(value.shape) for name, value in feed.items()}
            raise InputError(
                f"{self.path} has the inputs {self._shapes()}, and fails on this environment's {shapes}. Check that "
                f"it was made for observations of this size. onnxruntime says: {str(error).splitlines()[0]}"
            ) from error
        for state, name, value in zip(self._states, self._outputs[1:], outputs[1:], strict=True):
            if value.size != feed[state.name].size:
                raise InputError(
                    f"In {self.path}, the output {name} of {list(value.shape)} cannot be the next {state.name}, of "
                    f"{list(feed[state.name].shape)}. Export the action first, then the states in the inputs' order."
                )
        return outputs

    def _shapes(self) -> dict[str, list[Any]]:
        return {port.name: port.shape for port in self._session.get_inputs()}
