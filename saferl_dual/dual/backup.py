"""A copy of a constraint's buffers, from which they are restored after weight averaging has written into them.

Libraries that average weights make a deep copy of the model, mix the model's buffers into the copy's, and may at last
write the mixture back. An average of λ, of a rule's state or of a history means nothing, so both get the latest ones.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

Buffers = Mapping[str, Tensor]


class Backup:
    """The buffers as the constraint itself last wrote them. A deep copy's `origin` is the backup of its original."""

    def __init__(self, buffers: Buffers, origin: "Backup | None" = None) -> None:
        self.origin = origin
        self.save(buffers)

    def save(self, buffers: Buffers) -> None:
        self._saved = {name: buffer.clone() for name, buffer in buffers.items()}

    def save_rows(self, buffers: Buffers, rows: Tensor) -> None:
        """Save a step of `Pointwise`, at a cost that does not grow with its size."""
        for name in ("multiplier", "rule_state"):
            self._saved[name][..., rows] = buffers[name][..., rows]
        for name in ("steps", "log"):
            self._saved[name].copy_(buffers[name])

    def undo_averaging(self, buffers: Buffers) -> None:
        """Restore buffers that were overwritten by an older state. A newer one is a checkpoint, loaded in place."""
        if self._matches(buffers):
            return
        latest = (self.origin or self)._saved
        if int(buffers["steps"]) <= int(latest["steps"]):
            for name, saved in latest.items():
                buffers[name].copy_(saved)
        self.save(buffers)

    def _matches(self, buffers: Buffers) -> bool:
        if int(buffers["steps"]) != int(self._saved["steps"]):
            return False
        log = buffers["log"]
        return torch.allclose(log, self._saved["log"].to(log), rtol=0, atol=0, equal_nan=True)
