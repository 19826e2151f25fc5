"""Safety-Gymnasium's two engines: the native simulator, and Safety-Gymnasium itself on MuJoCo."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from saferl_dual.envs.adapters.sb3 import BatchedVecEnv
from saferl_dual.envs.engine import Engine, Traits
from saferl_dual.envs.kernels.engine import CompiledEngine
from saferl_dual.envs.scenes import Moment, replayed
from saferl_dual.envs.signals import read_cost
from saferl_dual.tasks.safety_gym.course import Scenario, lay_out
from saferl_dual.tasks.safety_gym.env import NativeVecEnv
from saferl_dual.tasks.safety_gym.mujoco.factories import make_batch, make_fast
from saferl_dual.tasks.safety_gym.mujoco.repairs import require_batches, require_installed
from saferl_dual.tasks.safety_gym.shapes import mujoco_shapes, native_shapes
from saferl_dual.tasks.safety_gym.sim.arenas import ARENAS, Aim, Arena

# Tasks whose collision probabilities differ between the engines in results/fidelity. A test keeps this in step.
DISAGREEING = frozenset({"SafetyCarCircle1-v0"})


@dataclass(frozen=True)
class NativeEngine(CompiledEngine):
    """Runs the Point and the Car on the simulator in sim/."""

    traits = Traits(
        is_fast=True,
        is_built_in=True,
        episodes_a_minute=100_000,
        validation_factor=200,
        training_envs=1024,
        evaluation_envs=None,
    )

    task: Any  # a `SafetyGymTask`

    def make(self, count: int, seed: int, action_repeat: int = 1) -> VecEnv:
        return NativeVecEnv(Scenario(self.task.name, self.task.course), count, action_repeat=action_repeat)

    def moments(
        self, signals: Sequence[str], action_repeat: int, seed: int, actions: Sequence[Any]
    ) -> Iterator[Moment]:
        scenario = Scenario(self.task.name, self.task.course)
        envs = NativeVecEnv(scenario, 1, seed=seed, action_repeat=action_repeat, cost_parts=True)
        envs.reset()
        view = native_shapes(envs.simulator.arena, envs.simulator.worlds[0])
        yield Moment(view)
        for action in actions:
            _, [reward], [done], [info] = envs.step(action[None])
            # After an episode's last step the world has been reset, so the previous view is kept.
            if not done:
                view = native_shapes(envs.simulator.arena, envs.simulator.worlds[0])
            terminated = done and not info["TimeLimit.truncated"]
            cost = sum(read_cost(info, name, terminated) for name in signals)
            yield Moment(view, float(reward), cost)

    @property
    def warnings(self) -> tuple[str, ...]:
        name = self.task.name
        advice = "Certify with the mujoco engine before you rely on this."
        if name in DISAGREEING:
            return (f"On {name} the native collision probability is known to differ from MuJoCo's. {advice}",)
        if ARENAS[name].aim == Aim.PUSH:
            return (f"Native pushing is a fitted approximation, and easier than MuJoCo's. {advice}",)
        robot = ARENAS[name].robot
        if robot.gains:
            return (f"The native {robot.name} is a fitted approximation. {advice}",)
        return ()


@dataclass(frozen=True)
class MujocoEngine(Engine):
    """Runs Safety-Gymnasium itself, on MuJoCo's own threads.

    With `is_euler` it uses Euler's integrator, which takes a quarter of the time of the RK4 that some models name.
    """

    name = "mujoco"
    traits = Traits(
        is_fast=False,
        is_built_in=True,
        episodes_a_minute=256,
        validation_factor=10,
        training_envs=16,
        evaluation_envs=64,
    )

    task: Any  # a `SafetyGymTask`
    is_euler: bool = False

    def __post_init__(self) -> None:
        require_installed()

    def for_training(self) -> Engine:
        return replace(self, is_euler=self.task.trains_with_euler)

    def make(self, count: int, seed: int, action_repeat: int = 1) -> VecEnv:
        require_batches()
        return BatchedVecEnv(make_batch(self.task.name, count, action_repeat, self._layout(), self.is_euler))

    def moments(
        self, signals: Sequence[str], action_repeat: int, seed: int, actions: Sequence[Any]
    ) -> Iterator[Moment]:
        env = make_fast(self.task.name, action_repeat, self._layout(), self.is_euler)
        return replayed(env, mujoco_shapes, signals, seed, actions)

    def _layout(self) -> Arena | None:
        if self.task.course:
            return lay_out(Scenario(self.task.name, self.task.course))
        return None
