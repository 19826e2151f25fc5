"""What a release has promised: what it stored still opens."""

import json
import pickle
import shutil

import numpy as np
import pytest

from saferl_dual import AugmentedPPO, Chance, CVaR, LagrangianPPO, MeanCost, calibrate, certify, load_policy
from saferl_dual.files.archive import read_tree
from saferl_dual.migrations import _MOVED
from tests.conftest import ROOT
from tests.toys import Corridor, Engine

STORED = ROOT / "tests/fixtures/format1"


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(STORED, tmp_path / "stored")


@pytest.mark.parametrize("name", ["run", "augmented"])
def test_a_stored_policy_acts_and_is_judged_as_it_was(cli, stored, name):
    expected = json.loads((stored / f"{name}_actions.json").read_text())
    actions, _ = load_policy(stored / name).predict(np.float32(expected["observations"]))
    assert actions == pytest.approx(np.array(expected["actions"]), abs=1e-5)
    old = json.loads((stored / name / "certificate.json").read_text())
    new = json.loads(cli("evaluate", stored / name, "--json")[1])
    assert new["training_failures"] is None
    # Another processor rounds differently, and the episodes then agree only in distribution.
    assert new["mean_return"] == pytest.approx(old["mean_return"], abs=4 * old["return_std"] / old["episodes"] ** 0.5)
    assert cli("export", stored / name, "--onnx", stored / "policy.onnx")[0] == 0


def test_a_stored_checkpoint_is_resumed(cli, stored):
    rows = (stored / "unfinished/metrics.csv").read_text().splitlines()
    status, _, err = cli("train", "--resume", stored / "unfinished")
    assert (status in (0, 3, 4), "Resuming after" in err) == (True, True)
    finished = (stored / "unfinished/metrics.csv").read_text().splitlines()
    assert (finished[: len(rows) - 1], len(finished) > len(rows)) == (rows[:-1], True)
    assert {row.count(",") for row in finished} == {rows[0].count(",")}


@pytest.mark.parametrize(
    ("name", "algorithm", "make_env"), [("lagrangian", LagrangianPPO, Engine), ("augmented", AugmentedPPO, Corridor)]
)
def test_a_saved_model_opens_whole_and_goes_on_learning(name, algorithm, make_env, tmp_path):
    expected = json.loads((STORED / f"{name}_zip.json").read_text())
    # Through a file of today's too, so that nothing is lost on the way.
    algorithm.load(STORED / f"{name}.zip").save(tmp_path / "again")
    for path in (STORED / f"{name}.zip", tmp_path / "again"):
        model = algorithm.load(path, env=make_env())
        actions, _ = model.predict(np.float32(expected["observations"]), deterministic=True)
        assert actions == pytest.approx(np.array(expected["actions"]), abs=1e-6)
        assert model.dual.multipliers.tolist() == expected["multipliers"]
        assert (list(model.diagnoses), model.controller.longest_episode) == (
            expected["diagnoses"],
            expected["longest_episode"],
        )
        assert certify(model, make_env, episodes=100, seed=0).mean_return == pytest.approx(expected["mean_return"])
    before = model.num_timesteps
    assert model.learn(1, reset_num_timesteps=False).num_timesteps > before
    if algorithm is AugmentedPPO:
        assert 2 <= calibrate(model, make_env, 0.2, episodes=20).multipliers["collision"] <= 200
    else:
        assert [type(each) for each in model.requirements.values()] == [Chance, MeanCost, CVaR]


def test_a_stored_run_with_a_dict_observation_is_judged_as_it_was_and_resumed(cli, stored):
    old = json.loads((stored / "dict/certificate.json").read_text())
    new = json.loads(cli("evaluate", stored / "dict", "--env", "tests.toys:Doors", "--json")[1])
    assert (new["constraints"], new["mean_return"]) == (old["constraints"], old["mean_return"])
    status, _, err = cli("train", "--resume", stored / "dict_unfinished", "--env", "tests.toys:Doors")
    assert (status, "Resuming after" in err) == (0, True)


def test_a_stored_run_and_frontier_are_reported(cli, stored):
    for name in ("run", "frontier"):
        assert cli("report", stored / name)[0] == 0
        assert "SafetyPointGoal1-v0" in (stored / name / "report.html").read_text()


@pytest.fixture
def released(tmp_path):
    return shutil.copytree(ROOT / "tests/fixtures/release_0_1", tmp_path / "released")


def test_a_stored_robot_acts_as_it_did_and_its_graph_keeps_its_specification(cli, released):
    expected = json.loads((released / "navigation_actions.json").read_text())
    actions, _ = load_policy(released / "navigation").predict(expected["observations"])
    assert actions == pytest.approx(np.array(expected["actions"]), abs=1e-5)
    old = json.loads((released / "navigation/certificate.json").read_text())
    on_its_map = "--map", released / "floor.yaml", "--set", f"world.keepout={released / 'mask.yaml'}"
    for words in ([released / "navigation"], [released / "navigation.onnx", *on_its_map, "--seed", 0]):
        new = json.loads(cli("evaluate", *words, "--episodes", 200, "--json")[1])
        assert (new["course"], new["confidence"], new["changes"]) == (old["course"], 0.9, {})
        assert [each["bound"] for each in new["constraints"].values()] == [0.2, 0.4, 0.2, -5]
        assert new["mean_return"] == pytest.approx(old["mean_return"], abs=0.3)


def test_a_stored_verdict_by_students_t_is_kept_with_a_warning_and_never_given_again(cli, released):
    run = released / "no_range"
    certificate = (run / "certificate.json").read_bytes()
    engine = "--env", "tests.toys:Engine"
    assert json.loads(certificate)["verdict"] == "met"
    assert cli("report", run)[0] == 0
    assert "Do not rely on it" in (run / "report.html").read_text()
    assert cli("train", "--resume", run, *engine)[0] == 4
    assert cli("evaluate", released / "no_range.onnx", *engine, "--episodes", 100)[0] == 4
    assert cli("evaluate", run, *engine, "--worst-cost", 20, "--worst-return", 0)[0] == 0
    assert (run / "certificate.json").read_bytes() == certificate


@pytest.mark.parametrize("words", [["navigation_unfinished"], ["no_range_unfinished", "--env", "tests.toys:Engine"]])
def test_a_checkpoint_of_the_last_release_is_resumed(cli, released, words):
    status, _, err = cli("train", "--resume", released / words[0], *words[1:])
    assert (status in (3, 4), "Resuming after" in err) == (True, True)


def test_the_cached_pieces_of_another_release_are_left_alone_and_run_again(cli, released):
    [piece] = (released / "pieces").iterdir()
    content = piece.read_bytes()
    assert len(read_tree(piece)["table"]["rows"]) == 200
    assert cli("evaluate", released / "navigation", "--keep", piece.parent, "--jobs", 1)[0] == 3
    assert piece.read_bytes() == content


def test_a_stored_fair_model_predicts_as_it_did(cli, stored):
    assert cli("predict", stored / "fair", stored / "rows.csv", "--out", stored / "now.csv")[0] == 0
    assert (stored / "now.csv").read_bytes() == (stored / "predicted.csv").read_bytes()


@pytest.mark.parametrize("path", sorted(ROOT.glob("results/runs/SafetyPoint*seed1")), ids=lambda path: path.name)
def test_the_reference_policies_open(path):
    assert load_policy(path).action_repeat == 4


@pytest.mark.parametrize("module", _MOVED)
def test_every_class_that_has_moved_is_found_under_its_old_name(module):
    for name, place in _MOVED[module].items():
        assert pickle.loads(f"c{module}\n{name}\n.".encode()).__name__ == place.partition(":")[2]
