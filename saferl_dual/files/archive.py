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
        """Move an array out of the JSON outline, and leave a reference in its place."""
        key = str(len(arrays))
        if isinstance(value, Tensor):
            arrays[key] = np.array(value.detach().cpu().numpy(), order="C")
            return {"$tensor": key}
        arrays[key] = np.array(value, order="C")
        return {"$array": key}

    outline = json.dumps(tree, default=set_aside)
    return save(arrays, {"outline": outline, "sha256": _checksum(outline, arrays)})


def read_tree(path: Path) -> Any:
    with safe_open(path, "np") as file:
        metadata = file.metadata()
        arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    if _checksum(metadata["outline"], arrays) != metadata["sha256"]:
        raise ValueError("it does not match its own checksum")

    def put_back(entry: dict[str, Any]) -> Any:
        if "$tensor" in entry:
            return torch.tensor(arrays[entry["$tensor"]])
        if "$array" in entry:
            return arrays[entry["$array"]]
        return entry

    return json.loads(metadata["outline"], object_hook=put_back)
