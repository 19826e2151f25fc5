import json

import pytest

from saferl_dual.workflows import check


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("without_cost", 'info["cost"]'),
        ("endless", "give the environment a horizon"),
        ("with_nan", "observation[0] is not finite"),
        ("unseeded", "The seed is ignored"),
        ("doomed", "whatever the action"),
        ("crashing", "crashed in step"),
        ("hanging", "hung"),
    ],
)
def test_each_fault_is_reported(cli, monkeypatch, name, message):
    monkeypatch.setattr(check, "MAX_EPISODE_LENGTH", 500)
    monkeypatch.setattr(check, "_FIRST_STEPS", 20)
    monkeypatch.setenv("SAFERL_DUAL_TIMEOUT", "2" if name == "hanging" else "60")
    status, out, _ = cli("check", f"tests.toys:{name}")
    [problem] = [line for line in out.splitlines() if line.startswith("Problem")]
    assert (status, message in problem) == (2, True)


@pytest.mark.parametrize(
    "words", [["tests.toys:Engine", "--cost", "fuel"], ["tests.toys:Doors"], ["SafetyPointGoal1-v0"]]
)
def test_a_sound_environment_passes(cli, words):
    status, out, _ = cli("check", *words, "--json")
    problems = [each for each in json.loads(out)["findings"] if each["level"] != "note"]
    assert (status, problems) == (0, [])


@pytest.mark.slow
def test_named_requirements_from_a_config(cli, tmp_path):
    config = tmp_path / "engine.toml"
    config.write_text(
        'task = "tests.toys:Engine"\nsteps = 2000\ncertificate = { episodes = 200, validation_episodes = 20 }\n'
        'requirements.crash = { cost = "crash", bound = 0.5 }\n'
        'requirements.fuel = { kind = "mean", cost = "fuel", bound = 8, cost_range = [0, 20] }\n'
        'requirements.worst = { kind = "cvar", cost = "fuel", bound = 15, tail = 0.25, cost_range = [0, 20] }\n'
    )
    status, out, err = cli("train", config, "--out", tmp_path / "run")
    assert status == 0
    assert all(words in out for words in ("Verdict: met", "P(crash in", "E[fuel in", "worst 25%", "jointly"))
    assert all(words in err for words in ("δ 0.5", "limit 8", "limit 15"))
    assert "multiplier_worst" in (tmp_path / "run/metrics.csv").read_text()
    again = json.loads(cli("evaluate", tmp_path / "run", "--env", "tests.toys:Engine", "--json")[1])
    stored = json.loads((tmp_path / "run/certificate.json").read_text())
    assert {"format": 2, **again} == stored | {"simulator_steps": None}


def test_a_cost_limit_on_the_suite_has_a_valid_bound(cli, tmp_path):
    words = ("--cost-limit", 500, "--steps", 1, "--out", tmp_path / "run", "--json")
    (tmp_path / "few.toml").write_text(
        'task = "SafetyPointGoal1-v0"\ncertificate = { episodes = 100, validation_episodes = 9 }'
    )
    result = json.loads(cli("train", tmp_path / "few.toml", *words)[1])
    assert (list(result["constraints"]), result["verdict"]) == (["cost"], "met")
    both = json.loads(cli("evaluate", tmp_path / "run", "--delta", 0.5, "--episodes", 10, "--json")[1])
    assert list(both["constraints"]) == ["collision", "cost"]


@pytest.mark.parametrize(
    ("words", "status"),
    [(["--cost-limit", 5], 0), (["--set", "requirements.a={bound=0.1, budget=2}"], 0), (["--delta", 0.1], 2)],
)
def test_a_cost_on_the_first_step_dooms_only_a_chance_of_any_cost(words, status, cli):
    assert cli("check", "tests.toys:doomed", *words)[0] == status
