"""From a map to a certified graph that drives."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from pytest import approx

from saferl_dual import InputError, certify, export, load_policy, make_navigation, train
from saferl_dual.runs import checkpoint
from saferl_dual.runs.metrics import MetricsWriter
from saferl_dual.workflows.evaluate import prepare_evaluation
from saferl_dual.workflows.specification.changes import named_changes
from tests.navigation.worlds import OFFICE, room, write_map
from tests.workflows.test_resume import contents, fail_once

COUNTS = {"episodes": 300, "validation_episodes": 50}
BOX = [[0.25, 0.12], [-0.1, 0.12], [-0.1, -0.12], [0.25, -0.12]]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Its map is gone, as it may be for a user."""
    folder = tmp_path_factory.mktemp("navigation")
    (folder / "maps [1]").mkdir()
    solid = room()
    solid[35:45, 55:65] = True
    write_map(folder / "maps [1]", solid)
    config = folder / "maps [1]/robot.toml"
    config.write_text('task = "navigation"\narrival = 0.8\nworld = { maps = "*.yaml", goal_distance = [1, 4] }')
    run = train(config, delta=0.1, steps=400_000, certificate=COUNTS, out=folder / "run")
    shutil.rmtree(config.parent)
    export(run, folder / "policy.onnx")
    return run, folder / "policy.onnx"


def test_it_learns_to_arrive_and_the_run_repeats_its_certificate(trained, cli):
    run, _ = trained
    assert (run.certificate.verdict, list(run.certificate.constraints)) == ("met", ["collision", "arrival"])
    assert 1 < run.certificate.measures["seconds_to_arrive"] < 8
    assert 0 < run.certificate.measures["turn_jitter"] < 0.4
    assert json.loads(cli("evaluate", run.path, "--json")[1]) | {"format": 2} == json.loads(
        contents(run.path)["certificate.json"]
    ) | {"simulator_steps": None}


def test_a_policy_is_certified_on_another_map_and_under_other_conditions(trained, cli, tmp_path):
    run, graph = trained
    ours, exported = (
        json.loads(cli("evaluate", each, "--map", OFFICE, "--delta", 0.1, "--episodes", 1, "--json")[1])
        for each in (run.path, graph)
    )
    assert (ours["course"]["maps"], list(exported["constraints"])) == ("office", ["collision", "arrival"])
    words = ("--vary", "lidar.dropout=0,0.99", "--plot", tmp_path / "vary.png", "--json")
    assert [each["verdict"] for each in json.loads(cli("evaluate", run.path, *words)[1])["certificates"]] == [
        "met",
        "not_met",
    ]
    with pytest.raises(InputError, match="scan of 181 beams"):
        certify(run.policy, make_navigation(OFFICE, lidar={"beams": 90}))


@pytest.mark.slow
def test_python_keeps_a_runs_robot_on_a_map_and_takes_a_configs_arrival(tmp_path):
    run = train("navigation", delta=0.5, steps=1, robot={"radius": 0.25}, certificate=COUNTS, out=tmp_path / "run")
    for policy, place in ((run.path, OFFICE), (run.policy, "navigation")):
        assert certify(policy, place, episodes=2).course["robot"]["radius"] == 0.25
    config = tmp_path / "robot.toml"
    config.write_text('task = "navigation"\narrival = 0.95\nworld = { time_limit = 1 }')
    for policy, place in ((run.policy, config), (lambda _: np.zeros(2), make_navigation(config))):
        assert certify(policy, place, 0.5, 2).constraints["arrival"].bound == 0.05


def test_standing_still_is_never_met():
    certificate = certify(lambda _: np.zeros(2), make_navigation(OFFICE, world={"time_limit": 1}), 0.2, 50)
    assert [each.verdict for each in certificate.constraints.values()] == ["met", "not_met"]


def test_the_graph_acts_as_the_certified_policy_on_a_real_scans_special_values(trained):
    run, path = trained
    graph = onnxruntime.InferenceSession(path)
    observation = make_navigation(OFFICE).reset(seed=0)[0]
    assert [(each.name, each.shape[1:]) for each in (*graph.get_inputs(), *graph.get_outputs())] == [
        ("scan", [181]), ("goal", [2]), ("velocity", [2]), ("plan", [32]), ("commands", [4]), ("cmd_vel", [2])
    ]  # fmt: skip
    special = observation["scan"].copy()
    special[[84, 90, 93, 96]] = (np.inf, np.nan, -np.inf, 40)
    observation["scan"][[84, 90, 93, 96]] = (5, 5, 0, 5)
    [[command]] = graph.run(None, {name: each[None] for name, each in (observation | {"scan": special}).items()})
    assert command == approx(run.policy.predict(observation)[0], abs=1e-5)
    env = make_navigation(run.path / "config.toml")
    thin, whole = (certify(each, env, 0.1, 40, seed=3) for each in (run.policy, path))
    assert thin.mean_return == approx(whole.mean_return, rel=1e-3)


def test_replay_and_report_draw_the_map(trained, cli, tmp_path):
    assert cli("replay", trained[0].path, "--map", OFFICE, "--failures", 1, "--out", tmp_path / "a.gif")[0] == 0
    assert Image.open(tmp_path / "a.gif").n_frames > 2
    assert cli("report", trained[0].path, "--out", tmp_path / "a.html")[0] == 0
    assert "1. floor: " in (tmp_path / "a.html").read_text()


def test_a_resumed_run_is_an_unbroken_one(tmp_path, monkeypatch):
    mask = write_map(tmp_path, np.ones((5, 5), bool), "mask")
    settings = {
        "delta": 0.5,
        "steps": 20_000,
        "certificate": COUNTS,
        "world": {"keepout": mask, "people": 2, "time_limit": 2},
    }
    whole = train(OFFICE, out=tmp_path / "whole", **settings)
    assert list(whole.certificate.constraints) == ["collision", "arrival", "keepout"]
    assert (
        prepare_evaluation(whole.path, named_changes(delta=0.001)).plan.specification.requirements["keepout"].bound
        == 0.001
    )
    assert certify(whole.path, whole.path / "config.toml", 0.001, 2).constraints["keepout"].bound == 0.001
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN", 0)
    monkeypatch.setattr(checkpoint, "_MOST_SHARE", 1)
    fail_once(monkeypatch, MetricsWriter, "write", 3, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        train(OFFICE, out=tmp_path / "broken", **settings)
    assert contents(train(resume=tmp_path / "broken").path) == contents(whole.path)


def test_the_chance_of_not_arriving_never_stands_under_the_name_arrival(trained, cli, tmp_path):
    run, _ = trained
    cli("evaluate", run.path, "--episodes", 5, "--csv", tmp_path / "episodes.csv")
    assert (tmp_path / "episodes.csv").read_text().splitlines()[0].endswith("collision,no_arrival")
    assert "\nno arrival " in cli("compare", run.path, run.path, "--episodes", 5)[1]
    _, out, err = cli(
        "train", "--map", OFFICE, "--delta", 0.5, "--steps", 1, "--set=world.time_limit=0.2", "--out", tmp_path / "run"
    )
    assert "chance of no arrival" in out
    assert "chance of arrival" not in out + err


@pytest.mark.slow
@pytest.mark.parametrize(
    "robot", [{"drive": "omni"}, {"drive": "ackermann", "min_turn_radius": 0.4, "footprint": BOX}], ids=["omni", "car"]
)
def test_the_tracker_the_shield_and_the_stop_check_are_in_the_run_and_in_its_graph(tmp_path, robot):
    world = {"people": 6, "people_yield": False, "time_limit": 3}
    settings = {"robot": robot, "world": world, "policy.stop_check": True, "certificate": COUNTS}
    run = train(OFFICE, delta=0.3, steps=20_000, out=tmp_path / "run", **settings)
    export(run, tmp_path / "policy.onnx")
    graph = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    policy = load_policy(run.path)
    env = make_navigation(run.path / "config.toml")
    seen, _ = env.reset(seed=0)
    state = np.zeros(98, np.float32)
    for _ in range(10):
        [action], [next_state] = graph.run(None, {name: each[None] for name, each in (seen | {"state": state}).items()})
        expected, expected_state = policy.predict(seen, state)
        assert action == approx(expected, abs=1e-3)
        assert np.sort(next_state) == approx(np.sort(expected_state), abs=1e-3)
        state = next_state
        seen, *_ = env.step(action)
    assert abs(state[:10]).max() > 0

    walled_in = seen | {"scan": np.full(181, 0.27, np.float32), "velocity": env.action_space.high}
    walled_in["commands"] = np.tile(env.action_space.high, 2)
    assert policy.predict(walled_in)[0][0] == 0
