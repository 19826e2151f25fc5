"""Exports a stored run, or a model, as an ONNX file, or a robot's run as a ROS 2 package."""

import json
import warnings
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

from saferl_dual.errors import InputError
from saferl_dual.evaluation.certificate import Certificate
from saferl_dual.evaluation.export import require_onnx, to_onnx
from saferl_dual.evaluation.onnx_policy import ONNX_FORMAT
from saferl_dual.evaluation.policy_adapters import policy_of
from saferl_dual.evaluation.specification import Specification
from saferl_dual.evaluation.trained_policy import TrainedPolicy
from saferl_dual.files.disk import check_new, write_new
from saferl_dual.runs.folder import CERTIFICATE_FORMAT, RunFolder
from saferl_dual.runs.weights import check_is_own, read_certificate, read_config, read_policy
from saferl_dual.tasks import ROS_PACKAGE
from saferl_dual.viz.sentences import describe_certificate
from saferl_dual.workflows.evaluate import prepare_evaluation
from saferl_dual.workflows.specification.changes import named_changes
from saferl_dual.workflows.specification.stored import stored_specification


def export_run(
    path: Path,
    target: Path | None,
    delta: float | None = None,
    cost_limit: float | None = None,
    env: str | None = None,
    on_progress: Callable[[int, int], None] | None = None,
    on_note: Callable[[str], None] = print,
    ros: Path | None = None,
) -> tuple[str, int, Certificate | None]:
    """Write the run's policy to a new ONNX file, a ROS package, or both.

    Returns what was written in words, the policy's action repeat, and any new certificate.

    With a new bound, an augmented policy is calibrated and certified for it first, and the graph holds that λ.
    """
    run = RunFolder.open(path)
    if target:
        check_new(target)
    require_onnx()
    config = read_config(run)
    check_is_own(config, env)
    policy = read_policy(run, "cpu")
    stored = read_certificate(run)
    if ros:
        import_module(ROS_PACKAGE).check_package(ros, stored)
    specification = stored_specification(policy)
    new_certificate = None
    has_new_bound = delta not in (None, config.delta) or cost_limit not in (None, config.cost_limit)
    if has_new_bound:
        if not config.augmented:
            raise InputError(
                f"{path} holds one policy, which a new bound cannot change. Leave it out, or train with --augmented."
            )
        changes = named_changes(env, delta=delta, cost_limit=cost_limit, action_mode="mean")
        evaluation = prepare_evaluation(path, changes, device="cpu")
        policy = evaluation.policy
        specification = evaluation.plan.specification
        new_certificate, _ = evaluation.plan.run(on_progress)
        stored = {"format": CERTIFICATE_FORMAT, **new_certificate.to_dict()}
    elif config.certificate.action_mode != "mean":
        on_note(
            "Warning: the graph takes mean actions, and the run's certificate is for sampled ones. To certify the "
            f"graph's: saferl-dual evaluate {path} --action-mode mean"
        )
    graph = _graph(policy, specification, stored)
    written = []
    if ros:
        assert stored
        written.append(_write_package(ros, graph, Certificate.from_dict(stored), on_note))
    if target:
        written.append(f"Wrote {write_new(target, graph)}.")
    return "\n".join(written), policy.action_repeat, new_certificate


def _write_package(folder: Path, graph: bytes, certificate: Certificate, on_note: Callable[[str], None]) -> str:
    if certificate.verdict != "met":
        on_note(f"Warning: this policy's verdict is {certificate.verdict}, so it is not certified to drive a robot.")
    how_to_start = import_module(ROS_PACKAGE).write_package(folder, graph, describe_certificate(certificate))
    return f"Wrote the ROS 2 package {folder}. {how_to_start}"


def export(policy: Any, onnx: str | PathLike[str] | None = None, *, ros: str | PathLike[str] | None = None) -> None:
    """Write a policy's mean action as an ONNX graph, to a file that does not exist yet.

    :param policy: a model such as `LagrangianPPO`, what `load_policy` or `calibrate` returns, or a run's path.
    :param ros: a new or empty folder, for a ROS 2 package that drives with the policy of a robot's run.
    """
    if not (onnx or ros):
        raise InputError("Give a file as `onnx`, or a folder as `ros`.")
    if isinstance(policy, str | PathLike):
        export_run(Path(policy), Path(onnx) if onnx else None, on_note=warnings.warn, ros=Path(ros) if ros else None)
        return
    if ros or not onnx:
        raise InputError("A ROS package takes its robot from a certificate. Give the run, and not its policy.")
    trained = policy_of(policy)
    if not isinstance(trained, TrainedPolicy):
        raise InputError(
            "Only this package's own policies can be exported, and with no `predict` of yours around them."
        )
    check_new(Path(onnx))
    write_new(Path(onnx), _graph(trained, stored_specification(trained), None))


def _graph(policy: TrainedPolicy, specification: Specification | None, certificate: dict[str, Any] | None) -> bytes:
    metadata = {
        "format": str(ONNX_FORMAT),
        "task": policy.task or "",
        "action_mode": "mean",
        "action_repeat": str(policy.action_repeat),
        "specification": replace(specification or Specification(), action_mode="mean").to_json(),
        "certificate": json.dumps(certificate),
    }
    return to_onnx(policy, metadata)
