"""What a run is made from. A task's folder has a subclass with the task's own keys, recipe and features."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, ClassVar, NamedTuple

from stable_baselines3.common.vec_env import VecEnv
from torch import nn

from saferl_dual.envs.engine import Engine
from saferl_dual.envs.own_environment import OwnTask
from saferl_dual.envs.signals import TERMINATED
from saferl_dual.envs.task import OwnRequirement, Task
from saferl_dual.envs.views import View
from saferl_dual.errors import MAX_SEED, InputError, check_choice
from saferl_dual.evaluation.min_return import RETURN, MinReturn
from saferl_dual.evaluation.specification import Specification
from saferl_dual.files.fields import Flag, Number, Table, Whole, between, one_of
from saferl_dual.files.settings import without_nulls
from saferl_dual.rl import LEARNERS
from saferl_dual.rl.memory import Memory
from saferl_dual.rl.requirement_sets import (
    collision_bound,
    completed,
    with_known_ranges,
    with_own_requirements,
    with_worst_cost,
)
from saferl_dual.rl.requirements import DEFAULT_DELTA, Chance, MeanCost, Requirement
from saferl_dual.runs.tables import (
    MAX_STEPS,
    CertificateConfig,
    CostConfig,
    DualConfig,
    PolicyConfig,
    PPOConfig,
    RequirementConfig,
    SACConfig,
    WrappedConfig,
    for_learner,
)

CONFIG_FORMAT = 1


class FineTuning(NamedTuple):
    """More training after the first, on a more exact simulator. `summary` reads as "600,000 steps on ..."."""

    config: "Config"
    summary: str


@dataclass(frozen=True)
class Config(Table):
    """`delta` is short for the requirement "collision", and `cost_limit` for "cost". `target` goes with the first.

    By itself, this is the config of a user's own environment.
    """

    task: str
    delta: Number | None = None
    cost_limit: Number | None = None
    format: Annotated[Whole, between(1, CONFIG_FORMAT)] = CONFIG_FORMAT
    seed: Annotated[Whole, between(0, MAX_SEED)] = 0
    steps: Annotated[Whole, between(1, MAX_STEPS)] = 1_000_000
    # The most simulator steps of the whole run, and the episode length by which they are divided at its start.
    budget: Annotated[Whole, between(1, MAX_STEPS)] | None = None
    episode_length: Annotated[Whole, between(1, MAX_STEPS)] | None = None
    # Whether training takes all that the budget leaves. `steps` is then only the first plan.
    fill_budget: Flag | None = None
    effort: Annotated[Number, between(0.01, 1000)] | None = None
    stop_early: Flag = False
    worst_cost: Annotated[Number, between(1e-12, 1e30)] | None = None
    min_return: Number | None = None
    worst_return: Number | None = None
    target: Number | None = None
    fail_on: Annotated[str, one_of((TERMINATED,))] | None = None
    penalty: Annotated[Number, between(0, 10**9)] | None = None
    augmented: Flag = False
    algorithm: str = "ppo"
    engine: str | None = None
    device: str = "auto"
    requirements: dict[str, RequirementConfig] = field(default_factory=dict)
    policy: PolicyConfig = field(default_factory=PolicyConfig)
    ppo: PPOConfig = field(default_factory=PPOConfig)
    sac: SACConfig = field(default_factory=SACConfig)
    cost: CostConfig = field(default_factory=CostConfig)
    dual: DualConfig = field(default_factory=DualConfig)
    certificate: CertificateConfig = field(default_factory=CertificateConfig)
    wrapped: WrappedConfig | None = None
    env_kwargs: dict[str, Any] | None = None
    # The name and the hash of the user's controller, which training starts from. `train` sets both.
    controller: str | None = None
    controller_hash: str | None = None

    def __post_init__(self) -> None:
        check_choice("algorithm", self.algorithm, LEARNERS)
        if self.env_kwargs and not isinstance(self.built_task, OwnTask):
            raise InputError(f"env_kwargs is for your own environment, and the task is {self.task}. Leave it out.")
        if self.min_return is not None and RETURN in self.requirements:
            raise InputError(f'min_return is the requirement named "{RETURN}". Give yours another name.')
        if self.worst_return is not None and self.min_return is None:
            raise InputError("worst_return goes with min_return, the mean return that you require.")
        if self.augmented and self.penalty is not None:
            raise InputError("An augmented run trains for every penalty at once. Give only one of the two.")
        if self.augmented and self.policy.memory:
            raise InputError("An augmented run cannot have policy.memory. Train one run for each bound.")
        self._check_budget()
        if self.updates_multipliers and not self.has_bound:
            raise InputError("No delta is given. Give --delta or --cost-limit, or [requirements.NAME] in a config.")
        if self.target is not None and self.delta is None and self.cost_limit is None:
            raise InputError("target goes with delta or cost_limit. Give each named requirement a target of its own.")
        if len(self.all_requirements) > 1 and self.augmented:
            raise InputError("An augmented run takes one requirement. For several, use AugmentedPPO in Python.")

    def _check_budget(self) -> None:
        if self.budget is None:
            if self.episode_length or self.fill_budget:
                raise InputError("episode_length and fill_budget go with budget. Give --budget, or leave them out.")
            return
        if self.augmented:
            raise InputError("An augmented run finds its λ on thousands of episodes. Give --steps, and no --budget.")
        if self.effort is not None:
            raise InputError("A budget decides how long training is. Leave --effort out.")
        if self.stop_early:
            raise InputError("A budget decides how long training is. Leave stop_early out.")
        if self.certificate.sequential:
            raise InputError("A budget fixes the certificate's episodes beforehand. Leave certificate.sequential out.")

    @property
    def has_bound(self) -> bool:
        """Without one, the default δ serves as a yardstick."""
        return self.delta is not None or self.cost_limit is not None or bool(self.requirements)

    @property
    def updates_multipliers(self) -> bool:
        """Whether the dual moves λ in training."""
        return self.penalty is None and not self.augmented

    @cached_property
    def all_requirements(self) -> dict[str, Requirement]:
        """Every requirement, with its target: the stated ones, and the task's own."""
        requirements = self._as_stated or {"collision": Chance(DEFAULT_DELTA, cost=self.fail_on or "cost")}
        own = self.built_task.own_requirements(collision_bound(requirements))
        if self.wrapped:
            own = {name: OwnRequirement(each.bound, each.cost) for name, each in self.wrapped.requirements.items()}
        requirements = with_own_requirements(requirements, own)
        requirements = with_known_ranges(requirements, self.built_task.worst_cost)
        return completed(requirements, self.certificate.confidence)

    @property
    def stated_requirements(self) -> dict[str, Requirement]:
        """Those that the user gave, each with its target."""
        return {
            name: replace(each, target=self.all_requirements[name].target) for name, each in self._as_stated.items()
        }

    @property
    def _as_stated(self) -> dict[str, Requirement]:
        short: dict[str, Requirement] = {}
        if self.delta is not None:
            short["collision"] = Chance(self.delta, cost=self.fail_on or "cost", target=self.target)
        if self.cost_limit is not None:
            short["cost"] = MeanCost(self.cost_limit, target=self.target if self.delta is None else None)
        for name, key in (("collision", "delta"), ("cost", "cost_limit")):
            if name in short and name in self.requirements:
                raise InputError(f'{key} is short for the requirement named "{name}". Give only one of the two.')
        stated = short | {name: each.build(name) for name, each in self.requirements.items()}
        if self.fail_on and self.delta is None and stated:
            raise InputError(f'fail_on goes with delta. In a named requirement, set cost = "{self.fail_on}".')
        if self.worst_cost is not None:
            return with_worst_cost(stated, self.worst_cost)
        return stated

    @property
    def return_requirement(self) -> MinReturn | None:
        if self.min_return is None:
            return None
        return MinReturn(self.min_return, self.worst_return)

    def to_dict(self) -> dict[str, Any]:
        """As TOML can hold it."""
        return for_learner(without_nulls(asdict(self)), self.algorithm)

    # What follows is for a task's subclass to change. Only `built_task` must be.

    # For messages, as in "robot is for ...".
    title: ClassVar[str] = "your own environment"
    # Its own top-level keys that are part of a specification.
    specification_keys: ClassVar[tuple[str, ...]] = ()
    # Its dotted keys that hold lists of paths. The first takes `--map`, and a file with one of the `map_suffixes`.
    path_keys: ClassVar[tuple[str, ...]] = ()
    map_suffixes: ClassVar[tuple[str, ...]] = ()

    @cached_property
    def built_task(self) -> Task:
        return OwnTask(self.task)

    def recipe(self, engine: Engine, given: Mapping[str, Any]) -> dict[str, Any] | None:
        """The tuned settings, under those that the user has `given`. None leaves the general defaults."""
        return None

    def certifying_engine(self, engine: Engine) -> str:
        """By default, for a policy that was trained on this one."""
        return engine.name

    def check_complete(self) -> None:
        """Refuse what does not fit together, once the recipe has been applied."""

    def features_extractor(self) -> tuple[type, dict[str, Any]] | None:
        """SB3's `features_extractor_class` and its arguments. None leaves the choice to the observation space."""
        return None

    def memory(self) -> Memory | None:
        """What the policy remembers between decisions, if anything."""
        return None

    def shield(self) -> nn.Module | None:
        """What PPO's policy does to its actions, in training too, if anything; see `ScaledPolicy`."""
        return None

    def action_filter(self) -> nn.Module | None:
        """What PPO's policy does to its actions once it is trained, if anything; see `ScaledPolicy`."""
        return None

    def view(self) -> View | None:
        """The part of the observation that the policy reads, if not all."""
        return None

    def mirror_images(self) -> Sequence[Sequence[tuple[int, int]]] | None:
        """Of the observation and of the action, if the networks are to treat left and right alike."""
        return None

    def fine_tuning(self) -> FineTuning | None:
        return None

    def forecast_seconds(self, engine: Engine, envs: VecEnv, steps_done: int) -> float | None:
        """For the whole run, where that can be told. It may step the environments."""
        return None

    @classmethod
    def stored_settings(cls, stored: Specification, named: Mapping[str, Any]) -> dict[str, Any]:
        """The task's own keys as a specification holds them, without any that the `named` ones take the place of."""
        return {key: stored.conditions[key] for key in cls.specification_keys if key in stored.conditions}

    def check_nothing_is_lost(self, stored: Specification, named: Mapping[str, Any]) -> None:
        """Refuse if this config, made of the stored and the named keys, lacks what the specification had."""
