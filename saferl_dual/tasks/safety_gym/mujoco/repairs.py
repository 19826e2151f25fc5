"""Makes Safety-Gymnasium 1.0.0 run on current Python, gymnasium and MuJoCo. No installed file is edited.

Its pins (gymnasium 0.28.1, mujoco 2.3.3, pygame 2.1.0) cannot be resolved beside Stable-Baselines3, so it is
installed without them.
"""

import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from types import SimpleNamespace
from typing import Any

import numpy as np

from saferl_dual.errors import InputError

INSTALL_LINE = (
    'pip install "mujoco>=4.2" glfw imageio pyyaml xmltodict && pip install --no-deps safety-gymnasium==1.0.0'
)
_PACKAGE = "safety_gymnasium"
_MODULES = (_PACKAGE, "mujoco", "glfw", "imageio", "yaml", "xmltodict")


class _LenientArray(np.ndarray):
    """An array that can be hashed, and that converts to a float if it has one element."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __float__(self) -> float:
        return float(self.item())


def missing_modules() -> list[str]:
    """Return the modules that the mujoco engine needs and that are not installed."""
    return [name for name in _MODULES if name not in sys.modules and find_spec(name) is None]


def require_installed() -> None:
    missing = missing_modules()
    if missing:
        raise InputError(f"The mujoco engine lacks {', '.join(missing)}. Install it with:\n  {INSTALL_LINE}")


def require_batches() -> None:
    if find_spec("mujoco.batch") is None:
        raise InputError(f"This MuJoCo is too old for the mujoco engine. Upgrade it with:\n  {INSTALL_LINE}")


def _accept_one_element_arrays(agent_class: Any) -> None:
    """Repair the robots with joint sensors. They use one-element arrays as numbers, which numpy now refuses."""
    find_joint_sensors = agent_class._init_jnt_sensors
    read_sensor = agent_class.get_sensor

    def _init_jnt_sensors(agent: Any) -> None:
        model = agent.engine.model
        lookups = SimpleNamespace(nsensor=model.nsensor, sensor=model.sensor, jnt=lambda id: model.jnt(id.item()))
        # The original method only reads the model and fills `sensor_info`, so it can work on a stand-in.
        stand_in = SimpleNamespace(engine=SimpleNamespace(model=lookups), sensor_info=agent.sensor_info)
        find_joint_sensors(stand_in)

    agent_class._init_jnt_sensors = _init_jnt_sensors
    agent_class.get_sensor = lambda agent, name: read_sensor(agent, name).view(_LenientArray)


@cache
def _repair() -> None:
    require_installed()
    # Its __init__ imports wrappers that gymnasium 1.0 removed, so make the package without running it.
    if _PACKAGE not in sys.modules:
        spec = find_spec(_PACKAGE)
        assert spec
        sys.modules[_PACKAGE] = module_from_spec(spec)
    # Colours are dataclass defaults, which Python 3.11 wants hashable.
    colours = import_module(f"{_PACKAGE}.assets.color").COLOR
    colours.update({name: colour.view(_LenientArray) for name, colour in colours.items()})
    _accept_one_element_arrays(import_module(f"{_PACKAGE}.bases.base_agent").BaseAgent)


def repaired(module: str) -> Any:
    """Return a module of Safety-Gymnasium, such as "builder", imported after the repairs."""
    _repair()
    return import_module(f"{_PACKAGE}.{module}")
