"""Export a stored run, or a model."""

import json
import warnings
from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from saferl_dual.errors import InputError
from saferl_dual.evaluation.agent import Agent
from saferl_dual.evaluation.certificate import Certificate
from saferl_dual.evaluation.export import require_onnx, to_onnx
from saferl_dual.evaluation.onnx_policy import ONNX_FORMAT
from saferl_dual.evaluation.policies import AgentPolicy, policy_of
from saferl_dual.evaluation.specification import Specification
from saferl_dual.files.disk import check_new, write_new
from saferl_dual.runs.folder import CERTIFICATE_FORMAT, RunFolder
from saferl_dual.runs.weights import check_is_own, read_agent, read_certificate, read_config
from saferl_dual.workflows.evaluate import prepare_evaluation
from saferl_dual.workflows.specification.changes import named_changes
from saferl_dual.workflows.specification.stored import stored_specification


def export_run(
    path: Path,
    target: Path,
    delta: float | None = None,
    cost_limit: float | None = None,
    env: str | None = None,
    on_progress: Callable[[int, int], None] | None = None,
    on_note: Callable[[str], None] = print,
) -> tuple[Path, int, Certificate | None]:
    """Write the run's policy to a new ONNX file. Returns its path, its action repeat, and any new certificate.

    With a new bound, an augmented policy is calibrated and certified for it first, and the graph holds that λ.
    """
    run = RunFolder.open(path)
    check_new(target)
    require_onnx()
    config = read_config(run)
    check_is_own(config, env)
    agent = read_agent(run, "cpu")
    stored = read_certificate(run)
    specification = stored_specification(AgentPolicy(agent))
    fresh = None
    if delta not in (None, config.delta) or cost_limit not in (None, config.cost_limit):
        if not config.augmented:
            raise InputError(
                f"{path} holds one policy, which a new bound cannot change. Leave it out, or train with --augmented."
            )
        changes = named_changes(env, delta=delta, cost_limit=cost_limit, action_mode="mean")
        evaluation = prepare_evaluation(path, changes, device="cpu")
        agent = evaluation.agent
        specification = evaluation.plan.specification
        fresh, _ = evaluation.plan.run(on_progress)
        stored = {"format": CERTIFICATE_FORMAT, **fresh.to_dict()}
    elif config.certificate.action_mode != "mean":
        on_note(
            "Warning: the graph takes mean actions, and the run's certificate is for sampled ones. To certify the "
            f"graph's: saferl-dual evaluate {path} --action-mode mean"
        )
    return _write(agent, target, specification, stored), agent.action_repeat, fresh


def export(policy: Any, onnx: str | PathLike[str]) -> None:
    """Write a policy's mean action as an ONNX graph, to a file that does not exist yet.

    :param policy: a `LagrangianPPO`, what `load_policy` or `calibrate` returns, or the path of a run folder.
    """
    if isinstance(policy, str | PathLike):
        export_run(Path(policy), Path(onnx), on_note=warnings.warn)
    elif isinstance(ours := policy_of(policy), AgentPolicy):
        check_new(Path(onnx))
        _write(ours.agent, Path(onnx), stored_specification(ours), None)
    else:
        raise InputError(
            "Only this package's own policies can be exported, and with no `predict` of yours around them."
        )


def _write(agent: Agent, target: Path, specification: Specification | None, certificate: dict[str, Any] | None) -> Path:
    metadata = {
        "format": str(ONNX_FORMAT),
        "task": agent.task or "",
        "action_mode": "mean",
        "action_repeat": str(agent.action_repeat),
        "specification": replace(specification or Specification(), action_mode="mean").to_json(),
        "certificate": json.dumps(certificate),
    }
    return write_new(target, to_onnx(agent, metadata))
