"""Where a native verdict does not carry over to the real simulator."""

from saferl_dual.sim.safety_gym.tasks import TASKS

# Tasks whose collision probabilities differ between the engines in results/fidelity. A test keeps this in step.
DISAGREEING: frozenset[str] = frozenset({"SafetyCarCircle1-v0"})


def native_warnings(task: str) -> tuple[str, ...]:
    advice = "Certify with the mujoco engine before you rely on this."
    if task in DISAGREEING:
        return (f"On {task} the native collision probability is known to differ from MuJoCo's. {advice}",)
    if TASKS[task].robot.gains:
        return (f"The native {TASKS[task].robot.name} is a fitted approximation. {advice}",)
    return ()
