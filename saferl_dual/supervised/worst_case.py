"""The per-row losses and the helpers that robustness and invariance share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Real

from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, kl_div, pad

from saferl_dual.errors import InputError

Loss = Callable[[Tensor, Tensor], Tensor]


def _has_one_output(scores: Tensor) -> bool:
    return scores.numel() == len(scores)


def _are_class_numbers(labels: Tensor, scores: Tensor) -> bool:
    if labels.ndim != 1:
        return False
    if not labels.is_cpu:
        # Reading their range would make the host wait for the device at every step.
        return True
    classes = 2 if _has_one_output(scores) else scores.shape[1]
    return bool(0 <= labels.min() <= labels.max() < classes)


def classification_loss(scores: Tensor, labels: Tensor) -> Tensor:
    """Return the cross-entropy of each row. A model with a single output is a classifier of 0 and 1."""
    if not _are_class_numbers(labels, scores):
        raise InputError(
            f"The labels must be one class number for each row, from 0, for outputs of {tuple(scores.shape)}."
        )
    if _has_one_output(scores):
        return binary_cross_entropy_with_logits(scores.flatten(), labels.to(scores), reduction="none")
    return cross_entropy(scores, labels.long(), reduction="none")


def divergence(scores: Tensor, clean: Tensor) -> Tensor:
    """Return KL(the prediction on the clean row ‖ that on the perturbed one), for each row."""
    if _has_one_output(scores):
        # The logit of class 0 is 0.
        scores = pad(scores.reshape(-1, 1), (1, 0))
        clean = pad(clean.reshape(-1, 1), (1, 0))
    return kl_div(scores.log_softmax(1), clean.log_softmax(1), reduction="none", log_target=True).sum(1)


def mistakes(scores: Tensor, labels: Tensor) -> Tensor:
    """Return the 0-1 loss of each row."""
    if _has_one_output(scores):
        predicted = scores.flatten() > 0
    else:
        predicted = scores.argmax(1)
    return (predicted != labels).to(scores)


def check_max_loss(max_loss: float, bound: float) -> None:
    if not isinstance(max_loss, Real) or not max_loss > bound:
        raise InputError(f"max_loss must be above the bound {bound:g}, or no model could break it, not {max_loss!r}.")


def capped(losses: Tensor, max_loss: float) -> tuple[Tensor, Tensor]:
    """Return the losses as they are for the gradients, and clamped to `max_loss` for the requirement."""
    return losses, losses.clamp(max=max_loss)


@contextmanager
def as_deployed(model: nn.Module) -> Iterator[None]:
    """Put the model in eval mode, so that a search uses no dropout and updates no batch norm statistics."""
    was_training = model.training
    try:
        model.eval()
        yield
    finally:
        model.train(was_training)
