import gzip
import json

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import make_moons

from saferl_dual.supervised.problems.sparse import curves
from tests.conftest import ROOT

CONFIGS = ROOT / "configs/supervised"


def solve(cli, tmp_path, text):
    (tmp_path / "config.toml").write_text(text)
    status, out, err = cli("solve", tmp_path / "config.toml", "--out", tmp_path / "out", "--json")
    assert status in (0, 3, 4), err
    result = json.loads(out)
    assert json.loads((tmp_path / "out/result.json").read_text())["objective"] == result["objective"]
    assert np.ptp(Image.open(tmp_path / "out/plot.png")) > 200
    if "held_out" in result:
        assert result["verdict"] == result["held_out"]["verdict"]
    elif all(each["satisfied"] for each in result["constraints"].values()):
        assert result["verdict"] == "satisfied"
    else:
        assert result["verdict"] == "not_met"
    assert status == {"met": 0, "satisfied": 0, "not_met": 3, "undecided": 4}[result["verdict"]]
    assert all({"value", "bound", "multiplier"} <= each.keys() for each in result["constraints"].values())
    return result


def shipped(name, more=""):
    return (CONFIGS / f"{name}.toml").read_text() + more


def test_invariance_tells_the_planted_from_the_contradicted(cli, tmp_path):
    found = solve(cli, tmp_path, shipped("invariance", "steps = 250").replace("10000", "1000"))["constraints"]
    for key in ("multiplier", "relaxation"):
        assert found["mirror"][key] > 5 * max(found["half_turn"][key], found["swap"][key], 0.01)


@pytest.mark.parametrize(
    ("name", "more", "holds"),
    [
        pytest.param(
            "manifold",
            "",
            lambda result: result["accuracy"] >= 0.98 and result["verdict"] == "satisfied",
            marks=pytest.mark.slow,
        ),
        ("sparse", "rows = 60", lambda result: result["duality_gap"] < 1e-3),
        ("kernels", "", lambda result: result["path_slopes"] == pytest.approx({"all soft": -1, "mixed": -1}, abs=0.01)),
        ("robustness", "rows = 4000\nsteps = 200\nbatch_size = 512", lambda result: result["clean_error"] < 0.15),
        (
            "pde",
            "steps = 2\npoints = 64",
            lambda result: result["relative_error"] > 0.5 and result["verdict"] == "not_met",
        ),
    ],
)
def test_the_shipped_configs(cli, tmp_path, name, more, holds):
    result = solve(cli, tmp_path, shipped(name, more))
    assert holds(result), result


def test_a_bound_that_holds_only_in_training_is_not_met(cli, tmp_path):
    result = solve(cli, tmp_path, 'problem = "robustness"\nrows = 200\nsteps = 200')
    assert result["constraints"]["adversarial"]["satisfied"]
    assert result["held_out"]["constraints"]["adversarial"]["estimate"] > 0.3
    assert result["verdict"] != "met"


def test_a_loss_with_no_limit_is_undecided_and_the_key_is_named_first(cli, tmp_path):
    text = 'problem = "robustness"\nmeasure = "loss"\nbound = 2\nrows = 100\nsteps = 2\n'
    (tmp_path / "open.toml").write_text(text)
    status, out, err = cli("solve", tmp_path / "open.toml", "--out", tmp_path / "open")
    assert status == 4
    assert "max_loss" in out
    assert err.index("max_loss") < err.index("step 1")
    assert solve(cli, tmp_path, text + "max_loss = 5")["verdict"] == "met"


def test_resilience_on_a_users_channels(cli, tmp_path):
    np.save(tmp_path / "gains.npy", np.random.default_rng(0).exponential(0.5 + 0.5 * np.eye(3), (1500, 3, 3)))
    result = solve(cli, tmp_path, shipped("resilience", 'steps = 200\ndata = "gains.npy"'))
    assert result["constant_power"] is None
    for each in result["constraints"].values():
        assert each["relaxation"] == pytest.approx(0.05 * each["multiplier"], rel=1e-4)
        assert each["value"] == pytest.approx(each["bound"] - each["relaxation"], abs=0.15)


def solve_on_points(cli, tmp_path, problem, X, labels):
    rows = [[*range(X.shape[1]), "Kind"]]
    rows.extend([*point, label] for point, label in zip(X, labels, strict=True))
    (tmp_path / "points.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    return solve(cli, tmp_path, f'problem = "{problem}"\ndata = "points.csv"\nlabel = "kind"')


def test_a_users_curves(cli, tmp_path):
    X, y = curves(60, 40, 0)
    labels = np.array(["down", "up"])[y]
    assert solve_on_points(cli, tmp_path, "sparse", X, labels)["test_accuracy"] > 0.7


def test_a_users_points_with_few_labels(cli, tmp_path):
    X, y = make_moons(200, noise=0.04, random_state=0)
    labels = np.array(["down", "up"])[y]
    labels[6:] = ""
    result = solve_on_points(cli, tmp_path, "manifold", X, labels)
    assert np.round(result["values"]).tolist() == y.tolist()


def test_a_folder_of_idx_files(cli, tmp_path):
    labels = np.arange(64, dtype=np.uint8) % 2
    for part in ("train", "t10k"):
        for name, values in {"images-idx3": np.full((8, 8, 64), 255 * labels).T, "labels-idx1": labels}.items():
            head = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes()
            (tmp_path / f"{part}-{name}-ubyte.gz").write_bytes(gzip.compress(head + values.tobytes()))
    text = 'problem = "robustness"\ndata = "."\nepsilon = 0.1\nsteps = 30\nlearning_rate = 0.01'
    assert solve(cli, tmp_path, text)["error_under_attack"] == 0
    (tmp_path / "train-labels-idx1-ubyte.gz").write_bytes(b"junk")
    status, _, err = cli("solve", tmp_path / "config.toml", "--out", tmp_path / "other")
    assert status == 2
    assert "train-labels-idx1-ubyte.gz as IDX" in err


def test_an_impossible_requirement_is_reported(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.toml").write_text('problem = "invariance"\ninvariances = ["mirror"]\nsteps = 100')
    status, out, _ = cli("solve", "a.toml")
    assert status == 3
    assert "λ grew without end for mirror" in out
    assert (tmp_path / "runs/a-1/plot.png").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('task = "x"', "names no problem"),
        ('problem = "pdf"', "Did you mean 'pde'"),
        ('problem = "pde"\nstep = 3', "Did you mean 'steps'"),
        ('problem = "pde"\nformat = 2', "later saferl-dual"),
        ('problem = "pde"\nbeta = [30, 1]', "domain"),
        ('problem = "wireless"\nrates = []', "rates"),
        ('problem = "wireless"\ndata = "config.toml"', ".npy file"),
        ('problem = "robustness"\ndata = "."', "folder of IDX files"),
    ],
)
def test_bad_configs(cli, tmp_path, text, message):
    (tmp_path / "config.toml").write_text(text)
    status, _, err = cli("solve", tmp_path / "config.toml", "--out", tmp_path / "out")
    assert status == 2, err
    assert message in err, err
    assert not (tmp_path / "out").exists(), err
