"""Compare the repaired Safety-Gymnasium with the package on its own pinned stack, which needs Python 3.10.

    python3.10 -m venv original && original/bin/pip install safety-gymnasium==1.0.0 "numpy<2"
    python scripts/compare_stacks.py original/bin/python RECORDINGS results/stacks/current_mujoco.json

To tell the repairs from MuJoCo's own changes, run it again with the old MuJoCo under the current Python and gymnasium:

    python3.11 -m venv mixed && mixed/bin/pip install mujoco==2.3.3 "numpy<2" gymnasium imageio pyyaml xmltodict
    mixed/bin/pip install --no-deps safety-gymnasium==1.0.0
    PYTHONPATH=. mixed/bin/python scripts/compare_stacks.py original/bin/python RECORDINGS \\
        results/stacks/old_mujoco.json

RECORDINGS is a folder for the original's episodes. Contacts amplify rounding, so each step starts from their state.
"""

import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import mujoco
import numpy as np
import yaml

STEPS = 60


def physics(env):
    base = env.unwrapped
    return getattr(base, "task", base).data


def shrink_sky(world):
    """Drop the sky's textures, which take seconds to load at each reset. Nothing is rendered on either stack."""
    assets = yaml.safe_load(Path(world.BASE_DIR, "configs/assets.yaml").read_text())
    assets["textures"]["skybox"] = {"@type": "skybox", "@builtin": "flat", "@width": 1, "@height": 1}
    world.yaml = SimpleNamespace(load=lambda *_, **__: assets, FullLoader=None)


def record(folder, *names):
    """Record an episode of each task. This runs on the original stack."""
    import safety_gymnasium.world

    shrink_sky(safety_gymnasium.world)
    for name in names:
        env = safety_gymnasium.make(name)
        rng = np.random.default_rng(0)
        first, _ = env.reset(seed=0)
        rows = defaultdict(list)
        for step in range(STEPS):
            if step % 20 == 0:
                action = rng.uniform(env.action_space.low, env.action_space.high)
            before = {"qpos": physics(env).qpos.copy(), "qvel": physics(env).qvel.copy(), "action": action}
            observation, reward, cost, terminated, _, _ = env.step(action)
            for key, value in {**before, "observation": observation, "reward": reward, "cost": cost}.items():
                rows[key].append(value)
            if terminated:
                break
        np.savez(Path(folder, name), first=first, version=mujoco.__version__, **rows)


def differences(name, original):
    from saferl_dual.tasks.safety_gym.mujoco.factories import make_shipped

    env = make_shipped(name)
    found = {"id": name, "reset": np.abs(env.reset(seed=0)[0] - original["first"]).max()}
    observations = []
    rewards = []
    costs = []
    for qpos, qvel, action in zip(original["qpos"], original["qvel"], original["action"], strict=True):
        data = physics(env)
        data.qpos[:] = qpos
        data.qvel[:] = qvel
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


def compare(original_python, folder, output):
    from saferl_dual.tasks.safety_gym.ids import SAFETY_IDS
    from saferl_dual.tasks.safety_gym.mujoco.repairs import repaired

    shrink_sky(repaired("world"))
    robots = defaultdict(list)
    Path(folder).mkdir(parents=True, exist_ok=True)
    missing = [name for name in SAFETY_IDS if not Path(folder, f"{name}.npz").exists()]
    if missing:
        subprocess.run([original_python, __file__, "--record", folder, *missing], check=True)
    for name in SAFETY_IDS:
        original = dict(np.load(Path(folder, f"{name}.npz")))
        robot = re.match(r"Safety(\w+Velocity|[A-Z][a-z]+)", name)[1]
        robots[robot].append(differences(name, original))
    versions = {"original": str(original["version"]), "current": mujoco.__version__}
    Path(output).write_text(json.dumps({**versions, "steps": STEPS, "robots": robots}, indent=1) + "\n")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--record"]:
        record(*sys.argv[2:])
    elif len(sys.argv) == 4:
        compare(*sys.argv[1:])
    else:
        sys.exit(__doc__)
