"""Nested dicts and lists of arrays and numbers as one safetensors file with a checksum. Reading executes nothing."""

import json
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from safetensors.numpy import save
from torch import Tensor


def _checksum(outline: str, arrays: dict[str, np.ndarray]) -> str:
    digest = sha256(outline.encode())
    for key in sorted(arrays):
        digest.update(f"{arrays[key].dtype}{arrays[key].shape}".encode() + arrays[key].tobytes())
    return digest.hexdigest()


def pack_tree(tree: Any) -> bytes:
    arrays: dict[str, np.ndarray] = {}

    def set_aside(value: Tensor | np.ndarray) -> dict[str, str]:
        key, is_tensor = str(len(arrays)), isinstance(value, Tensor)
        arrays[key] = np.array(value.detach().cpu().numpy() if isinstance(value, Tensor) else value, order="C")
        return {"$tensor" if is_tensor else "$array": key}

    outline = json.dumps(tree, default=set_aside)
    return save(arrays, {"outline": outline, "sha256": _checksum(outline, arrays)})


def read_tree(path: Path) -> Any:
    with safe_open(path, "np") as file:
        metadata, arrays = file.metadata(), {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    if _checksum(metadata["outline"], arrays) != metadata["sha256"]:
        raise ValueError("it does not match its own checksum")

    def put_back(entry: dict[str, Any]) -> Any:
        if "$tensor" in entry:
            return torch.tensor(arrays[entry["$tensor"]])
        return arrays[entry["$array"]] if "$array" in entry else entry

    return json.loads(metadata["outline"], object_hook=put_back)
