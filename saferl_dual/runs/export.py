"""Export a stored run."""

import json
from pathlib import Path

from saferl_dual.errors import InputError
from saferl_dual.rl.export import to_onnx
from saferl_dual.runs.folder import CERTIFICATE, RunFolder, write_atomically
from saferl_dual.runs.weights import read_agent, read_config

_ONNX_FORMAT = 1


def export(path: Path, target: Path) -> dict[str, str]:
    """Write the run's policy to a new ONNX file, and return the metadata that went with it."""
    run = RunFolder.open(path)
    if target.exists():
        raise InputError(f"{target} exists already. Choose another name, or remove it yourself.")
    config, certificate = read_config(run), None
    if run.has(CERTIFICATE):
        with run.reading(CERTIFICATE) as file:
            certificate = json.loads(file.read_bytes())
    metadata = {
        "format": str(_ONNX_FORMAT),
        "task": config.task,
        "action_mode": "mean",
        "action_repeat": str(config.policy.action_repeat),
        "certificate": json.dumps(certificate),
    }
    graph = to_onnx(read_agent(run, "cpu"), metadata)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(target, graph)
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror}.") from error
    return metadata
