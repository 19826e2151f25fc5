"""A policy from what a user names: an object, a run, an ONNX file, a saved SB3 model, or module:name."""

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
from saferl_dual.evaluation.policies import Policy, policy_of
from saferl_dual.files.disk import reading
from saferl_dual.rl.ppo.algorithm import LagrangianPPO
from saferl_dual.runs.weights import load_policy


def is_run(name: str | PathLike[str]) -> bool:
    """Whether it can only be meant as a run folder."""
    path = Path(name)
    is_code = names_module(path.name) and not path.exists()
    return path.is_dir() or not (is_code or path.is_file() or path.suffix.lower() in (".onnx", ".zip"))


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
        found = import_named(str(given))
        is_maker = (inspect.isfunction(found) or inspect.isclass(found)) and not parameters_of(found)
        return policy_of(found() if is_maker else found)
    if not is_zipfile(path):
        return OnnxPolicy(path)
    if not trust:
        raise InputError(
            f"{path} holds pickles, and opening it runs whatever code they name. If you trust it, add --trust, or in "
            "Python load it yourself and pass the model."
        )
    with reading(path):
        return policy_of(_saved_model(path))


def _saved_model(path: Path) -> Any:
    """Of an algorithm that is not ours, only the policy: that is the same for all of SB3 and sb3-contrib."""
    data, parameters, _ = load_from_zip_file(path, device="cpu")
    assert data
    if "dual_rule" in data:
        return LagrangianPPO.load(path, device="cpu")
    kind, settings = data["policy_class"], data["policy_kwargs"]
    settings = {"use_sde": True} | settings if data.get("use_sde") else settings
    policy = kind(data["observation_space"], data["action_space"], lambda _: 0.0, **settings)
    policy.load_state_dict(parameters["policy"])
    # What tells how it explored, and whether it saw normalised observations.
    known = ("n_steps", "sde_sample_freq", "train_freq", "_last_obs", "_last_original_obs")
    vars(policy).update({name: data[name] for name in known if name in data})
    return policy
