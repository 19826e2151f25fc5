"""The callback that runs the dual update in Hugging Face's `Trainer`. It needs the package `transformers`."""

from collections.abc import Mapping
from typing import Any

from torch import nn
from transformers import TrainerCallback, TrainerState, TrainingArguments
from transformers.trainer_callback import ExportableState

from saferl_dual.dual.constraint import Constraint
from saferl_dual.errors import InputError, check_format

_FORMAT = 1


def _constraints_of(model: nn.Module) -> dict[str, Constraint]:
    """Return them by name, without the unused originals that PEFT keeps of its `modules_to_save`."""
    return {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, Constraint) and "original_module" not in name.split(".")
    }


class DualStep(TrainerCallback, ExportableState):
    """Step every `Constraint` of the model once for each step of the optimiser. Give it among the `callbacks`.

    It keeps λ in each checkpoint's trainer_state.json, so that a run which saves only adapters resumes with it. Where
    the Trainer passes `num_items_in_batch` to the model, and so adds up the losses of the accumulated batches, it gives
    each batch its share of the penalty.
    """

    def __init__(self) -> None:
        self._constraints: dict[str, Constraint] = {}
        self._share = 1.0

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: Any, **objects: Any) -> None:
        model = objects["model"]
        self._constraints = _constraints_of(model)
        if not self._constraints:
            raise InputError("DualStep found no Constraint in the model. Make the Dual an attribute of the model.")
        callback_states: Any = state.stateful_callbacks
        self._restore(callback_states.setdefault(type(self).__name__, {}))
        self._share = 1 / args.gradient_accumulation_steps
        if args.average_tokens_across_devices:
            self._share /= args.world_size * max(1, args.n_gpu)
        self._hook = model.register_forward_pre_hook(self._set_shares, with_kwargs=True)

    def on_optimizer_step(self, *_: Any, **__: Any) -> None:
        for constraint in self._constraints.values():
            constraint.step()

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self._hook.remove()
        for constraint in self._constraints.values():
            constraint.share = 1.0

    def state(self) -> dict[str, Any]:
        constraints = {}
        for name, constraint in self._constraints.items():
            constraints[name] = {key: tensor.tolist() for key, tensor in constraint.state_dict().items()}
        return {"args": {}, "attributes": {}, "format": _FORMAT, "constraints": constraints}

    def _restore(self, stored: Mapping[str, Any]) -> None:
        check_format("trainer_state.json", stored.get("format"), _FORMAT)
        for name, lists in stored.get("constraints", {}).items():
            if name not in self._constraints:
                raise InputError(f"The checkpoint has the constraint {name}, and the model has not. Add it again.")
            constraint = self._constraints[name]
            buffers = constraint.state_dict()
            constraint.load_state_dict({key: buffer.new_tensor(lists[key]) for key, buffer in buffers.items()})

    def _set_shares(self, model: nn.Module, _: Any, inputs: Mapping[str, Any]) -> None:
        is_summed = model.training and inputs.get("num_items_in_batch") is not None
        for constraint in self._constraints.values():
            constraint.share = self._share if is_summed else 1.0
