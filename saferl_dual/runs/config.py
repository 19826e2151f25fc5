"""What a run is made from. Flags override the user's TOML, which overrides the task's preset and these defaults."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import tomli_w

from saferl_dual.envs.catalog import ENGINES, certifying_engine, choose_engine, observation_slices
from saferl_dual.envs.course import Course, Scenario, lay_out
from saferl_dual.envs.native import MAX_ENVS
from saferl_dual.envs.safety import SAFETY_IDS, horizon
from saferl_dual.envs.wrappers import MAX_ACTION_REPEAT
from saferl_dual.errors import InputError, check_choice
from saferl_dual.rl.costs import CostShaping
from saferl_dual.rl.devices import choose_device, has_bfloat16
from saferl_dual.rl.evaluation import ACTION_MODES
from saferl_dual.rl.features import ONLY_FOR, TRANSFORMS
from saferl_dual.rl.planning import (
    CONFIDENCE,
    default_episodes,
    validation_episodes,
)
from saferl_dual.rl.policy import LOG_STD_FINAL, LOG_STD_INIT
from saferl_dual.rl.ppo import DEFAULT_RULE
from saferl_dual.rl.requirements import KINDS, Chance, Requirement, each_confidence, gathered, rarest
from saferl_dual.rl.seeds import MAX_EPISODES, MAX_SEED
from saferl_dual.runs.presets import merged, preset, resized
from saferl_dual.runs.schema import among, build, read_toml, within
from saferl_dual.stats.binomial import fewest_trials

CONFIG_FORMAT = 1
_MAX_STEPS = 10**12
_MAX_ROLLOUT = 2**30
_MAX_COPIES = 1024
_MAX_LAYERS = 8


@dataclass(frozen=True)
class PolicyConfig:
    """With the spaces, all that it takes to rebuild the policy. `features` maps observation parts to transforms."""

    hidden: tuple[int, ...] = within((64, 64), 1, 4096)
    critic_hidden: tuple[int, ...] = within((64, 64), 1, 4096)
    activation: str = among("tanh", ("tanh", "relu"))
    log_std: float = within(LOG_STD_INIT, -10, 5)
    log_std_final: float = within(LOG_STD_FINAL, -10, 5)
    action_repeat: int = within(1, 1, MAX_ACTION_REPEAT)
    action_scale: tuple[float, ...] = within((), 1e-6, 1000)
    mirror: bool = False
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
    n_steps: int = within(64, 2, _MAX_ROLLOUT)
    batch_size: int = within(256, 2, _MAX_ROLLOUT)
    n_epochs: int = within(3, 1, 100)
    learning_rate: float = within(1e-3, 1e-8, 1)
    beta1: float = within(0.9, 0, 0.9999)
    beta2: float = within(0.999, 0, 0.9999)
    gamma: float = within(0.99, 0, 1)
    gae_lambda: float = within(0.9, 0, 1)
    clip_range: float = within(0.4, 1e-3, 1)
    max_grad_norm: float = within(5.0, 1e-6, 10**6)
    ent_coef: float = within(0.0, 0, 100)
    reward_scale: float | None = within(None, 1e-12, 10**12)
    precision: str = among("float32", ("float32", "bfloat16", "auto"))


@dataclass(frozen=True)
class CostConfig:
    """The cost that supplies gradients. The weights are those of `CostShaping`, and count only if it is "shaped"."""

    signal: str = among("shaped", ("shaped", "first_hit"))
    gamma: float | None = within(None, 0, 1)
    entry: float = within(1.0, 0, 1000)
    inside: float = within(CostShaping.inside, 0, 1000)
    near: float = within(0.0, 0, 1000)
    margin: float = within(0.1, 1e-6, 1000)


@dataclass(frozen=True)
class DualConfig:
    """`rate` is the step of any rule, and PI's ki."""

    rule: str = among("multiplicative", ("multiplicative", "pi", "ascent"))
    rate: float = within(DEFAULT_RULE.rate, 0, 10**6)
    kp: float = within(DEFAULT_RULE.kp, 0, 10**6)
    initial: float = within(1.0, 0, 10**9)
    cap: float | None = within(None, 1e-3, 10**9)

    def __post_init__(self) -> None:
        if self.cap and self.initial > self.cap:
            raise InputError(f"dual.initial ({self.initial:g}) must not be above dual.cap ({self.cap:g}).")


@dataclass(frozen=True)
class CertificateConfig:
    engine: str | None = among(None, ENGINES)
    episodes: int | None = within(None, 1, MAX_EPISODES)
    validation_episodes: int | None = within(None, 1, MAX_EPISODES)
    confidence: float = within(CONFIDENCE, 0.5, 0.999999)
    action_mode: str = among("mean", ACTION_MODES)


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

    def build(self, name: str, task: str) -> Requirement:
        given = {key: value for key, value in asdict(self).items() if value is not None}
        kind = KINDS[given.pop("kind")]
        allowed = {entry.name for entry in fields(kind)}
        if "cost_range" in allowed and task in SAFETY_IDS:
            # A step of these tasks costs 0 or 1.
            given.setdefault("cost_range", (0.0, float(horizon(task))))
        for key in sorted(given.keys() - allowed):
            raise InputError(f'requirements.{name} has kind = "{self.kind}", which takes no {key}.')
        try:
            return kind(**given)
        except InputError as error:
            raise InputError(f"In the requirement {name}: {error}") from None


@dataclass(frozen=True)
class Config:
    """`delta` is short for the requirement "collision", and `cost_limit` for "cost". `target` goes with the first."""

    task: str
    delta: float | None = None
    cost_limit: float | None = None
    format: int = within(CONFIG_FORMAT, 1, CONFIG_FORMAT)
    seed: int = within(0, 0, MAX_SEED)
    steps: int = within(200_000, 1, _MAX_STEPS)
    target: float | None = None
    engine: str | None = among(None, ENGINES)
    device: str = "auto"
    course: Course | None = None
    requirements: dict[str, RequirementConfig] = field(default_factory=dict)
    policy: PolicyConfig = PolicyConfig()
    ppo: PPOConfig = PPOConfig()
    cost: CostConfig = CostConfig()
    dual: DualConfig = DualConfig()
    certificate: CertificateConfig = CertificateConfig()

    def __post_init__(self) -> None:
        if self.delta is None and self.cost_limit is None and not self.requirements:
            raise InputError("No delta is given. Give --delta or --cost-limit, or [requirements.NAME] in a config.")
        if self.target is not None and self.delta is None and self.cost_limit is None:
            raise InputError("target goes with delta or cost_limit. Give each named requirement a target of its own.")
        self.wanted  # noqa: B018 (it checks them)

    @cached_property
    def wanted(self) -> dict[str, Requirement]:
        """Every requirement, with its target."""
        named = {name: each.build(name, self.task) for name, each in self.requirements.items()}
        target = None if self.delta is None else self.target
        if self.cost_limit is not None:
            if "cost" in named:
                raise InputError('cost_limit is short for the requirement named "cost". Give only one of the two.')
            limit = RequirementConfig(self.cost_limit, "mean", target=self.target if self.delta is None else None)
            named = {"cost": limit.build("cost", self.task)} | named
        return gathered(self.delta, target, named, self.certificate.confidence)

    @property
    def source(self) -> str | Scenario:
        """What to make environments from."""
        return Scenario(self.task, self.course) if self.course else self.task

    def to_toml(self) -> str:
        return tomli_w.dumps(asdict(self, dict_factory=lambda pairs: {k: v for k, v in pairs if v is not None}))


def load_config(task_or_path: str, inherited: Mapping[str, Any] | None = None, **flags: Any) -> Config:
    """The complete config for a task's name or a TOML file. Flags that are None are not given.

    `inherited` tables, those of a run that this one starts from, take the place of the preset's.
    """
    path = Path(task_or_path)
    given: dict[str, Any] = read_toml(path) if path.suffix.lower() == ".toml" else {"task": task_or_path}
    if any(flags.get(key) not in (None, given.get(key)) for key in ("delta", "cost_limit")):
        # The file's target was chosen for the file's bound.
        given.pop("target", None)
    given |= {name: value for name, value in flags.items() if value is not None}
    if isinstance(given.get("format"), int) and given["format"] > CONFIG_FORMAT:
        raise InputError(f"{path} has format {given['format']}, from a later saferl-dual. Upgrade this one.")
    plain = build(Config, given)
    engine = choose_engine(plain.task, plain.engine)
    device = choose_device(plain.device, native=engine == "native")
    tuned = preset(plain.task, engine, rarest(plain.wanted))
    if engine == "native":
        tuned = resized(tuned, given, device)
    if "features" in given.get("policy", {}) and tuned:
        # The user's own features may have no mirror image.
        tuned["policy"]["mirror"] = False
    config = build(Config, merged({**tuned, **(inherited or {})}, given, depth=2))
    if config.ppo.precision == "auto":
        config = replace(config, ppo=replace(config.ppo, precision="bfloat16" if has_bfloat16(device) else "float32"))
    judge = choose_engine(config.task, config.certificate.engine or certifying_engine(config.task, engine))
    certificate = replace(
        config.certificate,
        engine=judge,
        episodes=config.certificate.episodes or default_episodes(rarest(config.wanted), judge),
        validation_episodes=config.certificate.validation_episodes
        or validation_episodes(rarest(config.wanted), engine),
    )
    target = next(iter(config.wanted.values())).target if (config.delta, config.cost_limit) != (None, None) else None
    named = {name: replace(each, target=config.wanted[name].target) for name, each in config.requirements.items()}
    config = replace(
        config, engine=engine, device=str(device), target=target, requirements=named, certificate=certificate
    )
    _check_together(config)
    return config


def _check_together(config: Config) -> None:
    ppo, certificate = config.ppo, config.certificate
    if ppo.n_envs * ppo.n_steps > _MAX_ROLLOUT:
        raise InputError(f"ppo.n_envs × ppo.n_steps must be at most {_MAX_ROLLOUT:,}. Lower one of them.")
    if config.engine != "native" and ppo.n_envs > _MAX_COPIES:
        raise InputError(f"ppo.n_envs must be at most {_MAX_COPIES:,} on the {config.engine} engine.")
    for name, each in config.wanted.items():
        confidence = each_confidence(certificate.confidence, len(config.wanted))
        needed = fewest_trials(each.bound, confidence) if isinstance(each, Chance) else 2
        if certificate.episodes and certificate.episodes < needed:
            raise InputError(
                f"certificate.episodes is {certificate.episodes}, but meeting {name} takes {needed} or more."
            )
    if config.course:
        lay_out(Scenario(config.task, config.course))
    parts = observation_slices(config.task)
    if config.policy.features and not parts:
        raise InputError(f"{config.task} has no named observation parts, so leave policy.features out.")
    if config.policy.mirror and not config.policy.features:
        raise InputError("policy.mirror needs policy.features, which Point and Car tasks have. Leave it out.")
    for name in config.policy.features:
        check_choice("observation part in policy.features:", name, parts)
