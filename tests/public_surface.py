"""The public surface, a line for each part. `python -m tests.public_surface` adds what is new to the pinned lines."""

import inspect
import re
from dataclasses import fields, is_dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import get_args, get_type_hints

from saferl_dual.cli.arguments import _parsers
from saferl_dual.evaluation.agent import Agent
from saferl_dual.evaluation.comparison import Comparison, Difference
from saferl_dual.recipes.config import Config
from saferl_dual.rl.requirements import Requirement
from saferl_dual.stats.verdicts import TestResult
from saferl_dual.supervised.fairness.groups import Audit, GroupRate
from saferl_dual.supervised.manifold.fit import Smoothed
from saferl_dual.supervised.requirements import Require, Status
from saferl_dual.supervised.solution import Check, HeldOut
from saferl_dual.workflows.check import CheckResult
from saferl_dual.workflows.log import LogCertificate
from saferl_dual.workflows.solve import problem_names
from saferl_dual.workflows.train import Run

PINNED = Path(__file__).with_suffix(".txt")
MODULES = ("saferl_dual", "saferl_dual.dual", "saferl_dual.supervised", "saferl_dual.stats.pacc")
RETURNED = (
    Agent,
    Audit,
    Check,
    CheckResult,
    Comparison,
    Difference,
    LogCertificate,
    Run,
    GroupRate,
    HeldOut,
    Smoothed,
    Status,
)
# Users make these and hand them over. Their methods are the library's own business.
ONLY_BUILT = (Requirement, Require)


def arguments(name, function):
    """One line each, so that a new argument with a default changes no other line."""
    yield name
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.name != "self" and not each.name.startswith("_"):
            where = "keyword" if each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) else f"place {place}"
            shown = getattr(each.default, "__name__", None) or re.sub(" at 0x.*>", ">", repr(each.default))
            yield f"{name}({each.name}) {where}" + ("" if each.default is each.empty else f" = {shown}")


def members(name, kind):
    """Those that this package defines."""
    for owner in (each for each in kind.__mro__ if each.__module__.startswith("saferl_dual")):
        if issubclass(owner, ONLY_BUILT) or owner.__name__ == "_Native":
            continue
        for key, value in vars(owner).items():
            if inspect.isfunction(value) and not key.startswith(("_", "set_fit_", "set_score_")):
                yield from arguments(f"{name}.{key}", getattr(kind, key))
            elif isinstance(value, property | cached_property) and not key.startswith("_"):
                yield f"{name}.{key}"
    own = fields(kind) if is_dataclass(kind) else ()
    yield from (f"{name}.{each.name}" for each in own if not each.name.startswith("_"))
    yield from (f"{name}.{each}" for each in getattr(kind, "_fields", ()))


def flags():
    for command, parser in _parsers()[1].items():
        yield from ((command, flag) for each in parser._actions[1:] for flag in each.option_strings)


def keys(prefix, settings):
    for name, hint in get_type_hints(settings).items():
        yield prefix + name
        for inner in filter(is_dataclass, (hint, *get_args(hint))):
            yield from keys(f"{prefix}{name}.", inner)


def surface():
    for module in map(import_module, MODULES):
        for name in module.__all__:
            value, full = getattr(module, name), f"{module.__name__}.{name}"
            yield from [full] if name in ("InputError", "Rule") else arguments(full, value)
            yield from members(full, value) if inspect.isclass(value) else ()
    for kind in RETURNED:
        yield from members(f"returned {kind.__name__}", kind)
    yield from members("returned Finding", TestResult)
    yield from (f"saferl-dual {command} {flag}" for command, flag in flags())
    yield from keys("config ", Config)
    for name in problem_names():
        yield from keys(f"config of {name} ", import_module(f"saferl_dual.workflows.problems.{name}").Settings)


if __name__ == "__main__":
    PINNED.write_text("\n".join(sorted({*PINNED.read_text().splitlines(), *surface()})) + "\n")
