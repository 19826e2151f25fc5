SEEDS = (1, 2, 3)
HEADLINE = [("SafetyPointGoal1-v0", 0.05), ("SafetyPointGoal1-v0", 0.01)]
SUITE = [(f"Safety{task}-v0", 0.05) for task in ("PointGoal2", "PointCircle1", "PointButton1", "CarGoal1")]
FIDELITY_DELTA = 0.7


def run_name(task, delta, seed):
    return f"{task}_delta{delta}_seed{seed}"


def write_readme(folder):
    pass
