"""Beginning a new run from the networks of a finished one."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from saferl_dual.errors import InputError
from saferl_dual.evaluation.policies import check_same_spaces
from saferl_dual.rl.ppo.algorithm import LagrangianPPO
from saferl_dual.runs.config import Config
from saferl_dual.runs.folder import RunFolder
from saferl_dual.runs.weights import load_part, read_agent, read_config, read_weights
from saferl_dual.workflows.specification.conditions import check_same_task


@dataclass(frozen=True)
class WarmStart:
    """The old λ suit a like task and bound. `transfer` allows another task with equal spaces."""

    path: Path
    keep_multipliers: bool = True
    transfer: bool = False

    def inherited(self) -> dict[str, Any]:
        """The settings that the old weights depend on."""
        return {"policy": asdict(read_config(RunFolder.open(self.path)).policy)}

    def apply(self, model: LagrangianPPO, config: Config) -> str:
        """Returns what was taken over, in words."""
        run = RunFolder.open(self.path)
        old = read_config(run)
        check_same_task(old.task, config.task, self.transfer)
        if old.augmented != config.augmented or (old.augmented and old.dual.range != config.dual.range):
            raise InputError(f"A run that starts from {self.path} must have its `augmented` and its dual.range.")
        for key, value in asdict(old.policy).items():
            if not key.startswith("log_std") and getattr(config.policy, key) != value:
                raise InputError(
                    f"{self.path} has policy.{key} = {value!r}, and its weights need that. Leave the key out."
                )
        assert model.env
        check_same_spaces(policy := read_agent(run, "cpu").policy, model.env)
        model.policy.load_state_dict(policy.state_dict())

        tensors, description = read_weights(run)
        model.reward_scale = config.ppo.reward_scale or description["reward_scale"]
        model.controller.longest_episode = description["longest_episode"]
        alike = [
            name
            for name, each in config.all_requirements.items()
            if name in old.all_requirements and each.is_like(old.all_requirements[name])
        ]
        if alike == list(old.all_requirements) == list(config.all_requirements):
            load_part(model.cost_critic, "cost_critic", tensors)
        kept = {
            name: float(tensors[f"dual.{name}.multiplier"])
            for name in alike
            if self.keep_multipliers and old.updates_multipliers and config.updates_multipliers
        }
        model.controller.dual, model.controller.curve.held = model._dual_from(kept), []
        fates = (
            f"{name} keeps {kept[name]:.3g}" if name in kept else f"{name} starts anew"
            for name in config.all_requirements
        )
        return f"Starting from the policy in {self.path}. λ: {', '.join(fates)}."
