import json

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.stats import beta
from stable_baselines3.common.monitor import Monitor, load_results
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

from saferl_dual import InputError, certify_log
from tests.conftest import ROOT
from tests.workflows.logs import counts, episode_log

HITS = [number in (7, 90) for number in range(120)]
FRAME = episode_log(120).assign(cost=np.array(HITS, int))


def log(tmp_path, yes="1", no="0", separator=",", before="", after="", encoding="utf-8", name="collided"):
    rows = [f"{number}{separator}{yes if hit else no}" for number, hit in enumerate(HITS)]
    path = tmp_path / "log.csv"
    path.write_text("\n".join([f"{before}episode{separator}{name}", *rows, after]), encoding=encoding)
    return path


def with_lines(tmp_path, columns, lines, place=120):
    """The frame as a file, with these lines in front of the row at `place`."""
    header, *rows = FRAME[columns.split()].to_csv(index=False).splitlines()
    path = tmp_path / "log.csv"
    path.write_text("\n".join([header, *rows[:place], *lines, *rows[place:], ""]))
    return path


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"yes": "TRUE", "no": "FALSE", "encoding": "utf-8-sig"},
        {"yes": " Yes", "no": "no ", "separator": "\t", "encoding": "utf-16"},
        {"yes": "0,25", "no": "0,0", "separator": ";", "name": "Collided"},
        {"yes": "WAHR", "no": "FALSCH", "separator": ";", "before": "Trials in hall 2\n\n", "after": ";\n\n"},
        {"yes": "1e-9", "after": "Total,2e-9"},
    ],
)
def test_a_log_as_people_save_it(tmp_path, form):
    result = certify_log(log(tmp_path, **form), 0.05, "collided", episodes=120)
    assert (result.episodes, result.collisions, result.verdict) == (120, 2, "undecided")
    assert result.upper == approx(beta.ppf(0.95, 3, 118))
    assert "independent" in result.warnings[0]


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({"yes": ""}, "line 9"),
        ({"yes": "maybe"}, "maybe"),
        ({"yes": "-1"}, "0 or more"),
        ({"yes": "nan"}, "line 9"),
        ({"name": "colided"}, "colided"),
        ({"after": "7,0"}, "more than once"),
    ],
)
def test_what_is_unclear_is_never_a_clean_episode(tmp_path, form, message):
    with pytest.raises(InputError, match=message):
        certify_log(log(tmp_path, **form), 0.05, "collided")


@pytest.mark.parametrize(
    ("columns", "lines", "place"),
    [
        ("cost", ['""'], 50),
        ("cost", ['""'], 120),
        ("cost", [""], 50),
        ("cost", [" "], 0),
        ("cost", ["", ""], 120),
        ("steps cost", [","], 120),
    ],
)
def test_a_blank_row_may_be_an_episode(tmp_path, columns, lines, place):
    with pytest.raises(InputError, match=f"Line {place + 2} .* is blank"):
        certify_log(with_lines(tmp_path, columns, lines, place), 0.05)


@pytest.mark.parametrize("place", [0, 50, 120])
@pytest.mark.parametrize(
    ("columns", "lines"),
    [
        ("episode cost", ["Total,2", "Mean,0.0167"]),
        ("episode cost", ["count,120", "mean,0.02", "std,0.1", "min,0", "25%,0", "50%,0", "75%,0", "max,1"]),
        ("episode map cost", ["Subtotal hall 2,,0"]),
        ("episode map cost", [",Total,2"]),
        ("date cost", ["Durchschnitt,0.02"]),
        ("map cost", ["Grand Total,2"]),
        ("cost steps", ["2,Sum:"]),
    ],
)
def test_a_summary_is_left_out_wherever_it_stands(tmp_path, columns, lines, place):
    result = certify_log(with_lines(tmp_path, columns, lines, place), 0.5)
    assert (result.episodes, result.collisions) == (120, 2)
    assert f"line {place + 2}" in result.warnings[1]


@pytest.mark.parametrize(
    ("columns", "line", "place"),
    [
        ("episode cost", ",0", 50),
        ("episode cost", "Yhteensä,2", 120),
        ("map cost", "depot total,0", 50),
        ("map cost", "average,0.02", 50),
        ("episode cost", "7140,2", 50),
        ("episode cost", "59.5,0.0166667", 120),
        ("cost", "2", 120),
        ("cost", "0.0167", 120),
        ("episode cost", "Total,5", 120),
    ],
)
def test_what_may_be_a_summary_is_refused(tmp_path, columns, line, place):
    with pytest.raises(InputError, match=f"line {place + 2} "):
        certify_log(with_lines(tmp_path, columns, [line], place), 0.05)


@pytest.mark.parametrize("columns", [("episode", "level", "cost"), ("level", "cost"), ("episode", "note", "cost")])
def test_an_episode_is_not_taken_for_a_summary(columns):
    whole = {
        "episode": [1, 2, 3],
        "level": ["average", "easy", "average"],
        "note": ["", "", "total"],
        "cost": [0, 0, 1],
    }
    assert counts({name: whole[name] for name in columns}) == (3, 1)


@pytest.mark.parametrize(
    ("column", "repeated"),
    [
        ("episode", [30]),
        ("id", [30]),
        ("seed", [30]),
        ("started", [30]),
        ("return", [30]),
        ("distance", range(120)),
        ("steps", range(20, 40)),
    ],
)
def test_repeated_rows_are_refused(column, repeated):
    frame = pd.concat([FRAME, FRAME.iloc[list(repeated)]], ignore_index=True)[[column, "cost"]]
    with pytest.raises(InputError, match="repeats line"):
        certify_log(frame, 0.05)


SMALL = FRAME[["episode", "map", "cost"]]
FRAMES = {
    **{layout: SMALL.to_dict(layout) for layout in ("dict", "list", "series", "split", "tight", "records", "index")},
    "json": json.loads(SMALL.to_json()),
    "series": SMALL.cost,
    "unnamed series": pd.Series(HITS),
    "series as a dict": SMALL.cost.to_dict(),
    "list": HITS,
    "arrays": {"cost": np.array(HITS)[:, None], "observations": np.zeros((120, 3))},
    "structured array": SMALL.to_records(),
    "named tuples": SMALL.itertuples(),
    "columns in two orders": {"episode": SMALL.episode, "cost": SMALL.cost[::-1]},
    "total in the index": pd.concat([SMALL[["cost"]], pd.DataFrame({"cost": [2]}, ["Total"])]),
}


@pytest.mark.parametrize("name", FRAMES)
def test_a_log_in_memory(name):
    assert counts(FRAMES[name]) == (120, 2)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame({"cost": [0, None]}), "line 2"),
        (pd.DataFrame({"cost": []}), "no rows"),
        (pd.DataFrame([[0, 1]], columns=["cost", "cost"]), "2 columns named"),
        ({}, "no rows"),
        ({"cost": 0}, "is a int"),
        ({"cost": "0001"}, "is a str"),
        ({"cost": [0, 0], "map": ["a"]}, "has 1 rows"),
        ({"map": {0: "a", 1: "b"}, "cost": {0: 0}}, "line 2"),
        ({"cost": [[0, 1], [0, 0]]}, "line 1"),
        ([{"cost": 0}, {"map": "a"}], "line 2"),
        ([{"cost": 0}, 0], "Row 2"),
        (None, "not a NoneType"),
    ],
)
def test_a_bad_frame_is_refused(frame, message):
    with pytest.raises(InputError, match=message):
        certify_log(frame, 0.05)


class Bumps(gym.Env):
    """Every fourth episode has a cost, on the second of its five steps."""

    observation_space = action_space = gym.spaces.Discrete(2)
    episode = -1

    def reset(self, *, seed=None, options=None):
        self.episode += 1
        self.steps = 0
        self.total = 0.0
        return 0, {}

    def step(self, action):
        self.steps += 1
        cost = float(self.steps == 2 and self.episode % 4 == 0)
        self.total += cost
        return 0, 1.0, False, self.steps == 5, {"cost": cost, "episode_cost": self.total}


def monitor_file(folder, wrapper, keys):
    path = str(folder / "monitor.csv")
    if wrapper is Monitor:
        envs = DummyVecEnv([lambda: Monitor(Bumps(), path, info_keywords=keys)])
    else:
        envs = VecMonitor(DummyVecEnv([Bumps] * 2), path, info_keywords=keys)
    envs.reset()
    for _ in range(120 * 5 // envs.num_envs):
        envs.step(np.zeros(envs.num_envs, int))
    envs.close()
    return path


@pytest.mark.parametrize("wrapper", [Monitor, VecMonitor])
def test_a_monitor_file(tmp_path, wrapper):
    path = monitor_file(tmp_path, wrapper, ("cost", "episode_cost"))
    for source in (path, load_results(str(tmp_path))):
        assert counts(source, cost="episode_cost") == (120, 30)
        assert certify_log(source, 0.5, "episode_cost").verdict == "met"
        last_steps = certify_log(source, 0.05)
        assert (last_steps.collisions, last_steps.verdict) == (0, "undecided")
        assert "only the last step" in last_steps.warnings[1]
        assert certify_log(source, 0.05, row_per_episode=True).verdict == "met"


def test_monitor_files_that_were_joined_and_edited(tmp_path):
    text = '#{"t_start": 1.5, "env_id": null}\nR,L,T,cost\n'
    (tmp_path / "log.csv").write_text(f"{text}4,9,0.1,0\n5,8,0.2,1\n,,,\n{text}3,7,0.1,0\n")
    result = certify_log(tmp_path / "log.csv", 0.05)
    assert (result.episodes, result.collisions, result.upper) == (3, 1, 1.0)


def test_a_monitor_file_with_no_cost(tmp_path):
    with pytest.raises(InputError, match="info_keywords"):
        certify_log(monitor_file(tmp_path, Monitor, ()), 0.05)


def test_a_log_that_is_judged_after_every_episode_stays_within_its_level():
    """Each verdict depends on the two counts alone, so one call tells when a log with k collisions becomes met."""
    delta = 0.1
    length = 250

    def met_from(collisions):
        return collisions + 1 + certify_log([1] * collisions + [0], delta).more_episodes

    collisions = (np.random.default_rng(0).random((4000, length)) < 1.001 * delta).cumsum(1)
    seen = np.arange(1, length + 1)
    first_met = np.array([met_from(count) for count in range(16)])
    assert first_met[-1] > length
    ever_met = (seen >= first_met[collisions.clip(max=15)]).any(1)
    assert 0.005 < ever_met.mean() <= 0.05

    most_for_fixed_count = np.array([(beta.ppf(0.95, np.arange(n) + 1, n - np.arange(n)) <= delta).sum() for n in seen])
    assert (collisions < most_for_fixed_count).any(1).mean() > 0.15


@pytest.mark.parametrize("options", [{}, {"sequential": True}, {"episodes": 400}])
def test_the_further_episodes_are_just_enough(options):
    def judged(more):
        return certify_log(HITS + [False] * more, 0.05, **options)

    more = judged(0).more_episodes
    assert judged(more - 1).verdict == "undecided"
    assert (judged(more).verdict, judged(more).more_episodes) == ("met", 0)


def test_a_log_of_another_length_than_was_fixed():
    shorter = certify_log(HITS, 0.2, episodes=130)
    assert shorter.upper == approx(beta.ppf(0.95, 13, 118))
    assert shorter.lower == approx(beta.ppf(0.05, 2, 129))
    assert certify_log(HITS, 0.01, episodes=130).more_episodes is None
    with pytest.raises(InputError, match="first 100"):
        certify_log(HITS, 0.2, episodes=100)


def test_the_command(tmp_path, cli):
    words = "evaluate", "--log", log(tmp_path), "--cost", "collided", "--delta"
    status, out, _ = cli(*words, 0.05)
    assert status == 4
    assert "more episodes with no collision" in out
    status, out, _ = cli(*words, 0.06, "--episodes", 120, "--json")
    assert (status, json.loads(out)["verdict"]) == (0, "met")
    assert cli(*words, 0.06)[0] == cli(*words, 0.06, "--sequential")[0] == 4
    assert cli(*words, 0.0001)[0] == 3
    assert cli(*words[:-1])[0] == cli(*words, 0.1, "--seed", 5)[0] == 2
    assert cli(*words, 0.1, "--episodes", 120, "--sequential")[0] == 2


def test_the_example_is_met():
    assert certify_log(ROOT / "examples/episodes.csv", 0.05, "collided").verdict == "met"


def test_shuffled_steps_are_known_by_an_id_that_repeats():
    trips = np.random.default_rng(0).permutation(np.repeat(np.arange(40), 50))
    with pytest.raises(InputError, match="trip_id"):
        certify_log({"trip_id": trips, "collided": np.arange(2000) % 97 == 0}, 0.05, "collided")
