"""An ONNX file as a `Policy`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor

from saferl_dual.envs.adapters.groups import group_names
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
        """Return one environment's value as the graph takes it."""
        return np.asarray(row, self.dtype).reshape(self.shape)

    def batch(self, rows: np.ndarray) -> np.ndarray:
        """Return all environments' values, [N, ...], as the graph takes them."""
        assert self.batch_axis is not None
        shaped = rows.astype(self.dtype).reshape(len(rows), *self.shape)
        return np.moveaxis(shaped.squeeze(1 + self.batch_axis), 0, self.batch_axis)


def _type_of(port: Any) -> np.dtype:
    name = port.type.removeprefix("tensor(").removesuffix(")")
    return np.dtype({"float": "float32", "double": "float64"}.get(name, name))


def _symbolic_axes(port: Any) -> list[int]:
    return [axis for axis, size in enumerate(port.shape) if not isinstance(size, int)]


def _concrete_shape(port: Any, last_sizes: tuple[int, ...] = ()) -> tuple[int, ...]:
    """Return the port's shape, in which a symbolic size is 1 unless `last_sizes` gives it."""
    shape = list(port.shape)
    defaults = (1,) * len(shape) + last_sizes
    for axis in _symbolic_axes(port):
        shape[axis] = defaults[axis - len(shape)]
    return tuple(shape)


def _state_input(port: Any) -> _Input:
    """Describe a state input. Its symbolic axis is the batch, as in [batch, hidden] or [layers, batch, hidden]."""
    batch_axis = min(_symbolic_axes(port), default=None)
    return _Input(port.name, _type_of(port), _concrete_shape(port), batch_axis)


def _observation_input(port: Any, given: tuple[int, ...]) -> _Input | None:
    """Describe an observation input, or return None if an observation of the shape `given` does not fit it."""
    size = math.prod(given)
    for last_sizes in (given, (size,), ()):
        shape = _concrete_shape(port, last_sizes)
        is_other_image_layout = len(shape) >= 3 and len(given) >= 3 and shape[-3:] != given[-3:]
        if math.prod(shape) == size and not is_other_image_layout:
            # The first axis is the batch only if it is the one free axis, and not the only axis. A second free axis,
            # such as a sequence's, could be the batch too.
            free_axes = [axis for axis in _symbolic_axes(port) if shape[axis] == 1]
            is_batched = free_axes == [0] and len(shape) > 1
            return _Input(port.name, _type_of(port), shape, 0 if is_batched else None)
    return None


def _external_files(message: Any) -> Iterator[str]:
    """Yield the files of the external tensors in a protobuf message, its subgraphs, attributes and functions."""
    if message.DESCRIPTOR.name == "TensorProto":
        if message.data_location == message.EXTERNAL:
            yield from (entry.value for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if not field.message_type:
            continue
        is_single_message = hasattr(value, "ListFields")
        if is_single_message:
            yield from _external_files(value)
        else:
            for part in value:
                yield from _external_files(part)


def _hash_of(path: Path) -> str:
    """Return the SHA-256 of the file, followed by every file of weights that it names."""
    content = path.read_bytes()
    digest = sha256(content)
    # onnxruntime's own format is no protobuf, and always holds its weights.
    if content[4:8] != b"ORTM":
        model = import_extra("onnx", "Running an ONNX file", "onnx").load_model_from_string(content)
        for location in sorted(set(_external_files(model))):
            digest.update((path.parent / location).read_bytes())
    return digest.hexdigest()


class OnnxPolicy(Policy):
    """Runs an ONNX graph with onnxruntime.

    The graph's first input takes the observation, and its first output, or the one named "action", is the action.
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
        keys = group_names(envs.observation_space)
        self._has_input_for_each_key = len(keys) > 0 and all(key in ports for key in keys)
        observed = list(ports)[:1]
        if self._has_input_for_each_key:
            observed = list(keys)
        self._observation_ports = [ports[name] for name in observed]
        state_ports = [port for name, port in ports.items() if name not in observed]

        outputs = [port.name for port in self._session.get_outputs()]
        # The action comes first, and the states keep their order.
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
        state = choose_rows(starts, zeros, state)
        values = to_numpy(self._by_input(observation, count) | state)
        inputs = [self._fitted(port, values[port.name].shape[1:]) for port in self._observation_ports]
        inputs += self._states

        if all(each.batch_axis is not None for each in inputs):
            actions, *states = self._run_batch(inputs, values)
        else:
            actions, *states = self._run_one_by_one(inputs, values, count)
        next_state = {}
        for each, value in zip(self._states, states, strict=True):
            next_state[each.name] = to_tensor(value.reshape(count, *each.shape))
        return actions, next_state

    def _run_batch(self, inputs: list[_Input], values: dict[str, np.ndarray]) -> list[np.ndarray]:
        """Return the actions and the next states, each with the batch as its first axis."""
        actions, *states = self._run({each.name: each.batch(values[each.name]) for each in inputs})
        outputs = [actions]
        for each, value in zip(self._states, states, strict=True):
            assert each.batch_axis is not None
            outputs.append(np.moveaxis(value, each.batch_axis, 0))
        return outputs

    def _run_one_by_one(self, inputs: list[_Input], values: dict[str, np.ndarray], count: int) -> list[np.ndarray]:
        """Return the same as `_run_batch`, for a graph that takes one environment at a time."""
        rows = []
        for index in range(count):
            feed = {each.name: each.one(values[each.name][index]) for each in inputs}
            rows.append(self._run(feed))
        return [np.stack(column) for column in zip(*rows, strict=True)]

    def _by_input(self, observation: Observation, count: int) -> dict[str, Tensor]:
        """Return the observation by the names of the graph's inputs."""
        if self._has_input_for_each_key:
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
