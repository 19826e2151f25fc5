"""Estimators and networks that users saved with a released version. A pickle names the module of its class."""

import json
import pickle

import joblib
import numpy as np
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
