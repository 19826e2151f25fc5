"""Gymnasium spaces as plain JSON, so that a run opens without its environment and without unpickling."""

from typing import Any

import numpy as np
from gymnasium import spaces


def describe_space(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"kind": "dict", "parts": [[key, describe_space(part)] for key, part in space.items()]}
    if isinstance(space, spaces.Box):
        # As text, since JSON has no infinity.
        low = space.low.astype(str).tolist()
        high = space.high.astype(str).tolist()
        return {"kind": "box", "dtype": space.dtype.name, "low": low, "high": high}
    if isinstance(space, spaces.Discrete):
        return {"kind": "discrete", "n": int(space.n)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"kind": "multi_discrete", "nvec": space.nvec.tolist()}
    return {"kind": "multi_binary", "n": np.asarray(space.n).tolist()}


def rebuild_space(description: dict[str, Any]) -> spaces.Space:
    match description:
        case {"kind": "dict", "parts": parts}:
            return spaces.Dict([(key, rebuild_space(part)) for key, part in parts])
        case {"kind": "box", "dtype": dtype, "low": low, "high": high}:
            return spaces.Box(np.array(low).astype(dtype), np.array(high).astype(dtype), dtype=dtype)
        case {"kind": "discrete", "n": n}:
            return spaces.Discrete(n)
        case {"kind": "multi_discrete", "nvec": nvec}:
            return spaces.MultiDiscrete(nvec)
        case {"kind": "multi_binary", "n": n}:
            return spaces.MultiBinary(n)
    raise ValueError(f"unknown space {description}")
