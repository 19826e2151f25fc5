"""A linear classifier of two Gaussians with one strong feature and twenty weak ones, or a network on images."""

import gzip
import math
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor, nn

from saferl_dual.dual import PGD
from saferl_dual.errors import InputError
from saferl_dual.files.fields import Number, Whole, between, one_of
from saferl_dual.supervised.problems.common import Common, Outcome, Progress, draw_checks
from saferl_dual.supervised.requirements import UNLIMITED
from saferl_dual.supervised.robustness import MEASURES, attack, train_robust
from saferl_dual.supervised.worst_case import mistakes
from saferl_dual.viz.figures import figure

MEANS = torch.tensor([1.0] + [0.2] * 20)
_TEST_ATTACK = PGD(20, 0.0625)
_MAX_ATTACKED_IMAGES = 5000
_MAX_HELD_OUT = 1_000_000
_MAX_BYTES = 1_000_000_000


@dataclass(frozen=True)
class Settings(Common):
    data: str | None = None
    rows: Annotated[Whole, between(100, 10**7)] = 100_000
    epsilon: Annotated[Number, between(0, 1000)] = 0.25
    bound: Annotated[Number, between(0, 1000)] = 0.3
    target: Annotated[Number, between(0, 1000)] | None = None
    bounded: Annotated[str, one_of(("adversarial", "clean"))] = "adversarial"
    measure: Annotated[str, one_of(MEASURES)] = "error"
    max_loss: Annotated[Number, between(1e-9, 10**9)] | None = None
    attack_steps: Annotated[Whole, between(1, 1000)] = 5
    temperature: Annotated[Number, between(0, 1000)] = 0.0
    steps: Annotated[Whole, between(1, 10**8)] = 2000
    batch_size: Annotated[Whole, between(2, 10**6)] = 2048
    learning_rate: Annotated[Number, between(1e-8, 10)] = 0.03


def gaussians(count: int) -> tuple[Tensor, Tensor]:
    labels = torch.randint(2, (count,))
    return (2 * labels[:, None] - 1) * MEANS + torch.randn(count, len(MEANS)), labels


def _read_idx(folder: Path, part: str, kind: str, axes: int) -> Tensor:
    """Read a file in the IDX format of MNIST and Fashion-MNIST."""
    paths = [each for each in folder.glob(f"{part}-{kind}*ubyte*") if each.is_file()]
    if not paths:
        raise InputError(
            f"{folder} has no {part}-{kind}-idx{axes}-ubyte, with or without .gz. Give a folder of IDX files."
        )
    path = min(paths)
    open_file: Any = gzip.open if path.suffix == ".gz" else open
    try:
        with open_file(path, "rb") as file:
            if file.read(4) != bytes([0, 0, 8, axes]):
                raise ValueError(f"it does not hold bytes in {axes} dimensions")
            shape = np.frombuffer(file.read(4 * axes), ">u4").tolist()
            size = math.prod(shape)
            if not 0 < size <= _MAX_BYTES:
                raise ValueError(f"it holds {size:,} bytes, and from 1 to {_MAX_BYTES:,} are taken")
            return torch.tensor(np.frombuffer(file.read(size), np.uint8).reshape(shape))
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"Cannot read {path} as IDX: {error}.") from error


def read_images(folder: Path, part: str, most: int | None = None) -> tuple[Tensor, Tensor]:
    """Read the part "train" or "t10k". Return pixels from 0 to 1 as [N, 1, height, width], and labels."""
    images = _read_idx(folder, part, "images", 3)
    labels = _read_idx(folder, part, "labels", 1)
    if len(images) != len(labels):
        raise InputError(f"{folder} has {len(images):,} {part} images but {len(labels):,} labels.")
    return images[:most, None] / 255, labels[:most].long()


def image_network(classes: int) -> nn.Module:
    convolutions = [nn.Conv2d(1, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU()]
    return nn.Sequential(*convolutions, nn.Flatten(), nn.LazyLinear(100), nn.ReLU(), nn.Linear(100, classes))


def solve(settings: Settings, progress: Progress) -> Outcome:
    model: nn.Module
    if settings.data:
        data = read_images(Path(settings.data), "train", settings.rows)
        test = read_images(Path(settings.data), "t10k", settings.rows)
        model = image_network(classes=int(max(data[1].max(), test[1].max())) + 1)
        # One forward pass gives the lazy layer its size.
        model(data[0][:1])
        limits = (0.0, 1.0)
        checks = 4
        attacked_rows = _MAX_ATTACKED_IMAGES
    else:
        data = gaussians(settings.rows)
        test = gaussians(settings.rows)
        model = nn.Linear(len(MEANS), 1)
        limits = UNLIMITED
        checks = 20
        attacked_rows = settings.rows
    solution = train_robust(
        model,
        data,
        settings.epsilon,
        settings.bound,
        bounded=settings.bounded,
        measure=settings.measure,
        limits=limits,
        search=PGD(settings.attack_steps, min(1, 1.25 / settings.attack_steps), settings.temperature),
        target=settings.target,
        relax=settings.relax,
        max_loss=settings.max_loss or math.inf,
        steps=settings.steps,
        batch_size=settings.batch_size,
        learning_rate=settings.learning_rate,
        checks=checks,
        seed=settings.seed,
        progress=progress,
    )

    x = test[0][:attacked_rows]
    y = test[1][:attacked_rows]
    sizes = [share * settings.epsilon for share in (0, 0.5, 1, 1.5)]
    errors = []
    for size in sizes:
        attacked = attack(model, x, y, size, limits, _TEST_ATTACK)
        errors.append(mistakes(model(attacked), y).mean().item())
    with figure(3) as (drawn, [left, *others]):
        left.plot(sizes, errors, "o-")
        left.set(xlabel="Size of the attack", ylabel="Error on fresh rows", title="An attack, not a certificate")
        draw_checks(others, solution.history)
    findings = {"clean_error": errors[0], "error_under_attack": errors[2]}
    if not settings.data:
        test = gaussians(min(10 * settings.rows, _MAX_HELD_OUT))
    return Outcome(solution.objective, solution.constraints, findings, drawn, solution.judge(test))
