"""Reads occupancy grids as ROS saves them, and stores them in a run folder."""

import cmath
import json
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from glob import glob
from hashlib import sha256
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import yaml
from PIL import Image
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from saferl_dual.errors import InputError, check_choice, check_format
from saferl_dual.tasks.navigation.greys import is_floor
from saferl_dual.tasks.navigation.tidying import tidied

MAX_CELLS = 25_000_000
MAX_CELLS_IN_ALL = 100_000_000
_ARCHIVE_FORMAT = 1
_MAX_YAML_BYTES = 100_000
# Savers write unknown space as 0.196.
_MOST_UNSEEN_OCCUPANCY = 0.22


@dataclass(frozen=True, eq=False)
class Map:
    """An occupancy grid, in which unknown cells are solid.

    Row 0 of `solid` is the image's bottom row, and `origin` is the pose of its corner. Only a map that a run has
    stored can have a yaw. `specks` and `fan_area` say what was tidied when its image was read.
    """

    name: str
    solid: np.ndarray = field(repr=False)
    resolution: float
    origin: tuple[float, ...] = (0.0, 0.0, 0.0)
    unknown_share: float = 0.0
    specks: int = 0
    fan_area: float = 0.0

    @cached_property
    def digest(self) -> str:
        frame = repr((self.solid.shape, self.resolution, self.origin))
        return sha256(frame.encode() + np.packbits(self.solid).tobytes()).hexdigest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Map) and (self.name, self.digest) == (other.name, other.digest)

    def __hash__(self) -> int:
        return hash(self.digest)

    def from_corner(self, place: Any) -> Any:
        """Convert x + iy from the map's frame to metres from the grid's corner, along its axes."""
        return (place - complex(*self.origin[:2])) * cmath.exp(-1j * self.origin[2])

    def in_frame(self, place: Any) -> Any:
        """Convert the other way, to the map's frame."""
        return place * cmath.exp(1j * self.origin[2]) + complex(*self.origin[:2])


def read_maps(patterns: Sequence[str], is_mask: bool = False, tidy: bool = False) -> tuple[Map, ...]:
    """Read the maps at these paths or glob patterns. In a keep-out mask, only the occupied cells are solid.

    With `tidy`, a ROS map loses its specks and ray fans. A run's maps stay as they were stored.
    """
    maps = []
    cells = 0
    for path in _paths(patterns):
        for each in _maps_in(path, is_mask, tidy):
            cells += each.solid.size
            if cells > MAX_CELLS_IN_ALL:
                raise InputError(f"The maps have over {MAX_CELLS_IN_ALL:,} cells in all. Use fewer, or coarser ones.")
            maps.append(each)
    return tuple(maps)


def _paths(patterns: Sequence[str]) -> Iterator[Path]:
    for pattern in patterns:
        if Path(pattern).exists():
            found = [pattern]
        else:
            found = sorted(glob(pattern, recursive=True))  # noqa: PTH207
        if not found:
            raise InputError(f"There is no map {pattern}. A path in a config is relative to that file.")
        yield from map(Path, found)


def _maps_in(path: Path, is_mask: bool, tidy: bool) -> Iterator[Map]:
    if path.suffix == ".safetensors":
        yield from _unpacked(path)
    else:
        yield _read_ros(path, is_mask, tidy)


def _read_ros(path: Path, is_mask: bool, tidy: bool) -> Map:
    keys = _read_keys(path)
    resolution = _number(path, "resolution", keys["resolution"], 0.001, 10)
    origin = _origin(path, keys["origin"])
    occupied_thresh = _number(path, "occupied_thresh", keys.get("occupied_thresh", 0.65), 0, 1)
    free_thresh = _number(path, "free_thresh", keys.get("free_thresh", 0.196), 0, occupied_thresh)
    is_negated = _number(path, "negate", keys.get("negate", 0), 0, 1)
    mode = str(keys.get("mode", "trinary")).lower()
    check_choice(f"mode in {path}:", mode, ("trinary", "scale", "raw"))

    grey, is_known = _read_image(_find_image(path, str(keys["image"])))
    if mode == "raw":
        occupancy = grey / 100
        is_known &= grey <= 100
    elif is_negated:
        occupancy = grey / 255
        grey = 255 - grey
    else:
        occupancy = 1 - grey / 255

    if mode == "scale":
        # Nav2 rounds what lies between the thresholds to whole percents, of which 0 is free and 100 is occupied.
        half_percent = 0.005 * (occupied_thresh - free_thresh)
        free_thresh += half_percent
        occupied_thresh -= half_percent
    # As in Nav2's map server, both thresholds are inclusive.
    free = is_known & (occupancy <= free_thresh)
    occupied = is_known & ~free & (occupancy >= occupied_thresh)
    if mode != "raw" and not is_mask:
        free &= is_floor(np.where(is_known, grey, 0).round().astype(np.uint8))
    solid = occupied if is_mask else ~free
    unknown = ~free & ~occupied
    specks = 0
    fan_area = 0.0
    if tidy:
        # A darker grey is a blend with a wall, or with something that was seen there.
        is_unseen = unknown & (~is_known | (occupancy <= _MOST_UNSEEN_OCCUPANCY))
        solid, specks, fan_area = tidied(solid, is_unseen, resolution)
    return Map(path.stem, solid[::-1], resolution, origin, float(unknown.mean()), specks, fan_area)


def _number(path: Path, key: str, value: Any, least: float, most: float) -> float:
    with suppress(TypeError, ValueError):
        if least <= float(value) <= most:
            return float(value)
    raise InputError(f"In {path}, {key} must be a number from {least:g} to {most:g}, not {value!r}.")


def _origin(path: Path, origin: Any) -> tuple[float, float, float]:
    """Return the origin with a yaw of 0. Nav2's costmaps ignore the yaw, so the robot's coordinates do too."""
    if not isinstance(origin, list) or len(origin) != 3:
        raise InputError(f"In {path}, origin must be [x, y, yaw], not {origin!r}.")
    x, y = (_number(path, "origin", each, -1e7, 1e7) for each in origin[:2])
    # Some savers write the yaw of a map that is not turned as nan.
    is_nan = str(origin[2]).lower().strip("-+.") == "nan"
    if not is_nan and _number(path, "origin", origin[2], -1e7, 1e7) != 0:
        warnings.warn(
            f"The origin in {path} has a yaw of {origin[2]}. It is ignored, as Nav2's costmaps ignore it, so x and y "
            "run along the image's edges. Set it to 0, and turn the image itself if the map should be turned.",
            stacklevel=1,
        )
    return x, y, 0.0


def _read_keys(path: Path) -> dict[str, Any]:
    advice = "Give the .yaml file that a ROS map saver wrote beside the image."
    try:
        if path.stat().st_size > _MAX_YAML_BYTES:
            raise InputError(f"{path} is too large for a map's description. {advice}")
        # YAML forbids the tabs that people type.
        keys = yaml.safe_load(path.read_bytes().replace(b"\t", b" "))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. {advice}") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}. {advice}") from error
    if not isinstance(keys, dict):
        keys = {}
    keys = {str(key).lower(): value for key, value in keys.items()}
    for key in ("image", "resolution", "origin"):
        if key not in keys:
            raise InputError(f"{path} has no {key}. {advice}")
    return keys


def _find_image(described_in: Path, name: str) -> Path:
    # A saver may have written the path on its own machine, so the bare file name is tried too.
    for path in (described_in.parent / name, described_in.parent / PureWindowsPath(name).name):
        if path.is_file():
            return path
    raise InputError(f"{described_in} names the image {name}, which is missing. Put it beside that file.")


def _read_image(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the image's grey, from 0 to 255, and where it is opaque."""
    too_large = InputError(f"{path} has over {MAX_CELLS:,} cells. Crop it, or save it at a coarser resolution.")
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            if math.prod(image.size) > MAX_CELLS:
                raise too_large
            if image.mode.startswith("I"):
                # Sixteen bits for each pixel.
                grey = (np.asarray(image, np.float32) / 257).round()
                return grey, np.ones(grey.shape, bool)
            pixels = np.asarray(image.convert("RGBA"))
    except Image.DecompressionBombError:
        raise too_large from None
    except InputError:
        raise
    except (OSError, ValueError, SyntaxError) as error:
        raise InputError(f"Cannot read {path} as an image: {error}. Save it as PGM, PNG or BMP.") from error
    return pixels[..., :3].mean(2, dtype=np.float32), pixels[..., 3] == 255


def packed(maps: Sequence[Map]) -> bytes:
    """Return the content of a safetensors file with these maps, for a run's folder."""
    described = [[each.name, each.solid.shape, each.resolution, each.origin, each.unknown_share] for each in maps]
    grids = {str(index): np.packbits(each.solid) for index, each in enumerate(maps)}
    return save(grids, {"saferl_dual": json.dumps({"format": _ARCHIVE_FORMAT, "maps": described})})


def _unpacked(path: Path) -> Iterator[Map]:
    try:
        with safe_open(path, "np") as file:
            description = json.loads(file.metadata()["saferl_dual"])
            check_format(path, description["format"], _ARCHIVE_FORMAT)
            for index, (name, shape, resolution, origin, unknown) in enumerate(description["maps"]):
                bits = np.unpackbits(file.get_tensor(str(index)))
                solid = bits[: math.prod(shape)].reshape(shape).astype(bool)
                yield Map(name, solid, resolution, tuple(origin), unknown)
    except (OSError, KeyError, TypeError, SafetensorError) as error:
        raise InputError(f"{path} holds no maps of a run: {error}.") from error
