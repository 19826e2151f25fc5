"""What robustness and invariance share: a loss for each row, on the data as it is and on its worst version."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Real

from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, kl_div, pad

from saferl_dual.errors import InputError

Loss = Callable[[Tensor, Tensor], Tensor]


def classification_loss(scores: Tensor, labels: Tensor) -> Tensor:
    """The cross-entropy of each row. A model with a single output is a classifier of 0 and 1."""
    single = scores.numel() == len(scores)
    if labels.ndim != 1 or (
        labels.is_cpu and not 0 <= labels.min() <= labels.max() < (2 if single else scores.shape[1])
    ):
        raise InputError(
            f"The labels must be one class number for each row, from 0, for outputs of {tuple(scores.shape)}."
        )
    if single:
        return binary_cross_entropy_with_logits(scores.flatten(), labels.to(scores), reduction="none")
    return cross_entropy(scores, labels.long(), reduction="none")


def divergence(scores: Tensor, clean: Tensor) -> Tensor:
    """KL(the prediction on the clean row ‖ that on the changed one), for each row."""
    if scores.numel() == len(scores):
        scores, clean = (pad(each.reshape(-1, 1), (1, 0)) for each in (scores, clean))
    return kl_div(scores.log_softmax(1), clean.log_softmax(1), reduction="none", log_target=True).sum(1)


def mistakes(scores: Tensor, labels: Tensor) -> Tensor:
    predicted = scores.flatten() > 0 if scores.numel() == len(scores) else scores.argmax(1)
    return (predicted != labels).to(scores)


def check_max_loss(max_loss: float, bound: float) -> None:
    if not isinstance(max_loss, Real) or not max_loss > bound:
        raise InputError(f"max_loss must be above the bound {bound:g}, or no model could break it, not {max_loss!r}.")


def capped(losses: Tensor, max_loss: float) -> tuple[Tensor, Tensor]:
    """The losses for the gradients, and what is required of them: each counts as `max_loss` at most."""
    return losses, losses.clamp(max=max_loss)


@contextmanager
def as_deployed(model: nn.Module) -> Iterator[None]:
    """A search must not drop units out, nor teach a batch norm its statistics."""
    was_training = model.training
    try:
        model.eval()
        yield
    finally:
        model.train(was_training)
