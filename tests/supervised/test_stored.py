"""Estimators and networks that users saved with a released version. A pickle names the module of its class."""

import json
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
import torch

from saferl_dual.supervised import FairClassifier, KernelMachine, SineNetwork, SparseFunctionalClassifier
from tests.conftest import ROOT

STORED = ROOT / "tests/fixtures/format1/supervised"
OUTPUTS = json.loads((STORED / "outputs.json").read_text())
ROWS = np.array(OUTPUTS["rows"])

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


@pytest.mark.parametrize(
    ("file", "kind", "method"),
    [
        ("fair.pkl", FairClassifier, "decision_function"),
        ("kernel.joblib", KernelMachine, "predict"),
        ("sparse.joblib", SparseFunctionalClassifier, "decision_function"),
    ],
)
def test_a_saved_estimator_predicts_as_it_did(file, kind, method):
    model = joblib.load(STORED / file)
    assert type(model) is kind
    assert getattr(model, method)(ROWS) == pytest.approx(OUTPUTS[file.partition(".")[0]])


def test_a_saved_network_gives_what_it_did():
    model = torch.load(STORED / "sines.pt", weights_only=False)
    assert type(model) is SineNetwork
    assert model(torch.tensor(ROWS).float()).tolist() == pytest.approx(OUTPUTS["sines"], abs=1e-6)


def test_a_saved_audit_opens():
    audit = pickle.loads((STORED / "audit.pkl").read_bytes())
    assert [each.group for each in audit.rates] == ["0", "1"]
    assert audit.verdict == "undecided"


def test_the_fair_classifiers_of_release_0_1_predict_and_audit_as_they_did():
    folder = ROOT / "tests/fixtures/release_0_1/supervised"
    outputs = json.loads((folder / "outputs.json").read_text())
    hidden, frame, audit = (joblib.load(folder / f"{name}.pkl") for name in ("hidden", "frame", "audit"))
    table = pd.read_csv(ROOT / "examples/loans.csv").dropna()
    y = table.pop("repaid")
    X = table[["age", "income", "debt"]].to_numpy()
    assert hidden.decision_function(X[3000:3020]) == pytest.approx(outputs["hidden"])
    assert frame.decision_function(table[3000:3020]) == pytest.approx(outputs["frame"])
    assert hidden.audit(X[3000:], y[3000:], table.sex[3000:]).gap == pytest.approx(outputs["hidden_gap"])
    for each in (audit, frame.audit(table[3000:], y[3000:])):
        assert (each.gap, each.verdict) == (pytest.approx(outputs["frame_gap"]), outputs["frame_verdict"])
    assert "training rows" in frame.audit(table[:3000], y[:3000]).reasons[0]


@pytest.mark.parametrize(("release", "command"), [("release_0_1", "fair"), ("release_0_2", "classify")])
def test_a_commands_model_predicts_as_it_did(cli, tmp_path, release, command):
    fixtures = ROOT / "tests/fixtures"
    cli("predict", fixtures / release / command, fixtures / "format1/rows.csv", "--out", tmp_path / "now.csv")
    assert (tmp_path / "now.csv").read_bytes() == (fixtures / release / "predicted.csv").read_bytes()
