"""The config of a run on Safety-Gymnasium."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any

from stable_baselines3.common.vec_env import VecEnv

from saferl_dual.envs.engine import Engine
from saferl_dual.envs.registry import engine_for
from saferl_dual.errors import InputError, check_choice
from saferl_dual.files.fields import Flag, Number, Table, Whole, between, one_of
from saferl_dual.rl.memory import Memory, StepCounter
from saferl_dual.runs.config import Config, FineTuning
from saferl_dual.runs.recipes import grown_for
from saferl_dual.runs.tables import MAX_ROLLOUT, MAX_STEPS, PolicyConfig
from saferl_dual.tasks.safety_gym.course import Course, Scenario, lay_out
from saferl_dual.tasks.safety_gym.engines import MujocoEngine
from saferl_dual.tasks.safety_gym.features import ONLY_FOR, TRANSFORMS, SensorFeatures
from saferl_dual.tasks.safety_gym.forecast import forecast_seconds
from saferl_dual.tasks.safety_gym.ids import SAFETY_IDS
from saferl_dual.tasks.safety_gym.mujoco.repairs import missing_modules
from saferl_dual.tasks.safety_gym.parts import Image, mirror_images, observation_slices
from saferl_dual.tasks.safety_gym.recipes import tuned_settings
from saferl_dual.tasks.safety_gym.task import SafetyGymTask


@dataclass(frozen=True)
class SensorPolicyConfig(PolicyConfig):
    """The table [policy]. `features` maps parts of the observation to transforms, and `mirror` makes it symmetric."""

    mirror: Flag = False
    features: dict[str, Annotated[str, one_of(TRANSFORMS)]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        for part, transform in self.features.items():
            if ONLY_FOR.get(transform, part) != part:
                raise InputError(f"policy.features: {transform!r} is for {ONLY_FOR[transform]}, not for {part}.")


@dataclass(frozen=True)
class FineTuningConfig(Table):
    """The table [finish]: `steps` of fine-tuning on MuJoCo, with the model's own integrator.

    Its other keys replace those of [ppo] during the fine-tuning.
    """

    steps: Annotated[Whole, between(0, MAX_STEPS)] = 0
    n_envs: Annotated[Whole, between(1, 1024)] = 32
    n_steps: Annotated[Whole, between(2, 2**20)] = 128
    batch_size: Annotated[Whole, between(2, MAX_ROLLOUT)] = 1024
    n_epochs: Annotated[Whole, between(1, 100)] = 3
    learning_rate: Annotated[Number, between(1e-8, 1)] = 2e-3


@dataclass(frozen=True)
class SafetyGymConfig(Config):
    """With `euler`, training on MuJoCo uses Euler's integrator. Validation and the certificate use the model's own."""

    title = "Safety-Gymnasium's tasks"
    specification_keys = ("course",)

    euler: Flag = False
    course: Course | None = None
    policy: SensorPolicyConfig = SensorPolicyConfig()
    finish: FineTuningConfig | None = None

    def __post_init__(self) -> None:
        if self.finish and self.finish.steps and (self.augmented or self.task not in SAFETY_IDS):
            raise InputError("[finish] is for tasks that MuJoCo can run, and not for an augmented run. Leave it out.")
        super().__post_init__()

    @cached_property
    def built_task(self) -> SafetyGymTask:
        return SafetyGymTask(self.task, self.course, self.euler)

    def recipe(self, engine: Engine, given: Mapping[str, Any]) -> dict[str, Any] | None:
        only_bound = {}
        if len(self.all_requirements) == 1:
            only_bound = {"delta": self.delta, "cost_limit": self.cost_limit}
        recipe = tuned_settings(self.task, engine.name, only_bound)
        if recipe is None:
            return None
        recipe = grown_for(self, recipe)
        if "features" in given.get("policy", {}) or self.policy.memory:
            # The user's own features may have no mirror image, and a recurrence has none.
            recipe["policy"]["mirror"] = False

        if self.algorithm != "ppo":
            # These save PPO's time, where another learner is there to save steps.
            recipe.pop("euler", None)
            recipe.pop("finish", None)
            recipe["policy"]["mirror"] = False

        # Fine-tuning is for policies that are certified under other physics than they learn under.
        certifier = self.certificate.engine or self.certifying_engine(engine)
        trains_with_euler = given.get("euler", recipe.get("euler"))
        has_other_physics = certifier != engine.name or trains_with_euler
        if self.augmented or not has_other_physics:
            recipe.pop("finish", None)
        if "finish" in recipe:
            # If the user shortens the training, the fine-tuning is shortened in proportion.
            share = min(1, given.get("steps", math.inf) / recipe["steps"])
            recipe["finish"]["steps"] = int(round(recipe["finish"]["steps"] * share, -4))
        return recipe

    def certifying_engine(self, engine: Engine) -> str:
        """Return MuJoCo where the native simulator only approximates it, and otherwise the engine that trained."""
        if engine.warnings and self.task in SAFETY_IDS and not missing_modules():
            return MujocoEngine.name
        return engine.name

    def check_complete(self) -> None:
        if self.fine_tuning():
            # This raises if MuJoCo is not installed.
            engine_for(self.built_task, MujocoEngine.name)
        if self.euler and self.engine != MujocoEngine.name:
            raise InputError(
                f"euler is for the mujoco engine, and this run is on the {self.engine} engine. Leave it out."
            )
        if self.course:
            # This raises if the course is invalid.
            lay_out(Scenario(self.task, self.course))
        self._check_features()

    def _check_features(self) -> None:
        features = self.policy.features
        parts = observation_slices(self.task)
        if features and not parts:
            raise InputError(f"{self.task} has no named observation parts, so leave policy.features out.")
        if self.policy.mirror and not features:
            raise InputError("policy.mirror needs policy.features, and this run has none. Leave it out.")
        if self.policy.mirror and self.policy.memory:
            raise InputError("A policy with policy.memory cannot be mirrored. Set policy.mirror=false.")
        for name in features:
            check_choice("observation part in policy.features:", name, parts)
        if "point_gremlins" in features.values() and "clock" not in features:
            raise InputError("policy.features: 'point_gremlins' needs the time. Give 'clock' a transform too.")
        if "detour" in features.values() and ("goal_lidar", "hazards_lidar") not in pairwise(parts):
            raise InputError("policy.features: 'detour' leads past hazards to a goal, as in Goal1. Use 'heading' here.")

    def features_extractor(self) -> tuple[type, dict[str, Any]] | None:
        if not self.policy.features:
            return None
        slices = observation_slices(self.task)
        parts = [(slices[name].start, slices[name].stop, transform) for name, transform in self.policy.features.items()]
        # They are sorted as in the observation, so that the order of the table's keys has no effect.
        return SensorFeatures, {"parts": sorted(parts)}

    def memory(self) -> Memory | None:
        if "clock" in self.policy.features:
            return StepCounter(self.policy.action_repeat)
        return None

    def mirror_images(self) -> Sequence[Image] | None:
        if self.policy.mirror:
            return mirror_images(self.task)
        return None

    def fine_tuning(self) -> FineTuning | None:
        if not (self.finish and self.finish.steps):
            return None
        sizes = asdict(self.finish)
        steps = sizes.pop("steps")
        config = replace(self, engine=MujocoEngine.name, euler=False, steps=steps, ppo=replace(self.ppo, **sizes))
        physics = "under the model's own integrator" if self.euler else "on MuJoCo"
        return FineTuning(config, f"{steps:,} steps {physics}")

    def forecast_seconds(self, engine: Engine, envs: VecEnv, steps_done: int) -> float | None:
        return forecast_seconds(self, engine, envs, steps_done)


CONFIG = SafetyGymConfig
