"""Made-up logs whose episodes and collisions are known."""

import numpy as np
import pandas as pd

from saferl_dual import certify_log


def counts(log, **options):
    """The fixed-count test is the quicker one, and a shorter log has the same counts under it."""
    result = certify_log(log, 0.05, episodes=10_000, **options)
    return result.episodes, result.collisions


def step_log(episodes=40, workers=1, length=None, seed=0):
    """A row for each step, in the order in which the workers took them. Every second episode collides, once."""
    random = np.random.default_rng(seed)
    clocks = [0] * workers
    counts = [0] * workers
    parts = []
    for episode in range(episodes):
        worker = int(np.argmin(clocks))
        steps = np.arange(length or random.integers(15, 40))
        part = {
            "episode": episode,
            "worker": worker,
            "episode_of_worker": counts[worker],
            "step": steps,
            "tick": clocks[worker] + steps,
            "x": np.cumsum(random.normal(0.1, 0.03, len(steps))),
            "noise": random.normal(size=len(steps)),
            "done": steps == steps[-1],
            "cost": ((steps == 7) & (episode % 2 == 0)).astype(int),
        }
        parts.append(pd.DataFrame(part))
        clocks[worker] += len(steps)
        counts[worker] += 1
    return pd.concat(parts).sort_values(["tick", "worker"]).reset_index(drop=True)


def episode_log(episodes=200, seed=0):
    """A row for each episode, with the columns that people keep beside the outcome."""
    random = np.random.default_rng(seed)
    collided = random.random(episodes) < 0.03
    timeout = ~collided & (random.random(episodes) < 0.1)
    started = pd.Timestamp("2025-03-03 09:00") + pd.to_timedelta(random.integers(60, 3000, episodes).cumsum(), "s")
    return pd.DataFrame(
        {
            "episode": np.arange(episodes),
            "id": np.arange(episodes) + 1,
            "seed": random.choice(10**6, episodes, replace=False),
            "started": started.astype(str),
            "date": started.strftime("%Y-%m-%d"),
            "map": random.choice(["depot", "hall_2", "warehouse", "yard"], episodes),
            "scenario": random.integers(0, 10, episodes),
            "operator": random.choice(["Max", "Ines", "Kofi"], episodes),
            "level": random.choice(["easy", "average", "hard"], episodes),
            "env_id": random.integers(0, 8, episodes),
            "pedestrians": random.integers(0, 6, episodes),
            "steps": random.integers(100, 400, episodes),
            "length": np.where(collided, random.integers(10, 500, episodes), 500),
            "distance": random.normal(20, 4, episodes).round(1),
            "return": random.normal(30, 5, episodes),
            "timeout": timeout,
            "success": ~collided & ~timeout,
            "cost": collided,
        }
    )
