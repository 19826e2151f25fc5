import json

import pandas as pd
import pytest
from pytest import approx
from scipy.stats import beta

from saferl_dual import InputError, certify_log

HITS = [number in (7, 90) for number in range(120)]


def log(tmp_path, yes="1", no="0", separator=",", before="", after="", encoding="utf-8", name="collided"):
    rows = [f"{number}{separator}{yes if hit else no}" for number, hit in enumerate(HITS)]
    (path := tmp_path / "log.csv").write_text(
        "\n".join([f"{before}episode{separator}{name}", *rows, after]), encoding=encoding
    )
    return path


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"yes": "TRUE", "no": "FALSE", "encoding": "utf-8-sig"},
        {"yes": " Yes", "no": "no ", "separator": "\t", "encoding": "utf-16"},
        {"yes": "0,25", "no": "0,0", "separator": ";", "name": "Collided"},
        {"yes": "WAHR", "no": "FALSCH", "separator": ";", "before": "Trials in hall 2\n\n", "after": ";\n\n"},
        {"yes": "1e-9", "after": "Total,2"},
    ],
)
def test_a_log_as_people_save_it(tmp_path, form):
    result = certify_log(log(tmp_path, **form), 0.05, "collided")
    assert (result.episodes, result.collisions, result.verdict) == (120, 2, "undecided")
    assert result.upper == approx(beta.ppf(0.95, 3, 118))
    assert "independent" in result.warnings[0]


@pytest.mark.parametrize("columns", [("episode", "level", "cost"), ("level", "cost")])
def test_a_last_episode_is_not_taken_for_a_summary(columns):
    whole = {"episode": [1, 2, 3], "level": ["average", "easy", "average"], "cost": [0, 0, 1]}
    result = certify_log({name: whole[name] for name in columns}, 0.05)
    assert (result.episodes, result.collisions) == (3, 1)


@pytest.mark.parametrize("sequential", [False, True])
def test_the_further_episodes_are_just_enough(sequential):
    def verdict(more):
        return certify_log(pd.DataFrame({"cost": HITS + [False] * more}), 0.05, sequential=sequential)

    more = verdict(0).more_episodes
    assert [verdict(more - 1).verdict, verdict(more).verdict, verdict(more).more_episodes] == ["undecided", "met", 0]


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({"yes": ""}, "line 9"),
        ({"yes": "maybe"}, "maybe"),
        ({"yes": "-1"}, "0 or more"),
        ({"yes": "nan"}, "line 9"),
        ({"name": "colided"}, "colided"),
        ({"after": "7,1"}, "more than once"),
    ],
)
def test_what_is_unclear_is_never_a_clean_episode(tmp_path, form, message):
    with pytest.raises(InputError, match=message):
        certify_log(log(tmp_path, **form), 0.05, "collided")


@pytest.mark.parametrize("frame", [pd.DataFrame({"cost": [0, None]}), pd.DataFrame({"cost": []}), [0, 1]])
def test_a_bad_frame_is_refused(frame):
    with pytest.raises(InputError):
        certify_log(frame, 0.05)


def test_the_command(tmp_path, cli):
    words = "evaluate", "--log", log(tmp_path), "--cost", "collided", "--delta"
    status, out, _ = cli(*words, 0.05)
    assert status == 4
    assert "after 4 more episodes" in out
    status, out, _ = cli(*words, 0.1, "--json")
    assert (status, json.loads(out)["verdict"]) == (0, "met")
    assert cli(*words, 0.001)[0] == 3
    assert cli(*words[:-1])[0] == cli(*words, 0.1, "--seed", 5)[0] == 2
