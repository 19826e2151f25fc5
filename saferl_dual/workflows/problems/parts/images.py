"""A folder of IDX files, as MNIST and Fashion-MNIST come, and a small network for them."""

import gzip
import math
import zlib
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from saferl_dual.errors import InputError

_MAX_BYTES = 1_000_000_000


def _read(folder: Path, part: str, kind: str, axes: int) -> Tensor:
    path = next(iter(sorted(each for each in folder.glob(f"{part}-{kind}*ubyte*") if each.is_file())), None)
    if path is None:
        raise InputError(
            f"{folder} has no {part}-{kind}-idx{axes}-ubyte, with or without .gz. Give a folder of IDX files."
        )
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            if file.read(4) != bytes([0, 0, 8, axes]):
                raise ValueError(f"it does not hold bytes in {axes} dimensions")
            shape = np.frombuffer(file.read(4 * axes), ">u4").tolist()
            if not 0 < math.prod(shape) <= _MAX_BYTES:
                raise ValueError(f"it holds {math.prod(shape):,} bytes, and from 1 to {_MAX_BYTES:,} are taken")
            return torch.tensor(np.frombuffer(file.read(math.prod(shape)), np.uint8).reshape(shape))
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"Cannot read {path} as IDX: {error}.") from error


def read_images(folder: Path, part: str, most: int | None = None) -> tuple[Tensor, Tensor]:
    """The part "train" or "t10k": pixels from 0 to 1 as [N, 1, height, width], and labels."""
    images, labels = _read(folder, part, "images", 3), _read(folder, part, "labels", 1)
    if len(images) != len(labels):
        raise InputError(f"{folder} has {len(images):,} {part} images but {len(labels):,} labels.")
    return images[:most, None] / 255, labels[:most].long()


def image_network(classes: int) -> nn.Module:
    convolutions = [nn.Conv2d(1, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU()]
    return nn.Sequential(*convolutions, nn.Flatten(), nn.LazyLinear(100), nn.ReLU(), nn.Linear(100, classes))
