"""A CSV file with a row for each drive, which `saferl-dual evaluate --log` reads. All times are in seconds.

`collided` is FALSE only for a drive that reached its goal while a contact sensor kept reporting. A drive that was cut
short might have collided had it gone on, as when an operator steps in.
"""

import codecs
import os
import re
import time
from dataclasses import dataclass
from pathlib import Path

FORMAT = 1
HEADER = "episode,started,duration_s,metres,outcome,collided,format"
ARRIVED = "arrived"
# The longest silence of the contact sensor that still counts as watching.
LONGEST_SILENCE = 1.0
# A contact this soon after a drive's end, while the robot brakes, belongs to that drive.
BRAKING_SECONDS = 1.0


class LogError(Exception):
    """The file is not a log of drives."""


@dataclass
class _Drive:
    number: int
    started: str
    began_at: float
    last_at: float
    metres: float = 0.0
    # This stays in the file if the node is killed.
    outcome: str = "interrupted"
    has_ended: bool = False
    has_contact: bool = False
    is_watched: bool = True

    def row(self, is_final: bool) -> bytes:
        collided = "unknown"
        if self.has_contact:
            collided = "TRUE"
        elif is_final and self.is_watched and self.outcome == ARRIVED:
            collided = "FALSE"
        duration = self.last_at - self.began_at
        return (
            f"{self.number},{self.started},{duration:.1f},{self.metres:.2f},{self.outcome},{collided},{FORMAT}".encode()
        )


class DriveLog:
    """A drive's row is written as the robot sets off, and rewritten later, so that no crash leaves a drive out."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.drive: _Drive | None = None
        self.heard_at: float | None = None
        path.parent.mkdir(parents=True, exist_ok=True)
        self._save(self._lines())

    def on_contact(self, is_touching: bool, now: float) -> None:
        self._check_silence(now)
        self.heard_at = now
        if self.drive and is_touching and not self.drive.has_contact:
            self.drive.has_contact = True
            self._write(self.drive, is_final=False)

    def on_command(self, is_moving: bool, metres: float, now: float) -> None:
        """Count one period of a drive. A plan for which the robot never sets off is no drive."""
        if is_moving and self.drive and self.drive.has_ended:
            self.close(now)
        if is_moving and not self.drive:
            numbers = re.findall(rb'^"?(\d+)', b"\n".join(self._lines()), re.MULTILINE)
            started = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
            self.drive = _Drive(max(map(int, numbers), default=0) + 1, started, now, now)
            self._write(self.drive, is_final=False)
        if self.drive and not self.drive.has_ended:
            self.drive.metres += metres
            self.drive.last_at = now
        self._check_silence(now)

    def on_end(self, outcome: str, now: float) -> None:
        if self.drive and not self.drive.has_ended:
            self.drive.has_ended = True
            self.drive.outcome = outcome
            self.drive.last_at = now

    def on_tick(self, now: float) -> None:
        if self.drive and self.drive.has_ended and abs(now - self.drive.last_at) > BRAKING_SECONDS:
            self.close(now)

    def close(self, now: float) -> None:
        """Write the last drive's final row."""
        if self.drive:
            self._check_silence(now)
            self._write(self.drive, is_final=True)
        self.drive = None

    def close_early(self, now: float) -> None:
        """As the node exits, it cannot watch the robot brake."""
        if self.drive:
            self.drive.is_watched = False
        self.close(now)

    def _check_silence(self, now: float) -> None:
        if self.drive and (self.heard_at is None or abs(now - self.heard_at) > LONGEST_SILENCE):
            self.drive.is_watched = False

    def _lines(self) -> list[bytes]:
        """The file is read anew each time, since people fill in its unknown cells while the node runs."""
        lines = []
        if self.path.exists():
            lines = self.path.read_bytes().removeprefix(codecs.BOM_UTF8).rstrip().splitlines()
        if not lines:
            return [HEADER.encode()]
        if lines[0].replace(b'"', b"") != HEADER.encode():
            raise LogError(f"{self.path} does not begin with the line {HEADER}. Move it, or set the parameter `log`.")
        return lines

    def _write(self, drive: _Drive, is_final: bool) -> None:
        start = f"{drive.number},".encode()
        others = [line for line in self._lines() if not line.replace(b'"', b"").startswith(start)]
        self._save([*others, drive.row(is_final)])

    def _save(self, lines: list[bytes]) -> None:
        draft = self.path.with_name(f".{self.path.name}.{os.getpid()}.tmp")
        with draft.open("wb") as file:
            file.write(b"\n".join(lines) + b"\n")
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self.path)
