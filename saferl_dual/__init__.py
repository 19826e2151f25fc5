"""State a requirement, let the Lagrangian dual find its weight, and certify the result on fresh data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from saferl_dual.envs.native import NativeVecEnv as NativeVecEnv
    from saferl_dual.envs.native import NativeVectorEnv as NativeVectorEnv
    from saferl_dual.envs.wrappers import ActionRepeat as ActionRepeat
    from saferl_dual.errors import InputError as InputError
    from saferl_dual.evaluation.calibration import OnlineDual as OnlineDual
    from saferl_dual.evaluation.calibration import calibrate as calibrate
    from saferl_dual.evaluation.certificate import Certificate as Certificate
    from saferl_dual.evaluation.certificate import certify as certify
    from saferl_dual.evaluation.selection import KeepBestFeasible as KeepBestFeasible
    from saferl_dual.rl.costs import CostShaping as CostShaping
    from saferl_dual.rl.ppo.algorithm import LagrangianPPO as LagrangianPPO
    from saferl_dual.rl.ppo.augmented import AugmentedPPO as AugmentedPPO
    from saferl_dual.rl.requirements import Chance as Chance
    from saferl_dual.rl.requirements import CVaR as CVaR
    from saferl_dual.rl.requirements import MeanCost as MeanCost
    from saferl_dual.storage.weights import load_policy as load_policy

__version__ = "0.1.0"

# Loaded on first use, so that `--help`, the dual core and worker processes don't pay for SB3 and numba.
_HOMES = {
    "ActionRepeat": "envs.wrappers",
    "AugmentedPPO": "rl.ppo.augmented",
    "CVaR": "rl.requirements",
    "Certificate": "evaluation.certificate",
    "Chance": "rl.requirements",
    "CostShaping": "rl.costs",
    "InputError": "errors",
    "KeepBestFeasible": "evaluation.selection",
    "LagrangianPPO": "rl.ppo.algorithm",
    "MeanCost": "rl.requirements",
    "NativeVecEnv": "envs.native",
    "NativeVectorEnv": "envs.native",
    "OnlineDual": "evaluation.calibration",
    "calibrate": "evaluation.calibration",
    "certify": "evaluation.certificate",
    "load_policy": "storage.weights",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
