"""What one of the user's files says about their robot."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass
class Findings:
    """The dicts are by dotted config key."""

    path: Path
    values: dict[str, Any] = field(default_factory=dict)
    # Where in the file each value is from.
    origins: dict[str, str] = field(default_factory=dict)
    # Why the file does not give a key.
    missing: dict[str, str] = field(default_factory=dict)
    # Why what the file gives for a key cannot be used. This is an error, unless the user sets that key.
    faults: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def add(self, key: str, value: Any, origin: str) -> None:
        self.values[key] = value
        self.origins[key] = origin

    def forget(self, keys: Collection[str]) -> None:
        for table in (self.values, self.missing, self.faults):
            for key in keys:
                table.pop(key, None)


def split_choice(given: str) -> tuple[Path, str]:
    """Split PATH:NAME, by which a user chooses one of several robots or lidars. The name is usually empty."""
    path, colon, name = given.rpartition(":")
    if colon and not Path(given).exists() and Path(path).exists():
        return Path(path), name.strip("/")
    return Path(given), ""
