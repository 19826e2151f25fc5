"""A requirement in Lightning: fit a constant to the rows, with the rare group's squared error at most 0.25."""

import lightning
import torch
from torch import Tensor

from saferl_dual.dual import PI, Constraint, Dual


class Constant(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.guess = torch.nn.Parameter(torch.zeros(()))
        # As an attribute, it is moved and checkpointed with the model.
        self.dual = Dual(rare=Constraint(0.25, PI(kp=0.5, ki=0.2)))

    def training_step(self, batch: list[Tensor]) -> Tensor:
        targets, is_rare = batch
        errors = (self.guess - targets) ** 2
        return errors.mean() + self.dual.rare(errors[is_rare].mean(), rows=is_rare.sum())

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        self.dual.step()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.1)
