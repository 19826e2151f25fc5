"""The buffers of a constraint, kept whole when another library casts, loads, copies or averages the model."""

import warnings
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any, Self

import torch
from torch import Tensor, nn

from saferl_dual.dual.backup import Backup

BUFFERS = ("bound", "multiplier", "rule_state", "steps", "log")


class DualState(nn.Module):
    """The base of `Constraint`. Its class attributes are defaults, which older pickles lack."""

    bound: Tensor
    rule_state: Tensor
    steps: Tensor
    log: Tensor
    # There is a backup only once the module has been copied.
    _backup: Backup | None = None
    # The buffers of a module that was made on the meta device, until each is assigned.
    _awaited: frozenset[str] = frozenset()
    _has_bound = True
    # Whether the latest `load_state_dict` had nothing for this module.
    _was_left_out = False

    def _register_state(self, **buffers: Tensor) -> None:
        # `register_buffer` refuses the name of a property.
        self._buffers.update(buffers)
        if torch.get_default_device().type == "meta":
            self._awaited = frozenset(BUFFERS)

    @property
    def multiplier(self) -> Tensor:
        self._undo_averaging()
        self._warn_if_left_out()
        return self._state["multiplier"]

    @property
    def _state(self) -> Mapping[str, Tensor]:
        return self._buffers  # type: ignore[return-value]

    def _undo_averaging(self) -> None:
        if self._backup is not None and not torch.compiler.is_compiling():
            self._backup.undo_averaging(self._state)

    def _warn_if_left_out(self) -> None:
        if not self._was_left_out or torch.compiler.is_compiling():
            return
        self._was_left_out = False
        self._warn(
            "was not among the weights that were loaded, so λ does not go on from the earlier training. Save and load "
            "the Dual's state_dict too. With PEFT, name the Dual in modules_to_save"
        )

    def _warn(self, message: str) -> None:
        warnings.warn(f"The requirement with the bound {self.bound.flatten()[0]:g} {message}.", stacklevel=4)

    def _back_up(self) -> None:
        if self._backup is not None:
            self._backup.save(self._state)

    def _back_up_step(self, rows: Tensor | None = None) -> None:
        """Save a step, of these rows or of all. A copy that takes steps of its own is no average of its original."""
        if self._backup is None:
            return
        self._backup.origin = None
        if rows is None:
            self._backup.save(self._state)
        else:
            self._backup.save_rows(self._state, rows)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        copy = type(self).__new__(type(self))
        memo[id(self)] = copy
        copy.__setstate__(deepcopy(self.__getstate__(), memo))
        if self._backup is None:
            self._backup = Backup(self._state)
        copy._backup = Backup(copy._state, origin=self._backup)
        return copy

    def __getstate__(self) -> dict[str, Any]:
        self._undo_averaging()
        state = super().__getstate__()
        state.pop("_backup", None)
        return state

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in BUFFERS:
            super().__setattr__(name, value)
            return
        # `from_pretrained` assigns each buffer once. It marks those that it has read, and the others are uninitialised.
        is_uninitialised = name in self._awaited and not getattr(value, "_is_hf_initialized", False)
        self._awaited -= {name}
        if is_uninitialised:
            value = self._state[name].to(value.device)
        elif name == "bound":
            self._has_bound = True
        super().__setattr__(name, value)
        self._back_up()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self._undo_averaging()
        super()._apply(lambda tensor: converted(tensor, fn), recurse)
        self._back_up()
        return self

    def _save_to_state_dict(self, *arguments: Any, **options: Any) -> None:
        self._undo_averaging()
        super()._save_to_state_dict(*arguments, **options)

    def _load_from_state_dict(self, state_dict: Mapping[str, Any], prefix: str, *arguments: Any) -> None:
        self._undo_averaging()
        self._was_left_out = f"{prefix}multiplier" not in state_dict
        if not self._was_left_out:
            self._awaited = frozenset()
            self._has_bound = True
        super()._load_from_state_dict(state_dict, prefix, *arguments)
        self._back_up()


def converted(tensor: Tensor, convert: Callable[[Tensor], Tensor]) -> Tensor:
    """Follow `.to()` and its kin, but keep the values, which `to_empty` would drop.

    The precision stays at float32 or more, since in half precision a small step would not change λ.
    """
    result = convert(tensor)
    if tensor.is_meta:
        return result
    if result.is_floating_point() and result.itemsize < 4:
        return tensor.to(result.device)
    return tensor.to(result)
