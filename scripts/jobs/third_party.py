"""The jobs behind results/suite: the defaults and stock PPO on third-party environments."""

import json
import os
import tempfile
from functools import partial

from gymnasium.spaces import Dict
from gymnasium.wrappers import FlattenObservation
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from saferl_dual import certify, train
from saferl_dual.workflows.callback import Callback
from scripts.experiments import DELTA
from scripts.suite import blackjack, environments
from scripts.suite.environments import HELD_OUT, TUNED, seeds_of

# highway-fast-v0 makes well under a hundred steps a second. It needs `pip install highway-env`.
STEP_LIMITS = {environments.highway: 60_000}
# Blackjack's episodes are short and noisy, so stock PPO's certificate takes more of them.
STOCK_EPISODES = {environments.blackjack: 20_000}


class Progress(Callback):
    """Records a run's target risk, and the steps that it has taken."""

    def on_start(self, config, seconds):
        self.target = config.target

    def on_rollout(self, row):
        self.steps = int(row["steps"])


def cpu_seconds():
    """Return the CPU time of this process and its workers, which hardly depends on what else is running."""
    return sum(os.times()[:4])


def train_with_defaults(make_env, seed):
    progress = Progress()
    started = cpu_seconds()
    with tempfile.TemporaryDirectory() as out:
        run = train(make_env, delta=DELTA, seed=seed, steps=STEP_LIMITS.get(make_env), out=out, _callback=progress)
        result = run.certificate.to_dict() | {"steps": progress.steps, "cpu_seconds": round(cpu_seconds() - started)}
        if make_env is environments.blackjack:
            result["truth"] = list(blackjack.truth(run.policy))
            result["sticking"] = blackjack.play(lambda observation, stick, hit: stick)[0]
            result["optimum"] = blackjack.optimum(progress.target)
    return result


def flattened(make_env):
    """Flatten a Dict observation, since stock PPO's CNN refuses an image as small as MiniGrid's."""
    env = make_env()
    if isinstance(env.observation_space, Dict):
        return FlattenObservation(env)
    return env


def train_stock_ppo(results, make_env):
    """Train SB3's PPO with its defaults, for the steps of our first seed."""
    seed = seeds_of(make_env)[0]
    ours = results / "suite" / f"{make_env.__name__}_seed{seed}.json"
    steps = json.loads(ours.read_text())["steps"]
    make_flat_env = partial(flattened, make_env)
    # Its default rollout of 2,048 steps is shared among 16 environments, which is faster.
    envs = make_vec_env(make_flat_env, 16, seed)
    started = cpu_seconds()
    model = PPO("MlpPolicy", envs, n_steps=128, seed=seed, device="cpu").learn(steps)
    seconds = round(cpu_seconds() - started)
    certificate = certify(model, make_flat_env, DELTA, STOCK_EPISODES.get(make_env, 100), seed, baselines=False)
    return certificate.to_dict() | {"steps": steps, "cpu_seconds": seconds}


def jobs(results):
    for make_env, _, _ in TUNED + HELD_OUT:
        for seed in seeds_of(make_env):
            yield f"suite/{make_env.__name__}_seed{seed}", partial(train_with_defaults, make_env, seed)
        yield f"suite/{make_env.__name__}_stock", partial(train_stock_ppo, results, make_env)
