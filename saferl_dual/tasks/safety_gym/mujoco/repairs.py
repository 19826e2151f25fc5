"""Safety-Gymnasium 1.0.0 on current Python, gymnasium and MuJoCo. No installed file is edited.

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

from saferl_dual.envs.patching import replaced
from saferl_dual.errors import InputError

INSTALL_LINE = "pip install mujoco glfw imageio pyyaml xmltodict && pip install --no-deps safety-gymnasium==1.0.0"
_PACKAGE = "safety_gymnasium"
_MODULES = (_PACKAGE, "mujoco", "glfw", "imageio", "yaml", "xmltodict")


class _LenientArray(np.ndarray):
    __hash__ = object.__hash__  # type: ignore[assignment]

    def __float__(self) -> float:
        return float(self.item())


def missing_modules() -> list[str]:
    return [name for name in _MODULES if name not in sys.modules and find_spec(name) is None]


def require_installed() -> None:
    if missing := missing_modules():
        raise InputError(f"The mujoco engine lacks {', '.join(missing)}. Install it with:\n  {INSTALL_LINE}")


def _accept_one_element_arrays(agent_class: Any) -> None:
    """Robots with joint sensors use one-element arrays as numbers, which numpy now refuses."""
    find_joint_sensors = agent_class._init_jnt_sensors
    read_sensor = agent_class.get_sensor

    def _init_jnt_sensors(agent: Any) -> None:
        model = agent.engine.model
        lookups = SimpleNamespace(nsensor=model.nsensor, sensor=model.sensor, jnt=lambda id: model.jnt(id.item()))
        with replaced(agent.engine, model=lookups):
            find_joint_sensors(agent)

    agent_class._init_jnt_sensors = _init_jnt_sensors
    agent_class.get_sensor = lambda agent, name: read_sensor(agent, name).view(_LenientArray)


@cache
def _repair() -> None:
    require_installed()
    # Its __init__ imports wrappers that gymnasium 1.0 removed, so make the package without running it.
    if _PACKAGE not in sys.modules and (spec := find_spec(_PACKAGE)):
        sys.modules[_PACKAGE] = module_from_spec(spec)
    # Colours are dataclass defaults, which Python 3.11 wants hashable.
    colours = import_module(f"{_PACKAGE}.assets.color").COLOR
    colours.update({name: colour.view(_LenientArray) for name, colour in colours.items()})
    _accept_one_element_arrays(import_module(f"{_PACKAGE}.bases.base_agent").BaseAgent)


def repaired(module: str) -> Any:
    """A module of the package, such as "builder", imported after the repairs."""
    _repair()
    return import_module(f"{_PACKAGE}.{module}")
