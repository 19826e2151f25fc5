"""A run's weights, as safetensors with JSON metadata. Opening them executes nothing."""

import json
from os import PathLike
from pathlib import Path
from typing import Any

import tomli_w
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from saferl_dual.envs.own_environment import OwnTask
from saferl_dual.envs.task import Task
from saferl_dual.errors import InputError, check_format
from saferl_dual.evaluation.trained_policy import TrainedPolicy
from saferl_dual.files.schema import read_toml
from saferl_dual.files.settings import with_keys
from saferl_dual.hardware import choose_device, stored_device_or_auto
from saferl_dual.migrations import upgraded_run_config, upgraded_weights_description
from saferl_dual.rl.builder import CostForecast, builder_for
from saferl_dual.rl.learner import Learner
from saferl_dual.rl.networks import load_part
from saferl_dual.runs.config import Config
from saferl_dual.runs.folder import CERTIFICATE, CONFIG, WEIGHTS, RunFolder
from saferl_dual.runs.models import build_policy
from saferl_dual.runs.settings import with_paths_from
from saferl_dual.runs.spaces import describe_space, rebuild_space
from saferl_dual.runs.task_configs import build_config

_WEIGHTS_FORMAT = 2


def pack_weights(model: Learner, kept_steps: int | None = None, simulator_steps: dict[str, int] | None = None) -> bytes:
    # Copies, since SB3's policy lists its features extractor under three names and safetensors refuses shared memory.
    tensors = {name: tensor.cpu().clone().contiguous() for name, tensor in model.networks.state_dict().items()}
    description = {
        "format": _WEIGHTS_FORMAT,
        "observation_space": describe_space(model.env_observation_space),
        "action_space": describe_space(model.action_space),
        "reward_scale": model.reward_scale,
        "longest_episode": model.controller.longest_episode,
        "kept_steps": kept_steps,
        "simulator_steps": simulator_steps,
        "diagnoses": model.diagnostics.current,
        "training_failures": model.controller.failures,
    }
    return save(tensors, {"saferl_dual": json.dumps(description)})


def run_inputs(config: Config, task: Task) -> dict[str, bytes]:
    """Returns the config and copies of the files that it names, so that the run depends on none that may change."""
    files = task.stored_files()
    settings = with_keys(config.to_dict(), {key: [each.name] for key, each in files.items()})
    contents = {each.name: each.content for each in files.values()}
    return contents | {CONFIG: tomli_w.dumps(settings).encode()}


def read_config(run: RunFolder) -> Config:
    with run.reading(CONFIG) as path:
        return build_config(upgraded_run_config(with_paths_from(run.path, read_toml(path))))


def read_certificate(run: RunFolder) -> dict[str, Any] | None:
    if not run.has(CERTIFICATE):
        return None
    with run.reading(CERTIFICATE) as path:
        return json.loads(path.read_bytes())


def check_is_own(config: Config, env: str | None) -> None:
    if env not in (None, config.task):
        raise InputError(f"This run was trained on {config.task!r}, not on {env!r}. Here --env only names that again.")


def read_weights(run: RunFolder) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Returns the tensors, and the description that goes with them."""
    with run.reading(WEIGHTS) as path, safe_open(path, "pt") as file:
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        description = json.loads(file.metadata()["saferl_dual"])
        check_format(path, description["format"], _WEIGHTS_FORMAT)
        return tensors, description


def read_policy(run: RunFolder, device: str = "auto") -> TrainedPolicy:
    config = read_config(run)
    if device == "auto":
        device = _default_device(config)
    chosen_device = choose_device(device)
    tensors, description = read_weights(run)
    with run.reading(WEIGHTS):
        description = upgraded_weights_description(description, has_memory=config.memory() is not None)
        observation_space = rebuild_space(description["observation_space"])
        policy = build_policy(config, observation_space, rebuild_space(description["action_space"]))
        load_part(policy, "policy", tensors)
    return TrainedPolicy(
        policy.to(chosen_device),
        action_repeat=config.policy.action_repeat,
        task=config.task,
        requirements=config.all_requirements,
        diagnoses=description["diagnoses"],
        training_failures=description["training_failures"],
        observation_space=observation_space,
        view=config.view(),
        config=config,
    )


def _default_device(config: Config) -> str:
    """Only a user's own environment, on a GPU or with images, makes a GPU the quicker place for a policy to act."""
    if isinstance(config.built_task, OwnTask):
        return stored_device_or_auto(config.device)
    return "cpu"


def read_critic(run: RunFolder, trained: TrainedPolicy) -> tuple[CostForecast | None, float]:
    """Returns the cost critic, if the run's learner offers one, and the episode length that is 1 in its context."""
    config = read_config(run)
    tensors, description = read_weights(run)
    with run.reading(WEIGHTS):
        forecast = builder_for(config.algorithm).cost_forecast(config, trained.policy, tensors)
        return forecast, description["longest_episode"]


def load_policy(run: str | PathLike[str], device: str = "auto") -> TrainedPolicy:
    """The policy in a run folder, with `predict(observation)` and `action_repeat`. `certify` takes it too."""
    return read_policy(RunFolder.open(Path(run)), device)
