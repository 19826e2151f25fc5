"""Refusing weights that would act otherwise here than where they were trained, such as a stock SB3 model's."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from saferl_dual.errors import InputError

START_FROM_IT = (
    "To start from that model, give it as the controller: train(make_env, delta=..., controller=model), or "
    "`saferl-dual train --controller`. To keep its very weights, build LagrangianPPO with its policy class, as in "
    "LagrangianPPO(type(model.policy), env, policy_kwargs=model.policy_kwargs), and call policy.load_state_dict."
)
_OTHER_ACTIONS = (
    "These weights come without the observation statistics and the action scales that this policy applies, so it "
    "would not act as the model that they are from."
)


def guard_against_foreign_weights(policy: nn.Module, actor_parts: list[nn.Module]) -> None:
    """Makes `load_state_dict` refuse an actor's weights without the policy's buffers, if it has any."""
    if not _stored_buffers(policy):
        return
    policy.register_load_state_dict_pre_hook(_refuse_without_buffers)
    for part in actor_parts:
        part.register_load_state_dict_pre_hook(_refuse_alone)


def _stored_buffers(policy: nn.Module) -> set[str]:
    return {name for name, _ in policy.named_buffers()} & policy.state_dict().keys()


def _refuse_without_buffers(policy: nn.Module, state: Mapping[str, Any], prefix: str, *_: Any) -> None:
    has_actor = any(key.startswith((f"{prefix}mlp_extractor.policy_net.", f"{prefix}action_net.")) for key in state)
    if has_actor and any(prefix + name not in state for name in _stored_buffers(policy)):
        raise InputError(f"{_OTHER_ACTIONS} {START_FROM_IT}")


def _refuse_alone(part: nn.Module, state: Mapping[str, Any], prefix: str, *_: Any) -> None:
    """A part has a prefix when it is loaded together with its policy."""
    if not prefix:
        raise InputError(f"{_OTHER_ACTIONS} {START_FROM_IT}")
