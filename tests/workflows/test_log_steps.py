"""Logs with a row for each step are refused with flags that work, and logs of episodes are not."""

import re

import numpy as np
import pandas as pd
import pytest

from saferl_dual import InputError, certify_log
from tests.workflows.logs import counts, episode_log, step_log

STEPS = step_log()
EVEN = step_log(length=20)
PARALLEL = step_log(workers=4)
LOCKSTEP = step_log(workers=4, length=20)
EPISODES = episode_log()
UNIX = 1_700_000_000


def form(log, **columns):
    """The log's cost, beside columns that are named by the keywords."""
    return pd.DataFrame({**columns, "cost": log.cost})


def advised_options(log):
    with pytest.raises(InputError, match=r"look like steps.*--group-by") as refusal:
        certify_log(log, 0.05)
    advice = re.search(r"probably with (.*?)(?:, or else| \(in)", str(refusal.value))[1]
    options = {}
    for flag, name in re.findall(r"--([\w-]+) ('[^']*'|\S+)", advice):
        options.setdefault(flag.replace("-", "_"), []).append(name.strip("'"))
    if "step" in options:
        [options["step"]] = options["step"]
    return options


GROUPABLE = {
    "lerobot": form(
        STEPS, timestamp=STEPS.step / 30, frame_index=STEPS.step, episode_index=STEPS.episode, index=STEPS.tick
    ),
    "rllib": form(PARALLEL, eps_id=PARALLEL.episode + 9 * 10**17, t=PARALLEL.step, agent_index=0, dones=PARALLEL.done),
    "d4rl": form(
        STEPS,
        rewards=STEPS.noise,
        terminals=STEPS.done & (STEPS.episode % 3 == 0),
        timeouts=STEPS.done & (STEPS.episode % 3 > 0),
    ),
    "done alone": form(STEPS, done=STEPS.done),
    "done in Finnish": form(STEPS, loppu=STEPS.done),
    "step alone": form(EVEN, step=EVEN.step),
    "steps from 1": form(EVEN, steps=EVEN.step + 1),
    "counter in Finnish": form(EVEN, askel=EVEN.step),
    "clock that restarts": form(EVEN, aika=0.05 * EVEN.step + 0.001 * EVEN.noise.clip(-2, 2)),
    "id in Finnish": form(EVEN, ajo=EVEN.episode),
    "file names": form(EVEN, bag=[f"hall_{number}.bag" for number in EVEN.episode]),
    "seed as id": form(EVEN, seed=EVEN.episode * 7919, reward=EVEN.noise),
    "days of a simulation": form(EVEN, episode=EVEN.episode, day=EVEN.step),
    "interleaved ids": form(LOCKSTEP, ajo=LOCKSTEP.episode),
    "interleaved episodes": form(PARALLEL, episodeId=PARALLEL.episode, done=PARALLEL.done),
    "robot and episode": form(LOCKSTEP, robot=LOCKSTEP.worker, episode=LOCKSTEP.episode_of_worker, t=LOCKSTEP.step),
    "run and episode": form(EVEN, run=EVEN.episode // 10, episode=EVEN.episode % 10),
    "ids that restart": form(EVEN, episode=EVEN.episode % 10, step=EVEN.step),
    "environments and done": form(PARALLEL, env=PARALLEL.worker, done=PARALLEL.done),
    "unnamed environments": form(PARALLEL, a=PARALLEL.worker, b=PARALLEL.step, done=PARALLEL.done),
    "length on every step": form(EVEN, ajo=EVEN.episode, length=20, x=EVEN.x),
    "index of levels": STEPS.set_index(["episode", "step"])[["done", "cost"]],
}


@pytest.mark.parametrize("name", GROUPABLE)
def test_the_advised_flags_give_the_true_episodes(name):
    log = GROUPABLE[name]
    assert counts(log, **advised_options(log)) == (40, 20)


NOT_GROUPABLE = {
    "rosbag": form(STEPS, **{"%time": UNIX * 10**9 + STEPS.tick * 10**8 + (STEPS.noise * 1e6).astype(int)}),
    "tensorboard": form(STEPS, **{"Wall time": UNIX + 40.0 * STEPS.tick + STEPS.noise, "Step": STEPS.tick}),
    "text times": form(STEPS, a=pd.Timestamp("2025-01-01") + pd.to_timedelta(STEPS.tick * 100, "ms")),
    "whole seconds": form(STEPS, a=pd.Timestamp("2025-01-01") + pd.to_timedelta(STEPS.tick // 10, "s")),
    "every five seconds": form(STEPS, a=pd.Timestamp("2025-01-01") + pd.to_timedelta(STEPS.tick * 5, "s")),
    "milliseconds": form(STEPS, a=STEPS.tick * 50),
    "fixed period": form(STEPS, a=STEPS.tick * 0.02),
    "position alone": form(STEPS, a=np.sin(STEPS.tick / 9)),
    "interleaved positions": form(PARALLEL, a=PARALLEL.worker.map("wxyz".__getitem__), b=PARALLEL.x),
    "replay buffer": form(STEPS, action_0=STEPS.noise).sample(frac=1, random_state=0),
    "counters that take turns": form(PARALLEL, a=PARALLEL.step),
    "ends that come together": form(LOCKSTEP, a=LOCKSTEP.done),
    "one episode": form(STEPS, episode=3),
    "joined frames": STEPS.set_index(STEPS.step.to_numpy())[["cost"]],
    "lasting contacts": pd.DataFrame({"cost": STEPS.cost.rolling(4, min_periods=1).max()}),
}


@pytest.mark.parametrize("name", NOT_GROUPABLE)
def test_steps_are_refused_until_stated_to_be_episodes(name):
    log = NOT_GROUPABLE[name]
    with pytest.raises(InputError, match=r"--group-by.*--row-per-episode"):
        certify_log(log, 0.05)
    assert counts(log, row_per_episode=True) == (len(log), log.cost.sum())


def test_the_ticks_of_parallel_environments_are_not_advised_as_episodes():
    with pytest.raises(InputError, match="Name the episode's id with --group-by COLUMN"):
        certify_log(form(PARALLEL, a=PARALLEL.tick), 0.05)


@pytest.mark.parametrize("order", [None, "scenario", "map", "operator"])
def test_an_ordinary_log_is_judged_with_any_of_its_columns(order):
    log = EPISODES.sort_values(order, kind="stable") if order else EPISODES
    log = log.reset_index(drop=True)
    for name in log.columns[:-1]:
        kept = dict.fromkeys([order or name, name, "cost"])
        assert counts(log[list(kept)]) == (200, EPISODES.cost.sum()), name
    assert counts(log) == (200, EPISODES.cost.sum())


NUMBER = EPISODES.episode
ORDINARY = {
    "trials of each map": form(EPISODES, map=NUMBER // 20, trial=NUMBER % 20),
    "maps of each trial": form(EPISODES, trial=NUMBER // 4, map=NUMBER % 4),
    "seeds of each hall": form(EPISODES, halli=(NUMBER // 50).map("abcd".__getitem__), seed=NUMBER % 50),
    "training seeds": form(EPISODES, seed=NUMBER // 40, length=EPISODES.steps),
    "two sessions": form(EPISODES, episode=NUMBER % 100, steps=EPISODES.steps, reward=EPISODES["return"]),
    "a sweep": form(EPISODES, friction=NUMBER // 20 / 10),
    "every five minutes": form(EPISODES, time=pd.Timestamp("2025-01-01") + pd.to_timedelta(NUMBER * 5, "min")),
    "both endings": form(EPISODES, terminated=~EPISODES.timeout, truncated=EPISODES.timeout),
    "steps so far": form(EPISODES, episode=NUMBER, timestep=1000 * NUMBER),
    "sorted by outcome": EPISODES.sort_values("cost")[["map", "cost"]],
    "sorted by length": EPISODES.sort_values("steps")[["steps", "cost"]].reset_index(drop=True),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_patterns_of_ordinary_logs_are_not_taken_for_steps(name):
    assert counts(ORDINARY[name]) == (200, EPISODES.cost.sum())


@pytest.mark.parametrize(
    ("log", "options", "message"),
    [
        (EVEN, {"group_by": "step"}, "counts steps.*--group-by"),
        (form(EVEN, row=EVEN.tick, t=EVEN.step), {"group_by": "row"}, "most groups have one row"),
        (form(STEPS, done=STEPS.done), {"group_by": "done"}, "--done done"),
        (GROUPABLE["run and episode"], {"group_by": "episode"}, "--group-by run --group-by episode"),
        (GROUPABLE["run and episode"], {"group_by": "run"}, "'episode' changes within"),
        (GROUPABLE["ids that restart"], {"group_by": "episode"}, "starts again.*--step step"),
        (GROUPABLE["environments and done"], {"done": "done"}, "--group-by env --done done"),
        (GROUPABLE["environments and done"], {"group_by": "env"}, "second end"),
        (GROUPABLE["d4rl"], {"done": "terminals"}, "--done terminals --done timeouts"),
        (form(PARALLEL, t=PARALLEL.step), {"step": "t"}, "does not give the episodes"),
        (STEPS.sample(frac=1, random_state=0), {"group_by": "episode", "done": "done"}, "does not give the episodes"),
        (form(STEPS, done=STEPS.step > 12), {"done": "done"}, "right after another end"),
        (form(STEPS, episode=STEPS.episode.where(STEPS.step == 0)), {"group_by": "episode"}, "Line 2 .* is blank"),
        (pd.concat([STEPS, STEPS])[["x", "done", "cost"]], {"done": "done"}, "repeats the one on line 1"),
        (STEPS.assign(cost=STEPS.cost.cumsum()), {"group_by": "episode"}, "running total"),
        (STEPS.assign(cost=STEPS.cost.cummax()), {"group_by": "episode"}, "running total"),
        (STEPS, {"group_by": "epsiode"}, "Did you mean 'episode'"),
        (form(STEPS, episode=STEPS.episode.where(STEPS.tick > 0, "Yhteensä")), {"group_by": "episode"}, "no number"),
        (STEPS, {"group_by": 3}, "a column's name"),
        (STEPS, {"done": "x"}, "other values than"),
        (STEPS, {"group_by": "episode", "row_per_episode": True}, "Leave them"),
    ],
)
def test_a_wrong_grouping_is_refused(log, options, message):
    with pytest.raises(InputError, match=message):
        certify_log(log, 0.05, **options)


@pytest.mark.parametrize(
    "log",
    [
        STEPS,
        PARALLEL,
        STEPS.sample(frac=1, random_state=0),
        pd.concat([STEPS, STEPS.tail(1)]),
        STEPS.assign(cost=STEPS.groupby("episode").cost.cumsum()),
        STEPS.assign(cost=STEPS.groupby("episode").cost.transform("sum") * 2.5),
        STEPS.assign(phase=STEPS.step % 4),
        PARALLEL.assign(part=PARALLEL.tick // 10).sort_values(["part", "worker", "tick"]),
    ],
)
def test_grouping_by_the_id(log):
    assert counts(log, group_by="episode") == (40, 20)


@pytest.mark.parametrize("columns", [["episode", "done", "cost"], ["episode", "cost"]])
def test_a_last_episode_that_is_cut_off_counts_only_if_it_collided(columns):
    def cut(episode):
        return STEPS[STEPS.tick <= STEPS.tick[STEPS.episode == episode].min() + 9][columns]

    assert counts(cut(39), group_by="episode") == (39, 20)
    assert counts(cut(38), group_by="episode") == (39, 20)


def test_episodes_that_still_run_cannot_make_it_met():
    """Half of 400 environments arrive at once. The others still run, and may yet all collide."""
    rows = [(env, step, step == 2 and env % 2 == 0, 0) for step in range(6) for env in range(400)]
    log = pd.DataFrame(rows, columns=["env", "step", "done", "cost"]).query("step <= 2 or env % 2 == 1")
    result = certify_log(log, 0.05, group_by="env", done="done")
    assert (result.episodes, result.verdict) == (200, "undecided")
    assert result.upper > 0.5


def test_the_flags_of_the_command(tmp_path, cli):
    GROUPABLE["robot and episode"].to_csv(tmp_path / "log.csv", index=False)
    words = "evaluate", "--log", tmp_path / "log.csv", "--delta", 0.05
    status, _, error = cli(*words)
    assert status == 2
    assert "--group-by robot --group-by episode" in error
    for flags in ("--group-by robot --group-by episode", "--group-by robot --step t"):
        status, out, _ = cli(*words, *flags.split())
        assert status == 3
        assert "20 of 40 episodes" in out
