"""The `Task` of Safety-Gymnasium's ids."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from saferl_dual.envs.engine import Engine
from saferl_dual.envs.scenes import Drawing
from saferl_dual.envs.task import Task
from saferl_dual.tasks.safety_gym.course import Course
from saferl_dual.tasks.safety_gym.engines import MujocoEngine, NativeEngine
from saferl_dual.tasks.safety_gym.env import NativeEnv
from saferl_dual.tasks.safety_gym.ids import SAFETY_IDS, horizon, refuse_unsupported
from saferl_dual.tasks.safety_gym.sim.arenas import ARENAS
from saferl_dual.tasks.safety_gym.worst_costs import worst_cost
from saferl_dual.viz.values import value_in_words


@dataclass(frozen=True)
class SafetyGymTask(Task):
    """A Safety-Gymnasium id, on the user's own `course` if there is one."""

    course: Course | None = None
    trains_with_euler: bool = False

    @classmethod
    def names(cls) -> Collection[str]:
        return dict.fromkeys([*SAFETY_IDS, *ARENAS])

    @classmethod
    def refuse_unsupported(cls, name: str) -> None:
        refuse_unsupported(name)

    def engine_types(self) -> Sequence[type[Engine]]:
        engines: list[type[Engine]] = []
        if self.name in ARENAS:
            engines.append(NativeEngine)
        if self.name in SAFETY_IDS:
            engines.append(MujocoEngine)
        return engines

    @classmethod
    def engine_around(cls, env: Any) -> Engine | None:
        batched = vars(getattr(env, "unwrapped", env)).get("batched")
        if not isinstance(batched, NativeEnv):
            return None
        return NativeEngine(cls(batched.scenario.name, batched.scenario.course), instance=env)

    def conditions(self) -> dict[str, Any]:
        if self.course:
            return {"course": asdict(self.course)}
        return {}

    def worst_cost(self, signal: str) -> float | None:
        return worst_cost(self.name, self.course, signal)

    def time_limit(self) -> int:
        return horizon(self.name)

    def notes(self) -> Sequence[str]:
        if self.name in ARENAS:
            return ()
        return ["This task has no native form, so it runs on MuJoCo."]

    @classmethod
    def describe(cls, course: Mapping[str, Any], measures: Mapping[str, float]) -> Sequence[str]:
        if "objects" not in course:
            return ()
        return [f"On its own course: {value_in_words(course)}."]

    def drawing(self) -> Drawing:
        # Imported here, so that training does not wait for Pillow to load.
        from saferl_dual.tasks.safety_gym.drawing import ArenaDrawing

        return ArenaDrawing()


TASK = SafetyGymTask
