"""The measurements of a constraint since its last step."""

import threading

import torch
from torch import Tensor

_LOCK = threading.Lock()


class Recording:
    """The sums of value·weight, of weight and of rows, stacked.

    They are no buffer, since DistributedDataParallel would overwrite one with that of the first process. DataParallel's
    replicas are shallow copies, so all of them add to this one object, each from its own thread and device.
    """

    def __init__(self, bound: Tensor) -> None:
        self.sums = bound.new_zeros(3, *bound.shape)
        self.has_record = False

    def add(self, sums: Tensor) -> None:
        sums = sums.to(self.sums.device)
        if torch.compiler.is_compiling():
            self.sums += sums
        else:
            with _LOCK:
                self.sums += sums
        self.has_record = True

    def take(self) -> tuple[Tensor, bool]:
        """Return the sums and whether anything was recorded, and begin again."""
        taken = (self.sums.clone(), self.has_record)
        self.sums.zero_()
        self.has_record = False
        return taken
