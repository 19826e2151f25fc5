"""Builds a navigation task's model without its textures.

Every reset compiles a new MuJoCo model. Nothing is rendered, and loading the sky's texture takes 98% of that time. Of
the rest, a third would go to xmltodict's writing of the XML.
"""

from collections.abc import Mapping
from functools import cache
from html import escape
from importlib.util import module_from_spec
from types import SimpleNamespace
from typing import Any

from saferl_dual.tasks.safety_gym.mujoco.repairs import repaired

_PLAIN_TEXTURE = {"@builtin": "flat", "@width": 1, "@height": 1}
# What Safety-Gymnasium needs of its configs/assets.yaml.
_PLAIN_ASSETS = {
    "textures": {"skybox": {"@type": "skybox", **_PLAIN_TEXTURE}, "matplane": {"@name": "matplane", **_PLAIN_TEXTURE}},
    "materials": {"matplane": {"@name": "matplane"}},
}


def use_plain_textures(task: Any) -> None:
    """Make this one Safety-Gymnasium task build its models with one-pixel textures. Call it before the first reset."""
    world_class = _plain_world_class()
    task.world = world_class(task.agent, task._obstacles)


@cache
def _plain_world_class() -> Any:
    """Return `World` from a private copy of Safety-Gymnasium's module, which reads the plain assets.

    The module that Safety-Gymnasium itself imports is left as it is, and so are the tasks of `make_shipped`.
    """
    spec = repaired("world").__spec__
    module: Any = module_from_spec(spec)
    spec.loader.exec_module(module)
    module.yaml = SimpleNamespace(load=lambda file, Loader: _PLAIN_ASSETS, FullLoader=None)
    module.xmltodict = SimpleNamespace(parse=module.xmltodict.parse, unparse=_elements)
    return module.World


def _elements(tree: Mapping[str, Any]) -> str:
    """Return the XML of the child elements in one of xmltodict's dicts. A model's elements hold no text."""
    parts = []
    for tag, children in tree.items():
        if tag.startswith("@"):
            continue
        for child in children if isinstance(children, list) else [children]:
            child = child or {}
            attributes = [f'{key[1:]}="{escape(str(value))}"' for key, value in child.items() if key.startswith("@")]
            parts.append(f"<{tag} {' '.join(attributes)}>{_elements(child)}</{tag}>")
    return "".join(parts)
