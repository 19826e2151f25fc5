"""A requirement in Hugging Face's Trainer: fit a constant, with the rare group's squared error at most 0.25."""

import torch
from torch import Tensor
from torch.utils.data import Dataset
from transformers import Trainer, TrainingArguments

from saferl_dual.dual import PI, Constraint, Dual
from saferl_dual.dual.huggingface import DualStep


class Constant(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.guess = torch.nn.Parameter(torch.zeros(()))
        # As an attribute, it is moved and checkpointed with the model.
        self.dual = Dual(rare=Constraint(0.25, PI(kp=0.5, ki=0.2)))

    def forward(self, targets: Tensor, is_rare: Tensor) -> dict[str, Tensor]:
        errors = (self.guess - targets) ** 2
        return {"loss": errors.mean() + self.dual.rare(errors[is_rare].mean(), rows=is_rare.sum())}


def trainer_for(model: Constant, arguments: TrainingArguments, rows: Dataset) -> Trainer:
    return Trainer(model, arguments, train_dataset=rows, callbacks=[DualStep()])
