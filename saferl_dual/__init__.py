"""State a requirement, let the Lagrangian dual find its weight, and certify the result on fresh data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from saferl_dual.envs.native import NativeVecEnv as NativeVecEnv
    from saferl_dual.envs.native import NativeVectorEnv as NativeVectorEnv
    from saferl_dual.envs.wrappers import ActionRepeat as ActionRepeat
    from saferl_dual.errors import InputError as InputError
    from saferl_dual.rl.augmented import AugmentedPPO as AugmentedPPO
    from saferl_dual.rl.calibration import OnlineDual as OnlineDual
    from saferl_dual.rl.calibration import calibrate as calibrate
    from saferl_dual.rl.callbacks import KeepBestFeasible as KeepBestFeasible
    from saferl_dual.rl.certificate import Certificate as Certificate
    from saferl_dual.rl.certificate import certify as certify
    from saferl_dual.rl.costs import CostShaping as CostShaping
    from saferl_dual.rl.ppo import LagrangianPPO as LagrangianPPO
    from saferl_dual.rl.requirements import Chance as Chance
    from saferl_dual.rl.requirements import CVaR as CVaR
    from saferl_dual.rl.requirements import MeanCost as MeanCost
    from saferl_dual.runs.weights import load_policy as load_policy

__version__ = "0.1.0"

# Loaded on first use, so that `--help`, the dual core and worker processes don't pay for SB3 and numba.
_HOMES = {
    "ActionRepeat": "envs.wrappers",
    "AugmentedPPO": "rl.augmented",
    "CVaR": "rl.requirements",
    "Certificate": "rl.certificate",
    "Chance": "rl.requirements",
    "CostShaping": "rl.costs",
    "InputError": "errors",
    "KeepBestFeasible": "rl.callbacks",
    "LagrangianPPO": "rl.ppo",
    "MeanCost": "rl.requirements",
    "NativeVecEnv": "envs.native",
    "NativeVectorEnv": "envs.native",
    "OnlineDual": "rl.calibration",
    "calibrate": "rl.calibration",
    "certify": "rl.certificate",
    "load_policy": "runs.weights",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
