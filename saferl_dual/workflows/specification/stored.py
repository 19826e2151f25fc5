"""The specification that a policy was stored with."""

import inspect
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from saferl_dual.errors import check_format
from saferl_dual.evaluation.onnx_policy import OnnxPolicy
from saferl_dual.evaluation.policies import Policy
from saferl_dual.evaluation.policy_adapters import policy_of
from saferl_dual.evaluation.specification import SPECIFICATION_FORMAT, Specification
from saferl_dual.evaluation.trained_policy import TrainedPolicy
from saferl_dual.files.disk import reading
from saferl_dual.migrations import specification_of_old_graph
from saferl_dual.rl.learner import Learner
from saferl_dual.rl.requirement_sets import with_own_requirements
from saferl_dual.rl.requirements import Requirement
from saferl_dual.runs.specification import specification_of_config


def stored_specification(policy: Policy) -> Specification | None:
    """None for a policy from elsewhere, which knows neither its task nor its requirements."""
    if isinstance(policy, OnnxPolicy):
        return _of_graph(policy)
    if policy.config:
        stored = specification_of_config(policy.config)
        if policy.requirements == policy.config.all_requirements:
            return stored
        # It has been calibrated for another bound.
        return replace(stored, stated=policy.requirements, requirements=policy.requirements)
    if policy.run_specification:
        return _of_model(policy, policy.run_specification)
    if policy.requirements:
        return Specification(
            task=policy.task,
            conditions=policy.conditions,
            stated=policy.requirements,
            requirements=with_own_requirements(policy.requirements, policy.own_requirements),
        )
    held = _held_policies(policy)
    if len(held) == 1:
        return stored_specification(policy_of(held[0]))
    return None


def _held_policies(policy: Policy) -> list[TrainedPolicy | Learner]:
    """Return our policies that a user's function or object wraps: among its attributes, closure or globals."""
    source = getattr(policy.source, "__self__", policy.source)
    held = list(getattr(source, "__dict__", {}).values())
    if inspect.isfunction(source):
        variables = inspect.getclosurevars(source)
        held += [*variables.nonlocals.values(), *variables.globals.values()]
    return [each for each in held if isinstance(each, TrainedPolicy | Learner)]


def _of_model(policy: Policy, text: str) -> Specification:
    """A model that `train` has built carries the run's specification, since a callback may save it."""
    stored = json.loads(text)
    check_format("This model's specification", stored["format"], SPECIFICATION_FORMAT)
    specification = Specification.from_dict(stored)
    if _described(policy.requirements) == _described(specification.requirements):
        return specification
    # It has been calibrated for another bound.
    return replace(specification, stated=policy.requirements, requirements=policy.requirements)


def _described(requirements: Mapping[str, Requirement]) -> dict[str, Any]:
    return {name: each.to_dict() for name, each in requirements.items()}


def _of_graph(policy: OnnxPolicy) -> Specification | None:
    metadata = policy.metadata
    with reading(policy.path):
        if "specification" in metadata:
            stored = json.loads(metadata["specification"])
            check_format(policy.path, stored["format"], SPECIFICATION_FORMAT)
        elif {"task", "certificate", "action_repeat"} <= metadata.keys():
            stored = specification_of_old_graph(metadata["task"] or None, json.loads(metadata["certificate"]))
        else:
            return None
        return Specification.from_dict(stored)
