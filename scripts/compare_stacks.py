"""Compare the repaired Safety-Gymnasium with the package on its own pinned stack, which needs Python 3.10:

    python3.10 -m venv original && original/bin/pip install safety-gymnasium==1.0.0 "numpy<2"
    python scripts/compare_stacks.py original/bin/python results/original_stack.json

Contacts amplify rounding, so each step here starts from the original's state. This file runs on both stacks.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import mujoco
import numpy as np

STEPS = 100


def physics(env):
    base = env.unwrapped
    return getattr(base, "task", base).data


def record(folder, *names):
    """On the original stack."""
    import safety_gymnasium

    for name in names:
        env, rng = safety_gymnasium.make(name), np.random.default_rng(0)
        first, rows = env.reset(seed=0)[0], defaultdict(list)
        for step in range(STEPS):
            if step % 25 == 0:
                action = rng.uniform(env.action_space.low, env.action_space.high)
            before = {"qpos": physics(env).qpos.copy(), "qvel": physics(env).qvel.copy(), "action": action}
            observation, reward, cost, terminated, _, _ = env.step(action)
            for key, value in {**before, "observation": observation, "reward": reward, "cost": cost}.items():
                rows[key].append(value)
            if terminated:
                break
        np.savez(Path(folder, name), first=first, version=mujoco.__version__, **rows)


def differences(name, original):
    from saferl_dual.envs.safety import make_shipped

    env = make_shipped(name)
    found = {"id": name, "reset": np.abs(env.reset(seed=0)[0] - original["first"]).max()}
    observations, rewards, costs = [], [], []
    for qpos, qvel, action in zip(original["qpos"], original["qvel"], original["action"], strict=True):
        data = physics(env)
        data.qpos[:], data.qvel[:] = qpos, qvel
        observation, reward, terminated, _, info = env.step(action)
        observations.append(observation)
        rewards.append(reward)
        costs.append(info["cost"])
        if terminated:
            break
    count = len(costs)
    errors = np.abs(observations - original["observation"][:count]).max(1)
    found |= {"observation": errors.max(), "median_observation": np.median(errors)}
    found["reward"] = np.abs(rewards - original["reward"][:count]).max()
    return found | {
        "steps": count,
        "costly_steps": int(np.sum(costs)),
        "costs_differ": int((costs != original["cost"][:count]).sum()),
    }


def compare(original_python, output):
    from saferl_dual.envs.safety import SAFETY_IDS

    robots = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([original_python, __file__, "--record", folder, *SAFETY_IDS], check=True)
        for name in SAFETY_IDS:
            original = dict(np.load(Path(folder, f"{name}.npz")))
            robot = "Velocity tasks" if "Velocity" in name else re.match(r"Safety([A-Z][a-z]+)", name)[1]
            robots[robot].append(differences(name, original))
    versions = {"original": str(original["version"]), "current": mujoco.__version__}
    Path(output).write_text(json.dumps({**versions, "steps": STEPS, "robots": robots}, indent=1) + "\n")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--record"]:
        record(*sys.argv[2:])
    else:
        compare(*sys.argv[1:]) if len(sys.argv) == 3 else sys.exit(__doc__)
