"""What a run is made from, with the defaults that apply where no recipe does."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any

import tomli_w

from saferl_dual.dual import PI, Ascent, Multiplicative, Paced, Rule
from saferl_dual.envs.engines import ENGINES, MujocoEngine
from saferl_dual.envs.seeds import MAX_EPISODES
from saferl_dual.envs.signals import TERMINATED
from saferl_dual.envs.wrappers import MAX_ACTION_REPEAT
from saferl_dual.errors import MAX_SEED, InputError
from saferl_dual.evaluation.episodes import ACTION_MODES
from saferl_dual.evaluation.min_return import MinReturn
from saferl_dual.files.fields import among, within
from saferl_dual.rl.costs import CostShaping
from saferl_dual.rl.features import ONLY_FOR, TRANSFORMS
from saferl_dual.rl.policy import LOG_STD_FINAL, LOG_STD_INIT
from saferl_dual.rl.ppo.augmented import USUAL_RANGE, check_range
from saferl_dual.rl.requirement_sets import completed, with_known_ranges, with_navigation, with_worst_cost
from saferl_dual.rl.requirements import CONFIDENCE, KINDS, USUAL_DELTA, Chance, MeanCost, Requirement
from saferl_dual.tasks.navigation.settings import MAX_BEAMS, NAVIGATION, USUAL_ARRIVAL, Beams, Lidar, Robot, World
from saferl_dual.tasks.safety_gym.course import Course
from saferl_dual.tasks.safety_gym.env import MAX_ENVS
from saferl_dual.tasks.safety_gym.suite import SAFETY_IDS
from saferl_dual.tasks.safety_gym.worst_costs import worst_cost

CONFIG_FORMAT = 1
_MAX_STEPS = 10**12
MAX_ROLLOUT = 2**30
_MAX_LAYERS = 8
_RULES: dict[str, Callable[[float, float], Rule]] = {
    "paced": lambda rate, kp: Paced(rate=rate, kp=kp),
    "multiplicative": lambda rate, kp: Multiplicative(rate=rate, max_excess=1.0, kp=kp),
    "pi": lambda rate, kp: PI(kp=kp, ki=rate),
    "ascent": lambda rate, _: Ascent(rate),
}


def without_none(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """TOML has no null."""
    return {key: value for key, value in pairs if value is not None}


@dataclass(frozen=True)
class PolicyConfig:
    """With the spaces, all that it takes to rebuild the policy. `features` maps observation parts to transforms."""

    hidden: tuple[int, ...] = within((64, 64), 1, 4096)
    critic_hidden: tuple[int, ...] = within((64, 64), 1, 4096)
    activation: str = among("tanh", ("tanh", "relu"))
    extractor: str = among("auto", ("auto", "mlp", "unscaled"))
    log_std: float = within(LOG_STD_INIT, -10, 5)
    log_std_final: float = within(LOG_STD_FINAL, -10, 5)
    action_repeat: int = within(1, 1, MAX_ACTION_REPEAT)
    action_scale: tuple[float, ...] = within((), 1e-6, 1000)
    mirror: bool = False
    beams: int | None = within(None, 2, MAX_BEAMS)
    features: dict[str, str] = field(default_factory=dict, metadata={"choices": tuple(TRANSFORMS)})

    def __post_init__(self) -> None:
        if max(len(self.hidden), len(self.critic_hidden)) > _MAX_LAYERS:
            raise InputError(f"policy.hidden and policy.critic_hidden take at most {_MAX_LAYERS} layers.")
        for part, transform in self.features.items():
            if ONLY_FOR.get(transform, part) != part:
                raise InputError(f"policy.features: {transform!r} is for {ONLY_FOR[transform]}, not for {part}.")

    @property
    def has_clock(self) -> bool:
        return "clock" in self.features


@dataclass(frozen=True)
class PPOConfig:
    n_envs: int = within(16, 1, MAX_ENVS)
    n_steps: int = within(128, 2, MAX_ROLLOUT)
    batch_size: int = within(256, 2, MAX_ROLLOUT)
    n_epochs: int = within(6, 1, 100)
    learning_rate: float = within(1e-3, 1e-8, 1)
    optimizer: str = among("adam", ("adam", "soap"))
    beta1: float = within(0.9, 0, 0.9999)
    beta2: float = within(0.999, 0, 0.9999)
    gamma: float = within(0.995, 0, 1)
    gae_lambda: float | None = within(None, 0, 1)
    clip_range: float | None = within(None, 1e-3, 1)
    max_grad_norm: float = within(5.0, 1e-6, 10**6)
    ent_coef: float | None = within(None, 0, 100)
    reward_scale: float | None = within(None, 1e-12, 10**12)
    precision: str = among("float32", ("float32", "bfloat16", "auto"))


@dataclass(frozen=True)
class FinishConfig:
    """More `steps` after the training, on MuJoCo as the suite has it. The other keys take the place of [ppo]'s."""

    steps: int = within(0, 0, _MAX_STEPS)
    n_envs: int = within(32, 1, 1024)
    n_steps: int = within(128, 2, 2**20)
    batch_size: int = within(1024, 2, MAX_ROLLOUT)
    n_epochs: int = within(3, 1, 100)
    learning_rate: float = within(2e-3, 1e-8, 1)


@dataclass(frozen=True)
class CostConfig:
    """The cost that supplies gradients. The weights are those of `CostShaping`, and count only if it is "shaped"."""

    signal: str = among("shaped", ("shaped", "first_hit"))
    gamma: float | None = within(None, 0, 1)
    entry: float = within(CostShaping.entry, 0, 1000)
    inside: float = within(CostShaping.inside, 0, 1000)
    near: float = within(CostShaping.near, 0, 1000)
    margin: float = within(CostShaping.margin, 1e-6, 1000)
    depth: float = within(CostShaping.depth, 0, 1000)

    def build(self) -> CostShaping | None:
        if self.signal != "shaped":
            return None
        return CostShaping(self.entry, self.inside, self.near, self.margin, self.depth)


@dataclass(frozen=True)
class DualConfig:
    """`rate` is the step of any rule, and PI's ki. `range` is that of an augmented run's λ."""

    rule: str = among("paced", tuple(_RULES))
    rate: float | None = within(None, 0, 10**6)
    kp: float = within(Paced.kp, 0, 10**6)
    initial: float | None = within(None, 0, 10**9)
    cap: float | None = within(None, 1e-3, 10**9)
    range: tuple[float, ...] = USUAL_RANGE

    def __post_init__(self) -> None:
        check_range("dual.range", self.range)
        if self.cap and self.initial and self.initial > self.cap:
            raise InputError(f"dual.initial ({self.initial:g}) must not be above dual.cap ({self.cap:g}).")

    def build(self) -> Rule | None:
        """None leaves the rate to the length of the training."""
        if (self.rule, self.rate, self.kp) == ("paced", None, Paced.kp):
            return None
        usual = Paced.rate if self.rule == "paced" else 0.15
        return _RULES[self.rule](usual if self.rate is None else self.rate, self.kp)


@dataclass(frozen=True)
class CertificateConfig:
    engine: str | None = among(None, tuple(ENGINES))
    episodes: int | None = within(None, 1, MAX_EPISODES)
    validation_episodes: int | None = within(None, 1, MAX_EPISODES)
    confidence: float = within(CONFIDENCE, 0.5, 0.999999)
    action_mode: str = among("mean", ACTION_MODES)
    sequential: bool | None = None
    sequential_validation: bool | None = None


@dataclass(frozen=True)
class RequirementConfig:
    """The arguments of `Chance`, `MeanCost` or `CVaR`."""

    bound: float
    kind: str = among("chance", tuple(KINDS))
    cost: str = "cost"
    target: float | None = None
    budget: float | None = None
    tail: float | None = None
    cost_range: tuple[float, ...] | None = None

    def build(self, name: str) -> Requirement:
        given = {key: value for key, value in asdict(self).items() if value is not None}
        kind = KINDS[given.pop("kind")]
        allowed = {entry.name for entry in fields(kind)}
        for key in sorted(given.keys() - allowed):
            raise InputError(f'requirements.{name} has kind = "{self.kind}", which takes no {key}.')
        try:
            return kind(**given)
        except InputError as error:
            raise InputError(f"In the requirement {name}: {error}") from None


@dataclass(frozen=True)
class Bounds:
    """The keys of a `Config` that state requirements, by themselves. They may be changes to stored ones."""

    delta: float | None = None
    cost_limit: float | None = None
    worst_cost: float | None = within(None, 1e-12, 1e30)
    min_return: float | None = None
    worst_return: float | None = None
    fail_on: str | None = among(None, (TERMINATED,))
    arrival: float | None = within(None, 1e-5, 1 - 1e-5)
    requirements: dict[str, RequirementConfig] = field(default_factory=dict)


@dataclass(frozen=True)
class Config:
    """`delta` is short for the requirement "collision", and `cost_limit` for "cost". `target` goes with the first."""

    task: str
    delta: float | None = None
    cost_limit: float | None = None
    format: int = within(CONFIG_FORMAT, 1, CONFIG_FORMAT)
    seed: int = within(0, 0, MAX_SEED)
    steps: int = within(1_000_000, 1, _MAX_STEPS)
    effort: float | None = within(None, 0.01, 1000)
    stop_early: bool = False
    worst_cost: float | None = within(None, 1e-12, 1e30)
    min_return: float | None = None
    worst_return: float | None = None
    target: float | None = None
    fail_on: str | None = among(None, (TERMINATED,))
    penalty: float | None = within(None, 0, 10**9)
    augmented: bool = False
    engine: str | None = among(None, tuple(ENGINES))
    euler: bool = False
    device: str = "auto"
    course: Course | None = None
    robot: Robot | None = None
    lidar: Lidar | None = None
    world: World | None = None
    arrival: float | None = within(None, 1e-5, 1 - 1e-5)
    requirements: dict[str, RequirementConfig] = field(default_factory=dict)
    policy: PolicyConfig = PolicyConfig()
    ppo: PPOConfig = PPOConfig()
    finish: FinishConfig | None = None
    cost: CostConfig = CostConfig()
    dual: DualConfig = DualConfig()
    certificate: CertificateConfig = CertificateConfig()

    def __post_init__(self) -> None:
        for name in ("robot", "lidar", "world", "arrival") if self.task != NAVIGATION else ():
            if getattr(self, name) is not None:
                raise InputError(f'{name} is for task = "{NAVIGATION}", and the task is {self.task}. Leave it out.')
        if self.task == NAVIGATION and (self.course or self.fail_on or self.augmented):
            raise InputError("The navigation task takes no course or fail_on, and cannot be augmented.")
        if self.task == NAVIGATION and "arrival" in self.requirements:
            raise InputError("Arrival is always required. Set its share at the top of the config, as arrival = 0.95.")
        if self.min_return is not None and "return" in self.requirements:
            raise InputError('min_return is the requirement named "return". Give yours another name.')
        if self.worst_return is not None and self.min_return is None:
            raise InputError("worst_return goes with min_return, the mean return that you require.")
        if self.augmented and self.penalty is not None:
            raise InputError("An augmented run trains for every penalty at once. Give only one of the two.")
        if self.finishing_steps and (self.augmented or self.task not in SAFETY_IDS):
            raise InputError("[finish] is for Safety-Gymnasium's tasks, and not for an augmented run. Leave it out.")
        if self.updates_multipliers and not self.has_bound:
            raise InputError("No delta is given. Give --delta or --cost-limit, or [requirements.NAME] in a config.")
        if self.target is not None and self.delta is None and self.cost_limit is None:
            raise InputError("target goes with delta or cost_limit. Give each named requirement a target of its own.")
        if len(self.all_requirements) > 1 and self.augmented:
            raise InputError("An augmented run takes one requirement. For several, use AugmentedPPO in Python.")

    @property
    def has_bound(self) -> bool:
        """Without one, the usual δ serves as a yardstick."""
        return self.delta is not None or self.cost_limit is not None or bool(self.requirements)

    @property
    def updates_multipliers(self) -> bool:
        """Whether the dual moves λ in training."""
        return self.penalty is None and not self.augmented

    @property
    def finishing_steps(self) -> int:
        return self.finish.steps if self.finish else 0

    @property
    def finish_in_words(self) -> str:
        physics = "under the model's own integrator" if self.euler else "on MuJoCo"
        return f"{self.finishing_steps:,} steps {physics}"

    @property
    def finishing(self) -> "Config":
        """The finish as a training of its own."""
        sizes = asdict(self.finish or FinishConfig())
        steps = sizes.pop("steps")
        return replace(self, engine=MujocoEngine.name, euler=False, steps=steps, ppo=replace(self.ppo, **sizes))

    @cached_property
    def all_requirements(self) -> dict[str, Requirement]:
        """Every requirement, with its target: the stated ones, and the task's own."""
        requirements = self._as_stated or {"collision": Chance(USUAL_DELTA, cost=self.fail_on or "cost")}
        if self.task == NAVIGATION:
            keepout = (self.delta or USUAL_DELTA) if self.world and self.world.keepout else None
            requirements = with_navigation(requirements, self.arrival or USUAL_ARRIVAL, keepout)
        if self.task in SAFETY_IDS:
            requirements = with_known_ranges(requirements, partial(worst_cost, self.task, self.course))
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
        return stated if self.worst_cost is None else with_worst_cost(stated, self.worst_cost)

    @property
    def return_requirement(self) -> MinReturn | None:
        return None if self.min_return is None else MinReturn(self.min_return, self.worst_return)

    @property
    def beams(self) -> Beams | None:
        """Those of the lidar that the policy reads."""
        return self.lidar.thinned(self.policy.beams or self.lidar.beams) if self.lidar else None

    def to_toml(self) -> str:
        return tomli_w.dumps(asdict(self, dict_factory=without_none))
