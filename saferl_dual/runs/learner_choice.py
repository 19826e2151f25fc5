"""Which learner a run has. It follows from the budget, the spaces and the settings, and never from the clock."""

from collections.abc import Mapping
from typing import Any

from saferl_dual.envs.engine import Engine
from saferl_dual.errors import InputError
from saferl_dual.files.settings import value_at
from saferl_dual.rl.off_policy import why_not_off_policy
from saferl_dual.runs.config import Config
from saferl_dual.runs.tables import KEYS_OF_LEARNER

# Up to this budget SAC gets further than PPO. Beyond it, SAC's own time is hard to justify.
_MOST_SAC_BUDGET = 500_000
# With more environments, a rollout of SAC's would be too long a pause between its updates.
_MOST_SAC_ENVS = 64


def default_learner(plain: Config, engine: Engine, given: Mapping[str, Any]) -> str:
    """:param plain: the config of what the user has `given`, with no recipe."""
    if _keys_for("sac", given):
        return "sac"
    if plain.budget and not _why_not_sac(plain, engine) and not _keys_for("ppo", given):
        return "sac"
    return "ppo"


def _why_not_sac(config: Config, engine: Engine) -> str | None:
    """Returns why a run with a budget is better off with PPO, or None."""
    assert config.budget
    if config.budget > _MOST_SAC_BUDGET:
        return f"the budget is over {_MOST_SAC_BUDGET:,}"
    if engine.traits.is_fast or (engine.survey.num_envs or 1) > _MOST_SAC_ENVS:
        return "the simulator steps many environments at once"
    return _obstacle_to_sac(config, engine)


def describe_learner(config: Config, engine: Engine) -> str:
    """For a run with a budget."""
    if config.algorithm == "sac":
        return "The learner is SAC, which needs few steps and takes longer over each. For PPO, give --algorithm ppo."
    reason = _why_not_sac(config, engine)
    if reason:
        return f"The learner is PPO, since {reason}."
    return "The learner is PPO, as the settings ask. On this budget, SAC (--algorithm sac) is likely to get further."


def check_learner(plain: Config, engine: Engine, given: Mapping[str, Any]) -> None:
    """Refuses what the learner cannot do, and settings that it would ignore."""
    if plain.algorithm == "sac":
        obstacle = _obstacle_to_sac(plain, engine)
        if obstacle:
            raise InputError(f"SAC cannot train here, since {obstacle}. Give --algorithm ppo.")
    for other in KEYS_OF_LEARNER.keys() - {plain.algorithm}:
        for key in _keys_for(other, given):
            raise InputError(
                f"{key} is for {other.upper()}, and this run's learner is {plain.algorithm.upper()}. Leave it out, or "
                f"give --algorithm {other}."
            )


def _obstacle_to_sac(config: Config, engine: Engine) -> str | None:
    if config.augmented:
        return "the run is augmented"
    if config.policy.memory and not (config.controller or config.policy.residual):
        return "the policy has a memory to learn"
    spaces = engine.survey.spaces
    if spaces is None:
        return None
    return why_not_off_policy(*spaces)


def _keys_for(algorithm: str, given: Mapping[str, Any]) -> list[str]:
    return [key for key in KEYS_OF_LEARNER[algorithm] if value_at(given, key) is not None]
