"""The tables of a config that every task shares, with the defaults that apply where no recipe does."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Annotated, Any

from saferl_dual.dual import PI, Ascent, Multiplicative, Paced, Rule
from saferl_dual.envs.batched import MAX_ENVS
from saferl_dual.envs.seeds import MAX_EPISODES
from saferl_dual.envs.signals import TERMINATED
from saferl_dual.envs.wrappers import MAX_ACTION_REPEAT
from saferl_dual.errors import InputError
from saferl_dual.evaluation.episodes import ACTION_MODES
from saferl_dual.files.fields import Flag, Number, Table, Whole, between, one_of
from saferl_dual.rl.costs import CostShaping
from saferl_dual.rl.features import DEFAULT_RANGE, check_range
from saferl_dual.rl.policy import LOG_STD_FINAL, LOG_STD_INIT
from saferl_dual.rl.recurrent_policy import MAX_MEMORY_SIZE, MEMORY_SIZE
from saferl_dual.rl.requirements import CONFIDENCE, KINDS, Requirement

MAX_STEPS = 10**12
MAX_ROLLOUT = 2**30
MAX_CANDIDATES = 1000
_MAX_LAYERS = 8
_DEFAULT_RATE = 0.15
_RULES: dict[str, Callable[[float, float], Rule]] = {
    "paced": lambda rate, kp: Paced(rate=rate, kp=kp),
    "multiplicative": lambda rate, kp: Multiplicative(rate=rate, max_excess=1.0, kp=kp),
    "pi": lambda rate, kp: PI(kp=kp, ki=rate),
    "ascent": lambda rate, _: Ascent(rate),
}
# The tables and keys that only one learner reads.
KEYS_OF_LEARNER = {
    "ppo": (
        "ppo",
        "cost.gamma",
        "policy.activation",
        "policy.extractor",
        "policy.log_std",
        "policy.log_std_final",
        "policy.action_scale",
        "policy.memory_size",
    ),
    "sac": ("sac", "policy.residual"),
}


def for_learner(settings: Mapping[str, Any], algorithm: str) -> dict[str, Any]:
    """Returns the settings without those that only another learner reads."""
    kept = dict(settings)
    for other in KEYS_OF_LEARNER.keys() - {algorithm}:
        for key in KEYS_OF_LEARNER[other]:
            table, _, name = key.partition(".")
            if not name:
                kept.pop(table, None)
            elif table in kept:
                kept[table] = {each: value for each, value in kept[table].items() if each != name}
    return kept


@dataclass(frozen=True)
class PolicyConfig(Table):
    """With the spaces, all that it takes to rebuild the policy."""

    hidden: tuple[Annotated[Whole, between(1, 4096)], ...] = (64, 64)
    critic_hidden: tuple[Annotated[Whole, between(1, 4096)], ...] = (64, 64)
    activation: Annotated[str, one_of(("tanh", "relu"))] = "tanh"
    extractor: Annotated[str, one_of(("auto", "mlp", "unscaled"))] = "auto"
    log_std: Annotated[Number, between(-10, 5)] = LOG_STD_INIT
    log_std_final: Annotated[Number, between(-10, 5)] = LOG_STD_FINAL
    action_repeat: Annotated[Whole, between(1, MAX_ACTION_REPEAT)] = 1
    action_scale: tuple[Annotated[Number, between(1e-6, 1000)], ...] = ()
    memory: Flag = False
    memory_size: Annotated[Whole, between(1, MAX_MEMORY_SIZE)] = MEMORY_SIZE
    # Whether SAC's policy is a correction to the clone of a controller. `train` sets it.
    residual: Flag | None = None

    def __post_init__(self) -> None:
        if max(len(self.hidden), len(self.critic_hidden)) > _MAX_LAYERS:
            raise InputError(f"policy.hidden and policy.critic_hidden take at most {_MAX_LAYERS} layers.")


@dataclass(frozen=True)
class PPOConfig(Table):
    n_envs: Annotated[Whole, between(1, MAX_ENVS)] = 16
    n_steps: Annotated[Whole, between(2, MAX_ROLLOUT)] = 128
    batch_size: Annotated[Whole, between(2, MAX_ROLLOUT)] = 256
    n_epochs: Annotated[Whole, between(1, 100)] = 6
    learning_rate: Annotated[Number, between(1e-8, 1)] = 1e-3
    optimizer: Annotated[str, one_of(("adam", "soap"))] = "adam"
    beta1: Annotated[Number, between(0, 0.9999)] = 0.9
    beta2: Annotated[Number, between(0, 0.9999)] = 0.999
    gamma: Annotated[Number, between(0, 1)] = 0.995
    gae_lambda: Annotated[Number, between(0, 1)] | None = None
    clip_range: Annotated[Number, between(1e-3, 1)] | None = None
    max_kl: Annotated[Number, between(0, 10)] = 0.0
    noise_rate: Annotated[Number, between(0, 1000)] = 1.0
    seed_group: Annotated[Whole, between(1, MAX_ENVS)] | None = None
    mean_every: Annotated[Whole, between(0, MAX_ENVS)] = 0
    max_grad_norm: Annotated[Number, between(1e-6, 10**6)] = 5.0
    ent_coef: Annotated[Number, between(0, 100)] | None = None
    reward_scale: Annotated[Number, between(1e-12, 10**12)] | None = None
    precision: Annotated[str, one_of(("float32", "bfloat16", "auto"))] = "float32"


@dataclass(frozen=True)
class SACConfig(Table):
    """None leaves a setting to `LagrangianSAC`."""

    n_envs: Annotated[Whole, between(1, MAX_ENVS)] = 4
    train_freq: Annotated[Whole, between(1, 10**6)] | None = None
    gradient_steps: Annotated[Whole, between(1, 10**6)] | None = None
    batch_size: Annotated[Whole, between(2, 10**6)] = 128
    learning_rate: Annotated[Number, between(1e-8, 1)] = 1e-3
    learning_starts: Annotated[Whole, between(0, MAX_STEPS)] = 1000
    buffer_size: Annotated[Whole, between(2, MAX_ROLLOUT)] = 1_000_000
    gamma: Annotated[Number, between(0, 0.9999)] | None = None
    n_steps: Annotated[Whole, between(1, 100)] = 3
    tau: Annotated[Number, between(1e-6, 1)] = 0.02
    reward_scale: Annotated[Number, between(1e-12, 10**12)] | None = None


@dataclass(frozen=True)
class CostConfig(Table):
    """The cost that supplies gradients. The weights are those of `CostShaping`, and count only if it is "shaped"."""

    signal: Annotated[str, one_of(("shaped", "first_hit"))] = "shaped"
    gamma: Annotated[Number, between(0, 1)] | None = None
    entry: Annotated[Number, between(0, 1000)] = CostShaping.entry
    inside: Annotated[Number, between(0, 1000)] = CostShaping.inside
    near: Annotated[Number, between(0, 1000)] = CostShaping.near
    margin: Annotated[Number, between(1e-6, 1000)] = CostShaping.margin
    depth: Annotated[Number, between(0, 1000)] = CostShaping.depth

    def build(self) -> CostShaping | None:
        if self.signal != "shaped":
            return None
        return CostShaping(self.entry, self.inside, self.near, self.margin, self.depth)


@dataclass(frozen=True)
class DualConfig(Table):
    """`rate` is the step of any rule, and PI's ki. `range` is that of an augmented run's λ."""

    rule: Annotated[str, one_of(_RULES)] = "paced"
    rate: Annotated[Number, between(0, 10**6)] | None = None
    kp: Annotated[Number, between(0, 10**6)] = Paced.kp
    initial: Annotated[Number, between(0, 10**9)] | None = None
    cap: Annotated[Number, between(1e-3, 10**9)] | None = None
    range: tuple[Number, ...] = DEFAULT_RANGE

    def __post_init__(self) -> None:
        check_range("dual.range", self.range)
        if self.cap and self.initial and self.initial > self.cap:
            raise InputError(f"dual.initial ({self.initial:g}) must not be above dual.cap ({self.cap:g}).")

    def build(self) -> Rule | None:
        """None leaves the rate to the length of the training."""
        if (self.rule, self.rate, self.kp) == ("paced", None, Paced.kp):
            return None
        rate = self.rate
        if rate is None:
            rate = Paced.rate if self.rule == "paced" else _DEFAULT_RATE
        return _RULES[self.rule](rate, self.kp)


@dataclass(frozen=True)
class CertificateConfig(Table):
    engine: str | None = None
    episodes: Annotated[Whole, between(1, MAX_EPISODES)] | None = None
    validation_episodes: Annotated[Whole, between(1, MAX_EPISODES)] | None = None
    confidence: Annotated[Number, between(0.5, 0.999999)] = CONFIDENCE
    action_mode: Annotated[str, one_of(ACTION_MODES)] = "mean"
    sequential: Flag | None = None
    sequential_validation: Flag | None = None
    # The number of runs from which this one may be picked afterwards.
    candidates: Annotated[Whole, between(2, MAX_CANDIDATES)] | None = None


@dataclass(frozen=True)
class RequirementConfig(Table):
    """The arguments of `Chance`, `MeanCost` or `CVaR`."""

    bound: Number
    kind: Annotated[str, one_of(KINDS)] = "chance"
    cost: str = "cost"
    target: Number | None = None
    budget: Number | None = None
    tail: Number | None = None
    cost_range: tuple[Number, ...] | None = None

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
class WrappedConfig(Table):
    """The task of this package that a user's environment wraps. `train` fills it in.

    `requirements` has the bound and the cost of each of that task's own.
    """

    task: str
    conditions: dict[str, Any]
    requirements: dict[str, RequirementConfig]


@dataclass(frozen=True)
class Bounds(Table):
    """The keys of a `Config` that state requirements, by themselves. They may be changes to stored ones."""

    delta: Number | None = None
    cost_limit: Number | None = None
    worst_cost: Annotated[Number, between(1e-12, 1e30)] | None = None
    min_return: Number | None = None
    worst_return: Number | None = None
    fail_on: Annotated[str, one_of((TERMINATED,))] | None = None
    requirements: dict[str, RequirementConfig] = field(default_factory=dict)
