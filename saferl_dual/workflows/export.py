"""Export a stored run."""

import json
from collections.abc import Callable
from pathlib import Path

from saferl_dual.errors import InputError
from saferl_dual.evaluation.certificate import Certificate
from saferl_dual.evaluation.export import require_onnx, to_onnx
from saferl_dual.storage.files import check_new, write_output
from saferl_dual.storage.folder import CERTIFICATE_FORMAT, RunFolder
from saferl_dual.storage.weights import check_is_own, read_agent, read_certificate, read_config
from saferl_dual.workflows.evaluate import prepare_evaluation

_ONNX_FORMAT = 1


def export(
    path: Path,
    target: Path,
    delta: float | None = None,
    cost_limit: float | None = None,
    env: str | None = None,
    on_progress: Callable[[int, int], None] | None = None,
    on_note: Callable[[str], None] = print,
) -> tuple[int, Certificate | None]:
    """Write the run's policy to a new ONNX file. Returns its action repeat, and its certificate if that is new.

    With a new bound, an augmented policy is calibrated and certified for it first, and the graph holds that λ.
    """
    run = RunFolder.open(path)
    check_new(target)
    require_onnx()
    config = read_config(run)
    check_is_own(config, env)
    agent = read_agent(run, "cpu")
    stored = read_certificate(run)
    fresh = None
    if delta not in (None, config.delta) or cost_limit not in (None, config.cost_limit):
        if not config.augmented:
            raise InputError(
                f"{path} holds one policy, which a new bound cannot change. Leave it out, or train with --augmented."
            )
        evaluation = prepare_evaluation(
            path, env=env, delta=delta, cost_limit=cost_limit, action_mode="mean", device="cpu"
        )
        agent, fresh = evaluation.agent, evaluation.certify(on_progress=on_progress)
        stored = {"format": CERTIFICATE_FORMAT, **fresh.to_dict()}
    elif config.certificate.action_mode != "mean":
        on_note(
            "Warning: the graph takes mean actions, and the run's certificate is for sampled ones. To certify the "
            f"graph's: saferl-dual evaluate {path} --action-mode mean"
        )
    metadata = {
        "format": str(_ONNX_FORMAT),
        "task": config.task,
        "action_mode": "mean",
        "action_repeat": str(agent.action_repeat),
        "certificate": json.dumps(stored),
    }
    write_output(target, to_onnx(agent, metadata))
    return agent.action_repeat, fresh
