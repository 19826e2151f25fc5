"""What a rollout tells the user."""

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING

from saferl_dual.envs.engines import has_goals
from saferl_dual.rl.controller import Reading
from saferl_dual.rl.diagnosis import TrainingWarning

if TYPE_CHECKING:
    from saferl_dual.rl.ppo.algorithm import LagrangianPPO


def report(model: "LagrangianPPO", readings: Mapping[str, Reading]) -> None:
    """To the logger, and as warnings what the doctor finds."""
    mean_return = mean_goals = None
    if episodes := model.ledger.latest():
        columns = {
            "rew": episodes.reward,
            "len": episodes.length,
            "cost": episodes.cost[:, 0],
            "goals": episodes.goals,
        }
        means = {name: float(column.mean()) for name, column in columns.items()}
        for name, mean in means.items():
            model.logger.record(f"rollout/ep_{name}_mean", mean)
        counts_goals = has_goals(model.task or "") and not model.rollout.goals.isnan().all()
        mean_return, mean_goals = means["rew"], means["goals"] if counts_goals else None
    for name, multiplier in zip(readings, model.dual.multipliers.tolist(), strict=True):
        model.logger.record(f"dual/{name}_multiplier", multiplier)
        if (value := readings[name].value) is not None:
            model.logger.record(f"rollout/{model.requirements[name].log_name(name)}", value)
    progress = model.num_timesteps / model._total_timesteps
    facts = (readings, model.ledger.fresh, progress, mean_return, mean_goals)
    for message in model.doctor.examine(model.requirements, model.dual, *facts):
        warnings.warn(message, TrainingWarning, stacklevel=1)
