"""The specification that a policy was stored with."""

import json
from dataclasses import replace

from saferl_dual.errors import check_format
from saferl_dual.evaluation.onnx_policy import OnnxPolicy
from saferl_dual.evaluation.policies import Policy
from saferl_dual.evaluation.specification import SPECIFICATION_FORMAT, Specification
from saferl_dual.files.disk import reading
from saferl_dual.files.settings import value_at
from saferl_dual.migrations import specification_of_old_graph
from saferl_dual.runs.config import Config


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
    if policy.requirements:
        return Specification(
            task=policy.task,
            conditions=policy.conditions,
            stated=policy.requirements,
            requirements=policy.requirements,
        )
    return None


def specification_of_config(config: Config) -> Specification:
    """It imports nothing that the config names, and needs no simulator."""
    settings = config.to_dict()
    return Specification(
        task=config.task,
        engine=config.certificate.engine,
        conditions=config.built_task.conditions(),
        stated=config.stated_requirements,
        requirements=config.all_requirements,
        min_return=config.return_requirement,
        confidence=config.certificate.confidence,
        action_mode=config.certificate.action_mode,
        files={key: value_at(settings, key) for key in config.path_keys},
    )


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
