from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated

from saferl_dual.files.fields import Number, Table, between
from saferl_dual.runs.config import Config
from tests.third_task.task import CartTask


@dataclass(frozen=True)
class Slope(Table):
    ice: Annotated[Number, between(0, 1)] = 0.01


@dataclass(frozen=True)
class CartConfig(Config):
    title = "the cart"
    specification_keys = ("slope",)

    slope: Slope = field(default_factory=Slope)

    @cached_property
    def built_task(self):
        return CartTask(self.task, self.slope.ice)

    def recipe(self, engine, given):
        return {"steps": 200, "ppo": {"n_envs": 2, "n_steps": 50, "batch_size": 100}}


CONFIG = CartConfig
