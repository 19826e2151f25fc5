"""Wrapping something deep inside a user's stack of wrappers, without changing the user's objects.

An adapter builds a stack of overlays once, and steps that. The overlays share their state with the user's objects, so
the user still sees the episodes, statistics and counters, and can still change their settings.
"""

from types import MethodType
from typing import Any

from gymnasium.vector import VectorWrapper

from saferl_dual.errors import InputError


def overlay(original: Any, **attributes: Any) -> Any:
    """Return an object that shares the original's class and state, but has these attributes in place of its own."""
    return _with_properties(original, {name: _constant(value) for name, value in attributes.items()})


def with_inner(outer: Any, inner: Any, replacement: Any) -> Any:
    """Return overlays of the wrappers from `outer` down to `inner`, around `replacement` instead."""
    if outer is inner:
        return replacement
    name = _name_of_wrapped(outer)
    wrapped = getattr(outer, name)
    new_wrapped = with_inner(wrapped, inner, replacement)
    properties = {name: _constant(new_wrapped)}
    if isinstance(outer, VectorWrapper):
        properties["step"] = _step_property(outer, new_wrapped)
    return _with_properties(outer, properties)


def _step_property(wrapper: VectorWrapper, new_wrapped: Any) -> property:
    """Return a `step` that still reaches `new_wrapped` while `bypass_reward_scalers` skips this wrapper."""

    def step_of(wrapper_overlay: VectorWrapper) -> Any:
        if "step" not in vars(wrapper):
            return MethodType(type(wrapper).step, wrapper_overlay)
        if wrapper.step == wrapper.env.step:
            return new_wrapped.step
        return wrapper.step

    return property(step_of)


def hidden_steps(source: Any) -> InputError:
    """Return the error for a stack whose steps do not pass through its overlays."""
    return InputError(
        f"The wrappers of this {type(source).__name__} step the environments through a stored function, so their costs "
        "cannot be checked. Let each wrapper keep what it wraps in an attribute, such as self.venv or self.env, and "
        "step it through that."
    )


def _name_of_wrapped(wrapper: Any) -> str:
    for name in vars(wrapper):
        value = getattr(wrapper, name)
        leads_to_base = hasattr(value, "step") and getattr(value, "unwrapped", None) is wrapper.unwrapped
        if leads_to_base and name != "unwrapped":
            return name
    raise hidden_steps(wrapper)


def _constant(value: Any) -> property:
    return property(lambda _: value)


def _with_properties(original: Any, properties: dict[str, property]) -> Any:
    # A property takes precedence over the shared __dict__. Without the empty __del__, collecting the overlay could
    # close the original.
    subclass = type(type(original).__name__, (type(original),), {**properties, "__del__": lambda _: None})
    result: Any = object.__new__(subclass)
    result.__dict__ = vars(original)
    return result
