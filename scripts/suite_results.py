"""Train on the suite with the general defaults and with stock PPO, and write FOLDER/README.md.

    python -m scripts.suite_results FOLDER [PATTERN]

A run whose file exists is skipped, so several of these can share the work by PATTERN, such as "hopper|lunar".
"""

import json
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from gymnasium.spaces import Dict
from gymnasium.wrappers import FlattenObservation
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from saferl_dual import certify, train
from saferl_dual.workflows.callback import Callback
from scripts.measuring import run_missing
from scripts.suite import blackjack, environments
from scripts.suite.environments import HELD_OUT, TUNED, seeds_of
from scripts.suite.page import page

DELTA = 0.05
# It makes well under a hundred steps a second.
STEPS = {environments.highway: 60_000}


class Steps(Callback):
    def on_start(self, config, seconds):
        self.target = config.target

    def on_rollout(self, row):
        self.steps = int(row["steps"])


def cpu_seconds():
    """Of this process and its workers. Unlike the clock, it hardly depends on what else is running."""
    return sum(os.times()[:4])


def ours(make_env, seed):
    began = cpu_seconds()
    with tempfile.TemporaryDirectory() as out:
        run = train(make_env, delta=DELTA, seed=seed, steps=STEPS.get(make_env), out=out, _callback=(heard := Steps()))
        result = run.certificate.to_dict() | {"steps": heard.steps, "cpu_seconds": round(cpu_seconds() - began)}
        if make_env is environments.blackjack:
            exact = {
                "truth": list(blackjack.truth(run.policy)),
                "sticking": blackjack.play(lambda _, stick, hit: stick)[0],
            }
            result |= exact | {"optimum": blackjack.optimum(heard.target)}
        return result


def stock(make_env, beside):
    """With its own defaults, for the steps of our first seed. 16 copies share its rollout of 2,048, which is faster."""
    seed = seeds_of(make_env)[0]
    envs = make_vec_env(partial(flat, make_env), 16, seed)
    began, steps = cpu_seconds(), json.loads(beside.read_text())["steps"]
    model = PPO("MlpPolicy", envs, n_steps=128, seed=seed, device="cpu").learn(steps)
    seconds = round(cpu_seconds() - began)
    episodes = 20_000 if make_env is environments.blackjack else 100
    certificate = certify(model, partial(flat, make_env), DELTA, episodes, seed, baselines=False)
    return certificate.to_dict() | {"steps": steps, "cpu_seconds": seconds}


def flat(make_env):
    """Stock PPO's CNN refuses an image as small as MiniGrid's."""
    env = make_env()
    return FlattenObservation(env) if isinstance(env.observation_space, Dict) else env


def jobs(folder):
    for make_env, *_ in TUNED + HELD_OUT:
        for seed in seeds_of(make_env):
            yield f"{make_env.__name__}_seed{seed}", partial(ours, make_env, seed)
        name = make_env.__name__
        yield f"{name}_stock", partial(stock, make_env, folder / f"{name}_seed{seeds_of(make_env)[0]}.json")


if __name__ == "__main__":
    folder, pattern = (*sys.argv[1:], "")[:2] if len(sys.argv) in (2, 3) else sys.exit(__doc__)
    run_missing(Path(folder), jobs(Path(folder)), pattern)
    (Path(folder) / "README.md").write_text(page(Path(folder)))
