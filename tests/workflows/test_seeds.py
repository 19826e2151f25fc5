"""Several seeds in one folder, and what picking one of them costs."""

import csv
import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy import stats

from saferl_dual import InputError, train, train_seeds
from saferl_dual.evaluation.episodes import recorded
from saferl_dual.evaluation.table import Episodes
from saferl_dual.runs.curves import curve_of
from saferl_dual.runs.division import divide
from saferl_dual.runs.loading import complete_config
from saferl_dual.workflows.callback import Callback
from saferl_dual.workflows.policies import open_policy
from saferl_dual.workflows.specification.changes import named_changes
from saferl_dual.workflows.specification.question import specify
from tests.toys import Coin, Corridor

SMALL = {"delta": 0.3, "budget": 600, "ppo": {"n_steps": 64, "n_epochs": 1}}


class InterruptsTheSecond(Callback):
    def on_start(self, config, seconds):
        self.seed = config.seed

    def on_rollout(self, row):
        if self.seed == 1 and row["steps"] > 100:
            raise KeyboardInterrupt


def test_seeds_are_resumed_summarised_and_drawn(tmp_path):
    out = tmp_path / "seeds"
    start = partial(train_seeds, Corridor(horizon=3, danger=0.05), out=out, **SMALL)
    with pytest.raises(KeyboardInterrupt):
        start(3, _callback=InterruptsTheSecond())
    first = (out / "runs/seed0/run.json").stat().st_mtime_ns
    with pytest.raises(InputError, match="holds the seeds 0 to 2"):
        start(4)
    with pytest.raises(InputError, match="another delta"):
        start(3, delta=0.2)
    with pytest.raises(InputError, match="has a run for each seed"):
        train(resume=out)

    seeds = start(3)
    assert (out / "runs/seed0/run.json").stat().st_mtime_ns == first
    summary = json.loads((out / "seeds.json").read_text())
    assert summary == seeds.summary
    certificates = [run.certificate for run in seeds.runs]
    assert [each.seed for each in certificates] == [0, 1, 2]
    assert all(500 < each.simulator_steps <= 600 for each in certificates)
    assert summary["mean_return"]["iqm"] == pytest.approx(np.mean([each.mean_return for each in certificates]))

    for each in certificates:
        failures = round(each.estimate * each.episodes)
        assert stats.binom.cdf(failures, each.episodes, each.upper) == pytest.approx(0.05)
        assert stats.binom.cdf(failures, each.episodes, each.if_picked.upper) == pytest.approx(0.05 / 3)
    returns = [each.mean_return for each in certificates if each.if_picked.verdict == "met"]
    assert seeds.recommended.certificate.mean_return == max(returns)

    rows = list(csv.DictReader((out / "curves.csv").read_text().splitlines()))
    assert {row["quantity"] for row in rows} == {"return", "risk", "failures"}
    assert [int(rows[-1][f"seed{each.seed}"]) for each in certificates] == [
        each.training_failures["collision"] for each in certificates
    ]
    assert (out / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_bad_input_leaves_no_folder(tmp_path):
    out = tmp_path / "seeds"
    with pytest.raises(InputError, match="for a seed that is picked from 5"):
        train_seeds(Coin(), 5, out=out, delta=0.05, budget=100)
    with pytest.raises(InputError, match="seeds"):
        train_seeds(Coin(), 1, out=out, delta=0.05)
    with pytest.raises(InputError, match="train_seeds"):
        train(Coin(), seeds=5, out=out, delta=0.05)
    assert not out.exists()


def test_a_budget_pays_for_the_stricter_test():
    settings = {"task": "tests.toys:Coin", "delta": 0.05, "budget": 21_000, "episode_length": 200}
    config = complete_config(settings | {"certificate": {"candidates": 5}}, source=Coin())
    assert divide(config, 200).episodes == 90
    assert 0.95**90 < 0.05 / 5 < 0.95**89


@pytest.mark.parametrize("sequential", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_best_of_several_unsafe_policies_is_seldom_met_if_picked(sequential):
    """Each fails exactly as often as the bound allows, which is the hardest case."""
    candidates = 6
    question = specify(open_policy(lambda _: np.zeros(1)), named_changes(Coin, delta=0.2, confidence=0.7))
    single = replace(question.certification(60, sequential, seed=0), baselines=False)
    plan = replace(single, candidates=candidates)
    rng = np.random.default_rng(0)
    met = []
    for trial in range(150):
        rows = np.zeros((60, 7))
        rows[:, 0] = 1
        rows[:, 3] = rng.random(60) < 0.2
        source = recorded(Episodes(rows, False, 1, 1, first_seed=0, randomness=None))
        certificate, _ = plan.run(source=source)
        met.append([certificate.verdict == "met", certificate.if_picked.verdict == "met"])
        if trial < 20:
            assert certificate.constraints == single.run(source=source)[0].constraints
    own, if_picked = np.reshape(met, (-1, candidates, 2)).any(1).mean(0)
    assert if_picked <= 0.3 < own


def test_a_curve_averages_rollouts_and_keeps_the_last_value_of_a_short_run():
    def metrics(steps, values):
        # The last row is a validation's.
        columns = {"steps": [*steps, 5], "multiplier": [1] * len(steps) + [np.nan], "return": [*values, np.nan]}
        return {name: np.array(column, float) for name, column in columns.items()}

    runs = [metrics([20, 40, 60], [np.nan, 2, 3]), metrics([10, 20, 30], [4, 6, 7])]
    curve = curve_of(runs, "return", 0.95)
    np.testing.assert_array_equal(curve.seeds, [[np.nan, 5], [2, 7], [3, 7]])
    np.testing.assert_array_equal(curve.aggregates, [[np.nan] * 3, [4.5, 2, 7], [5, 3, 7]])
    assert curve_of(runs, "return", 0.95, is_total=True).seeds[0, 1] == 6


@pytest.mark.slow
def test_the_command_trains_seeds_side_by_side(cli, tmp_path):
    sizes = ["--budget", 1500, "--set", "ppo.n_envs=2", "--set", "ppo.n_steps=64"]
    words = ["train", "tests.toys:Corridor", "--delta", 0.3, "--seeds", 2, "--seed", 7, "--out", tmp_path, *sizes]
    status, out, err = cli(*words, "--jobs", 2)
    assert status == 0
    assert "is for each, so they take up to 3,000 in all" in err
    assert "Interquartile means of 2 seeds" in out
    status, out, err = cli(*words, "--json")
    assert "Finished already: 2" in err
    assert [each["seed"] for each in json.loads(out)["runs"]] == [7, 8]
