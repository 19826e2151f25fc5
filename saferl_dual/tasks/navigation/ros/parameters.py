"""Reads a ROS 2 parameter file as ROS does: nested keys are joined, and a repeated block adds to the first."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import yaml

from saferl_dual.errors import InputError, check_choice
from saferl_dual.files.schema import read_config_text

_MARKER = "ros__parameters"
_WILDCARDS = ("*", "**")
_MOST_KEYS = 100_000
_ADVICE = "Give the file that Nav2 is launched with, such as nav2_params.yaml."


class UnreadableValue(Exception):
    """A parameter does not have the form that it should. The message names it and its line."""


@dataclass(frozen=True)
class Parameter:
    """Its value stays text until it is asked for, since YAML's readers disagree on what 1e-1 and 010 are."""

    # The node's full name, in parts.
    node: tuple[str, ...]
    name: str
    value: yaml.Node

    def __str__(self) -> str:
        return f"{self.name} on line {self.value.start_mark.line + 1}"

    @property
    def texts(self) -> list[str]:
        """The items of a list, or the one value."""
        return [each.value.strip() for each in _items(self.value) if isinstance(each, yaml.ScalarNode)]

    @property
    def text(self) -> str:
        return "".join(self.texts[:1])

    def number(self, index: int | None = None) -> float:
        """Return the value, or the item at `index` of a list of [x, y, yaw]."""
        if index is None:
            return self._number(self.value)
        items = _items(self.value)
        if len(items) not in (3, 6):
            raise UnreadableValue(f"{self} must be a list of three numbers")
        return self._number(items[index])

    def flag(self) -> bool:
        if self.text.lower() not in ("true", "yes", "on", "y", "false", "no", "off", "n"):
            raise UnreadableValue(f"{self} must be true or false, not {self.text!r}")
        return self.text.lower() in ("true", "yes", "on", "y")

    def points(self) -> list[list[float]]:
        """Return [[x, y], ...], which Nav2 writes in quotes. It may be empty."""
        fault = UnreadableValue(f'{self} must be corners, as in "[[0.2, 0.1], [-0.2, 0.1], ...]"')
        value: Any = self.value
        if isinstance(value, yaml.ScalarNode):
            try:
                value = yaml.compose(value.value or "[]", yaml.SafeLoader)
            except (yaml.YAMLError, RecursionError):
                raise fault from None
        if not isinstance(value, yaml.SequenceNode) or any(len(_items(each)) != 2 for each in value.value):
            raise fault
        return [[self._number(each) for each in corner.value] for corner in value.value]

    def _number(self, value: yaml.Node) -> float:
        if not isinstance(value, yaml.ScalarNode):
            raise UnreadableValue(f"{self} has a list in place of a number")
        try:
            number = float(value.value.lower().replace(".inf", "inf"))
        except ValueError:
            number = math.nan
        if math.isnan(number):
            raise UnreadableValue(f"{self} must be a number, not {value.value!r}")
        return number


def _items(value: yaml.Node) -> list[yaml.Node]:
    if isinstance(value, yaml.SequenceNode):
        return value.value
    return [value]


class Parameters:
    """The parameters of the nodes that are `wanted`, for the robot in one namespace."""

    def __init__(self, path: Path, wanted: tuple[str, ...], namespace: str) -> None:
        everything = _read(path)
        self.wildcards = [each for each in everything if each.node[-1] in _WILDCARDS]
        self.named = [each for each in everything if each.node[-1] in wanted]
        namespaces = sorted({_namespace(each) for each in self.named} - {""})
        if namespace:
            check_choice(f"namespace in {path}:", namespace, namespaces or ["(none)"])
        elif len(namespaces) > 1:
            raise InputError(
                f"{path} describes several robots: {', '.join(namespaces)}. Name one, as in {path}:{namespaces[0]}."
            )
        elif namespaces:
            [namespace] = namespaces
        self.namespace = namespace

    def of(self, node: str) -> dict[str, Parameter]:
        """By dotted name. What names the node overrides a wildcard, and what names the robot overrides the rest."""
        own = [each for each in self.named if each.node[-1] == node]
        found: dict[str, Parameter] = {}
        for group in (self.wildcards, own):
            for namespace in ("", self.namespace):
                found |= {each.name: each for each in group if _namespace(each) == namespace}
        return found


def _namespace(parameter: Parameter) -> str:
    """A costmap's node is in a namespace of its own name, which is not the robot's."""
    return "/".join(part for part in parameter.node[:-1] if part not in (parameter.node[-1], *_WILDCARDS))


def _read(path: Path) -> list[Parameter]:
    # Text from a web page has no-break spaces, and PyYAML takes no tab within a line. A tab that indents stays an
    # error, as in ROS, since its width would decide which table a key is in.
    text = read_config_text(path).replace("\xa0", " ")
    text = re.sub(r"(?<=\S)[ \t]+", " ", text)
    try:
        documents = list(yaml.compose_all(text, yaml.SafeLoader))
        entries = list(islice((entry for each in documents for entry in _entries(each, ())), _MOST_KEYS + 1))
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).replace('in "<unicode string>",', "on").split())
        raise InputError(f"{path} is not valid YAML: {cause}. {_ADVICE}") from error
    if len(entries) > _MOST_KEYS:
        raise InputError(f"{path} has over {_MOST_KEYS:,} keys. {_ADVICE}")

    parameters = []
    for keys, value in entries:
        if _MARKER in keys[1:-1] and not isinstance(value, yaml.MappingNode):
            marker = keys.index(_MARKER)
            node = "/".join(keys[:marker]).strip("/").split("/")
            parameters.append(Parameter(tuple(filter(None, node)) or ("**",), ".".join(keys[marker + 1 :]), value))
    if not parameters:
        raise InputError(f"{path} is not a ROS 2 parameter file: no node in it has {_MARKER}. {_ADVICE}")
    return parameters


def _entries(value: yaml.Node, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], yaml.Node]]:
    """Yield every value with the keys that lead to it. Of two with the same keys, the later one counts."""
    yield keys, value
    if not isinstance(value, yaml.MappingNode):
        return
    named = [(key.value, inner) for key, inner in value.value if isinstance(key, yaml.ScalarNode)]
    for name, inner in named:
        if name == "<<":
            for merged in reversed(_items(inner)):
                yield from _entries(merged, keys)
    for name, inner in named:
        if name != "<<":
            yield from _entries(inner, (*keys, name))
