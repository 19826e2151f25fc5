"""A run's budget, against a count that the environment keeps."""

import os
import re
import shutil
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from scipy.stats import binom

from saferl_dual import train
from saferl_dual.envs.registry import resolve
from saferl_dual.envs.step_count import StepBudget, spending
from saferl_dual.errors import InputError
from saferl_dual.runs.division import divide
from saferl_dual.runs.ledger import Ledger
from saferl_dual.runs.loading import complete_config
from saferl_dual.workflows.budget import PaidEpisodes
from saferl_dual.workflows.callback import Callback
from saferl_dual.workflows.evaluate import prepare_evaluation
from saferl_dual.workflows.policies import open_policy
from saferl_dual.workflows.specification.changes import named_changes
from saferl_dual.workflows.specification.question import specify
from tests.toys import Coin
from tests.workflows.counted import Counted, counted, limited

SMALL = {"delta": 0.2, "ppo": {"n_envs": 2, "n_steps": 32, "n_epochs": 1}}


def batch(tally):
    return gym.vector.SyncVectorEnv([partial(Counted, tally, 3, 7)] * 2)


def idle(observation):
    return np.zeros(1, np.float32)


@pytest.fixture(autouse=True)
def only_names_run_in_workers(monkeypatch):
    """Starting them would take most of the time."""
    monkeypatch.setattr("saferl_dual.runs.loading.resolve", lambda source, name, processes: resolve(source, name))


@pytest.fixture
def tally(tmp_path):
    path = tmp_path / "tally"
    path.touch()
    return str(path)


class Notes(Callback):
    def __init__(self):
        self.notes = []

    def on_note(self, message):
        self.notes.append(message)

    def steps_of_training(self):
        return int(re.search(r"([\d,]+) in training", self.notes[-1])[1].replace(",", ""))


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (limited, {}),
        (partial(Counted, shortest=2, longest=8), {}),
        (partial(limited, limit=6, shortest=6, longest=6), {"policy": {"action_repeat": 3}}),
        pytest.param(limited, {"controller": idle}, marks=pytest.mark.slow),
        pytest.param(limited, {"policy": {"action_repeat": 3}}, marks=pytest.mark.slow),
        pytest.param(batch, {}, marks=pytest.mark.slow),
        pytest.param("tests.workflows.counted:limited", {}, marks=pytest.mark.slow),
    ],
    ids=["fixed", "no limit", "repeat", "controller", "repeat past the end", "batch", "workers"],
)
def test_the_budget_is_never_exceeded_and_nearly_all_used(make, settings, tally, tmp_path):
    notes = Notes()
    settings = SMALL | settings
    run = train(make, env_kwargs={"tally": tally}, budget=1500, out=tmp_path / "run", _callback=notes, **settings)
    certificate = run.certificate
    assert 0.75 * 1500 < counted(tally) <= certificate.simulator_steps <= 1500
    assert certificate.simulator_steps > 0.9 * 1500
    if "policy" not in settings and make is not batch:
        assert certificate.simulator_steps == counted(tally)
    assert (certificate.verdict, certificate.sequential, certificate.unfinished_episodes) == ("met", False, 0)
    assert any(each.startswith("The budget is 1,500 simulator steps") for each in notes.notes)
    assert f"{certificate.simulator_steps:,} of the budget's 1,500" in notes.notes[-1]


def test_training_gets_the_steps_that_short_episodes_save(tally, tmp_path):
    make = partial(limited, tally, limit=50)
    notes = Notes()
    run = train(make, budget=1200, out=tmp_path / "run", _callback=notes, **SMALL)
    assert prepare_evaluation(run.path, named_changes(make)).config.steps < 500
    assert notes.steps_of_training() > 700
    assert counted(tally) <= 1200
    assert run.certificate.verdict == "met"
    assert prepare_evaluation(run.path, named_changes(make)).settings.episodes == run.certificate.episodes


def test_with_steps_training_takes_those_and_no_more(tally, tmp_path):
    notes = Notes()
    train(partial(limited, tally), budget=500, steps=200, out=tmp_path / "run", _callback=notes, **SMALL)
    assert notes.steps_of_training() == 192
    assert counted(tally) <= 500
    with pytest.raises(InputError, match="or lower --steps"):
        train(partial(limited, tally), budget=500, steps=490, out=tmp_path / "other", **SMALL)


@pytest.mark.parametrize(
    ("make", "settings"),
    [(limited, {}), (Counted, {}), pytest.param(limited, {"controller": idle}, marks=pytest.mark.slow)],
)
def test_a_budget_that_is_too_small_is_refused_with_the_least_that_does(make, settings, tally, tmp_path):
    start = partial(train, partial(make, tally), out=tmp_path / "run", **SMALL, **settings)
    with pytest.raises(InputError, match="too small") as refusal:
        start(budget=50)
    assert counted(tally) <= 6
    assert not (tmp_path / "run").exists()
    least = int(re.search(r"--budget (\d+)", str(refusal.value))[1])
    with pytest.raises(InputError, match="too small"):
        start(budget=least - 1)
    os.truncate(tally, 0)
    assert start(budget=least).certificate.verdict == "met"
    assert counted(tally) <= least


def test_even_the_first_episode_stays_within_the_budget(tally, tmp_path):
    with pytest.raises(InputError, match="not one episode has ended"):
        train(partial(Counted, tally), budget=3, out=tmp_path / "run", **SMALL)
    assert counted(tally) == 3


@pytest.mark.parametrize("after", [300, 900], ids=["in training", "in the certificate"])
@pytest.mark.parametrize("is_killed", [pytest.param(False, marks=pytest.mark.slow), True])
def test_a_resumed_run_knows_the_steps_that_were_lost(after, is_killed, tally, tmp_path):
    class Interrupted(gym.Wrapper):
        def step(self, action):
            if counted(tally) == after and not (tmp_path / "killed").exists():
                # A copy of the folder at this moment is what a kill would leave.
                shutil.copytree(tmp_path / "run", tmp_path / "killed")
                raise KeyboardInterrupt
            return super().step(action)

    def make():
        return Interrupted(limited(tally))

    with pytest.raises(KeyboardInterrupt):
        train(make, budget=1000, out=tmp_path / "run", **SMALL)
    path = tmp_path / ("killed" if is_killed else "run")
    certificate = train(make, resume=path).certificate
    assert 900 < counted(tally) <= certificate.simulator_steps <= 1000
    assert certificate.verdict == "met"

    spent = counted(tally)
    assert train(make, resume=path).certificate.constraints == certificate.constraints
    assert counted(tally) == spent


class LongFailures(Coin):
    """An episode that collides lasts 30 steps, and any other one step."""

    def step(self, action):
        observation, reward, _, _, info = super().step(action)
        if self.clock == 1:
            self.length = 30 if info["cost"] else 1
        return observation * 0, reward, False, self.clock >= self.length, info


def test_episodes_that_the_budget_cuts_off_count_as_failures():
    """The budget ends in the first failure, so the finished episodes are all clean."""
    question = specify(open_policy(idle), named_changes(partial(LongFailures, risk=0.1), delta=0.1))
    cut_verdicts = []
    for seed in range(12):
        plan = question.certification(19, sequential=False, seed=seed)
        ledger = Ledger(25)
        with spending(ledger):
            try:
                table, results, _ = plan.test(source=PaidEpisodes(ledger, plan.policy))
            except InputError:
                continue
        if len(table) < 19:
            assert not table.cost.any()
            cut_verdicts.append(results["collision"].verdict)
            # The exact upper bound, had all the other episodes failed.
            assert binom.cdf(19 - len(table), 19, results["collision"].upper) == pytest.approx(0.05)
    assert set(cut_verdicts) == {"undecided"}


def test_a_budget_refuses_a_step_before_it_is_taken():
    budget = StepBudget(10)
    with budget.keeping(4), pytest.raises(InputError, match="has run out"):
        budget.spend(7)
    budget.spend(10)
    assert budget.left == 0


@pytest.mark.parametrize(
    ("budget", "length", "episodes"), [(20_000, 200, 59), (60_000, 200, 93), (300_000, 1000, 93), (10**6, 30, 991)]
)
def test_the_division_and_the_target_suit_the_certificate(budget, length, episodes):
    settings = {"task": "tests.toys:Coin", "delta": 0.05, "budget": budget, "episode_length": length}
    config = complete_config(settings, source=Coin)
    division = divide(config, length)
    assert (division.episodes, division.training) == (episodes, config.steps)
    assert sum(vars(division).values()) - episodes == budget

    allowed = max(count for count in range(episodes) if binom.cdf(count, episodes, 0.05) <= 0.05)
    assert binom.cdf(allowed, episodes - 1, 0.05) > 0.05
    assert binom.cdf(allowed, episodes, config.target) == pytest.approx(0.9, abs=0.02)
    assert complete_config(config.to_dict(), source=Coin) == config
    assert complete_config(settings | {"target": 0.04}, source=Coin).target == 0.04


def test_a_cost_limit_gets_a_certificate_that_its_target_passes():
    settings = {"task": "tests.toys:Coin", "cost_limit": 25, "worst_cost": 1000, "episode_length": 1000}
    config = complete_config(settings | {"budget": 500_000}, source=Coin)
    division = divide(config, 1000)
    assert division.training > 300_000
    [requirement] = config.all_requirements.values()
    assert requirement.judge(np.full(division.episodes, config.target), 0.95).verdict == "met"
    # No valid test does with fewer: a cost of 1,000 in 2.5% of the episodes would go unseen too often.
    assert 0.975**118 > 0.05 > 0.975**119
    assert [requirement.judge(np.zeros(count), 0.95).verdict for count in (118, 119)] == ["undecided", "met"]
