"""The command `classify`. tests/supervised/test_fair.py has more of the CSV reader that it shares."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from saferl_dual.errors import InputError
from saferl_dual.files.tables.cells import Column
from saferl_dual.files.tables.reading import read_table
from tests.conftest import ROOT

LOANS = pd.read_csv(ROOT / "examples/loans.csv")
RECALL = ["--label", "repaid", "--require", "recall >= 0.9"]


def saved(tmp_path, table, name="rows.csv", **options):
    table.to_csv(tmp_path / name, index=False, **options)
    return tmp_path / name


def predicted(cli, tmp_path, file):
    assert cli("predict", tmp_path / "model", file, "--out", tmp_path / "out.csv")[0] == 0
    return pd.read_csv(tmp_path / "out.csv").prediction


def test_the_verdict_is_that_of_the_saved_models_predictions(cli, tmp_path):
    table = LOANS.assign(old=np.where(LOANS.debt < 0.35, "yes", "no"))
    test = saved(tmp_path, table[3000:].drop(columns="old"), "new.csv")
    flags = ["--test", saved(tmp_path, table[3000:], "test.csv"), "--positive", "no", "--out", tmp_path / "model"]
    flags += ["--require", "recall >= 0.7 for each group", "--group", "sex", "--require", "churn <= 30%"]
    status, out, _ = cli("classify", saved(tmp_path, table[:3000]), *RECALL[:2], *flags, "--previous", "old", "--json")
    result = json.loads(out)
    assert (status, result["verdict"], result["positive"]) == (0, "met", "no")
    rows = table[3000:].assign(prediction=predicted(cli, tmp_path, test).to_numpy())
    *recalls, churn = result["test"]["requirements"]
    assert churn["estimate"] == pytest.approx(np.mean(rows.prediction != rows.old))
    for found, (_, positives) in zip(recalls, rows[rows.repaid == "no"].groupby("sex"), strict=True):
        caught = binomtest((positives.prediction == "no").sum(), len(positives), alternative="greater")
        assert found["estimate"] == pytest.approx(caught.statistic)
        assert caught.proportion_ci(1 - 0.05 / 3).low >= 0.7


def test_several_classes_from_a_spreadsheets_file(cli, tmp_path):
    table = LOANS[:1500].assign(repaid=pd.cut(LOANS.debt[:1500].fillna(0), [-1, 0.2, 0.5, 9], labels=list("éab")))
    flags = ["--label", "repaid", "--require", "recall >= 0.7 for class É", "--no-tighten"]
    clean = cli("classify", saved(tmp_path, table), *flags, "--out", tmp_path / "model")
    spreadsheet = saved(tmp_path, table, "sheet.csv", sep=";", decimal=",", encoding="utf-16")
    assert cli("classify", spreadsheet, *flags)[:2] == clean[:2]
    assert "recall of class é" in clean[1]
    assert np.mean(predicted(cli, tmp_path, tmp_path / "rows.csv") == table.repaid.astype(str)) > 0.9


def test_with_no_calibration_the_test_rows_do_not_change_the_model(cli, tmp_path):
    results = []
    for rows in (LOANS[2000:3000], LOANS[3000:4000]):
        flags = ["--test", saved(tmp_path, rows, "test.csv"), "--no-calibrate", "--json"]
        results.append(json.loads(cli("classify", saved(tmp_path, LOANS[:2000]), *RECALL, *flags)[1]))
    assert results[0]["train"] == results[1]["train"]
    assert results[0]["test"] != results[1]["test"]


def test_too_few_rows_are_undecided_with_the_rows_that_are_needed(cli, tmp_path):
    status, out, _ = cli("classify", saved(tmp_path, LOANS[:100]), *RECALL[:3], "recall >= 0.95")
    assert status == 4
    assert "it would take about" in out


@pytest.mark.parametrize(
    ("table", "flags", "message"),
    [
        (LOANS, ["--require", "recall is 0.9"], "RATE >= BOUND"),
        (LOANS, ["--require", "churn <= 0.1"], "--previous"),
        (LOANS, ["--previous", "job"], "No requirement is about --previous"),
        (LOANS, ["--require", "churn <= 0.1", "--previous", "job"], "The classes are 'no' and 'yes'"),
        (LOANS, ["--require", "churn <= 0.1", "--previous", "repaid"], "different columns"),
        (LOANS.assign(old=LOANS.repaid[1:]), ["--require", "churn <= 0.1", "--previous", "old"], "on line 2"),
        (LOANS, ["--require", "equal_opportunity <= 0.1"], "--group"),
        (LOANS, ["--group", "sex"], "recall >= 0.9 for each group"),
        (LOANS, ["--label", "income"], "needs from 2 to 200"),
        (LOANS.assign(repaid=["yse", *LOANS.repaid[1:]]), [], "only one row of the class 'yse'"),
        (LOANS, ["--test", ROOT / "examples/loans.csv"], "are training rows too"),
    ],
)
def test_bad_input_exits_with_its_cause(cli, tmp_path, table, flags, message):
    status, out, err = cli("classify", saved(tmp_path, table), *RECALL, *flags, "--out", tmp_path / "out")
    assert (status, out) == (2, "")
    assert message in err
    assert not (tmp_path / "out").exists()


@given(
    cells=st.lists(st.text("0123.,-e", max_size=6) | st.sampled_from(["NA", "1_0", "inf", "1.026"]), min_size=1),
    decimal=st.sampled_from([None, ".", ","]),
)
def test_plain_numbers_are_read_as_each_cell_would_be(tmp_path_factory, cells, decimal):
    path = tmp_path_factory.getbasetemp() / "numbers.csv"
    path.write_text("".join(f"{cell};x\n" for cell in ["a", *cells]))
    table = read_table(path, ["a"], decimal=decimal)
    by_cell = Column.of(table, "a")
    by_cell.plain_numbers = None

    def reading(column):
        try:
            return column.is_numeric, column.is_empty, column.numbers
        except InputError as error:
            return str(error)

    np.testing.assert_equal(reading(Column.of(table, "a")), reading(by_cell))
