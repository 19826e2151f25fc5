"""A warm start: beginning a new run from the networks of a finished one."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from saferl_dual.errors import InputError
from saferl_dual.evaluation.policies import check_same_spaces
from saferl_dual.rl.learner import Learner
from saferl_dual.rl.networks import load_part
from saferl_dual.runs.config import Config
from saferl_dual.runs.folder import RunFolder
from saferl_dual.runs.weights import read_config, read_policy, read_weights
from saferl_dual.workflows.specification.conditions import check_same_task


@dataclass(frozen=True)
class WarmStart:
    """Keeping the old λ suits a similar task and bound. `transfer` allows another task with the same spaces."""

    path: Path
    keep_multipliers: bool = True
    transfer: bool = False

    def inherited(self) -> dict[str, Any]:
        """Returns the settings that the old weights depend on."""
        old = read_config(RunFolder.open(self.path))
        return {"algorithm": old.algorithm, "policy": asdict(old.policy)}

    def apply(self, model: Learner, config: Config) -> str:
        """Loads the old run's weights into the model. Returns what was taken over, in words."""
        run = RunFolder.open(self.path)
        old = read_config(run)
        self._check_compatible(old, config)
        old_policy = read_policy(run, "cpu").policy
        assert model.env
        check_same_spaces(old_policy, model.env)
        model.policy.load_state_dict(old_policy.state_dict())

        tensors, description = read_weights(run)
        alike = [
            name
            for name, requirement in config.all_requirements.items()
            if name in old.all_requirements and requirement.is_like(old.all_requirements[name])
        ]
        if alike == list(old.all_requirements) == list(config.all_requirements):
            for name, critic in model.critics.items():
                load_part(critic, name, tensors)
        kept = {}
        if self.keep_multipliers and old.updates_multipliers and config.updates_multipliers:
            kept = {name: float(tensors[f"dual.{name}.multiplier"]) for name in alike}
        # The model has a reward scale only if the config states one.
        model.warm_start(model.reward_scale or description["reward_scale"], description["longest_episode"], kept)

        fates = []
        for name in config.all_requirements:
            if name in kept:
                fates.append(f"{name} keeps {kept[name]:.3g}")
            else:
                fates.append(f"{name} starts anew")
        return f"Starting from the policy in {self.path}. λ: {', '.join(fates)}."

    def _check_compatible(self, old: Config, new: Config) -> None:
        check_same_task(old.task, new.task, self.transfer)
        if old.algorithm != new.algorithm:
            raise InputError(f'A run that starts from {self.path} must have its algorithm, "{old.algorithm}".')
        if old.augmented != new.augmented or (old.augmented and old.dual.range != new.dual.range):
            raise InputError(f"A run that starts from {self.path} must have its `augmented` and its dual.range.")
        for key, value in asdict(old.policy).items():
            if not key.startswith("log_std") and getattr(new.policy, key) != value:
                raise InputError(
                    f"{self.path} has policy.{key} = {value!r}, and its weights need that. Leave the key out."
                )
