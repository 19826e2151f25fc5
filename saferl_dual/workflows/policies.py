"""Opens the policy that a user names: an object, a run, an ONNX file, a saved SB3 model, or module:name."""

import inspect
from os import PathLike
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

from stable_baselines3.common.save_util import load_from_zip_file

from saferl_dual.envs.factories import import_named, names_module, parameters_of
from saferl_dual.errors import InputError
from saferl_dual.evaluation.calibration import OnlineDual
from saferl_dual.evaluation.onnx_policy import OnnxPolicy
from saferl_dual.evaluation.policies import Policy
from saferl_dual.evaluation.policy_adapters import policy_of
from saferl_dual.files.disk import reading
from saferl_dual.migrations import algorithm_of_model
from saferl_dual.rl.builder import builder_for
from saferl_dual.runs.weights import load_policy


def is_run(name: str | PathLike[str]) -> bool:
    """Tell whether `name` can only mean a run folder, which need not exist."""
    path = Path(name)
    if path.is_dir():
        return True
    if path.is_file() or path.suffix.lower() in (".onnx", ".zip"):
        return False
    return path.exists() or not names_module(path.name)


def open_policy(given: Any, trust: bool = False, device: str = "auto") -> Policy:
    if isinstance(given, OnlineDual):
        raise InputError("An OnlineDual changes between episodes, so no certificate covers it. Give its `agent`.")
    if not isinstance(given, str | PathLike):
        return policy_of(given)
    path = Path(given)
    if is_run(path):
        return policy_of(load_policy(path, device))
    if not path.exists():
        if not names_module(path.name):
            raise InputError(f"There is no file {path}.")
        return _imported_policy(str(given))
    if not is_zipfile(path):
        return OnnxPolicy(path)
    if not trust:
        raise InputError(
            f"{path} holds pickles, and opening it runs whatever code they name. If you trust it, add --trust, or in "
            "Python load it yourself and pass the model."
        )
    with reading(path):
        return policy_of(_saved_model(path))


def _imported_policy(name: str) -> Policy:
    """Import module:name. A function or class without parameters is a factory, and is called once."""
    found = import_named(name)
    if (inspect.isfunction(found) or inspect.isclass(found)) and not parameters_of(found):
        return policy_of(found())
    return policy_of(found)


def _saved_model(path: Path) -> Any:
    """Load our own model whole. Of any other, load only the policy, which all of SB3 and sb3-contrib store alike."""
    data, parameters, _ = load_from_zip_file(path, device="cpu")
    assert data
    if "dual_rule" in data:
        return builder_for(algorithm_of_model(data)).learner_class.load(path, device="cpu")
    policy_kwargs = data["policy_kwargs"]
    if data.get("use_sde"):
        policy_kwargs = {"use_sde": True} | policy_kwargs
    policy = data["policy_class"](data["observation_space"], data["action_space"], lambda _: 0.0, **policy_kwargs)
    policy.load_state_dict(parameters["policy"])
    # These attributes of the model tell how it explored, and whether its observations were normalised.
    known = ("n_steps", "sde_sample_freq", "train_freq", "_last_obs", "_last_original_obs")
    vars(policy).update({name: data[name] for name in known if name in data})
    return policy
