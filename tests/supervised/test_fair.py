import csv
import io
import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from saferl_dual.errors import InputError
from saferl_dual.files.tables.cells import Column
from saferl_dual.files.tables.reading import read_table
from saferl_dual.supervised.classification.overlap import overlap
from saferl_dual.supervised.features import Feature
from tests.conftest import ROOT

LOANS = ROOT / "examples/loans.csv"
ROWS = list(csv.reader(LOANS.open()))[:401]
NEW_ROWS = ROWS[:1] + list(csv.reader(LOANS.open()))[401:]
FLAGS = ["--label", "repaid", "--group", "region", "--bound", 0.05]


def text_of(rows, separator=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, **options).writerows(rows)
    return text.getvalue()


def saved(tmp_path, rows, name="rows.csv"):
    (tmp_path / name).write_text(text_of(rows), encoding="utf-8")
    return tmp_path / name


def changed(name, change):
    """Return ROWS with each cell of one column replaced by change(row number, cell)."""
    column = ROWS[0].index(name)
    rows = [list(row) for row in ROWS]
    for k, row in enumerate(rows[1:]):
        row[column] = change(k, row[column])
    return rows


def test_the_printed_gap_is_that_of_the_saved_models_predictions(cli, tmp_path):
    test = saved(tmp_path, changed(ROWS[0][4], lambda k, _: 20 + k / 7))
    status, out, _ = cli("fair", LOANS, *FLAGS, "--test", test, "--json", "--out", tmp_path / "my modèle")
    result = json.loads(out)
    assert status == {"met": 0, "not_met": 3, "undecided": 4}[result["verdict"]]
    assert cli("predict", tmp_path / "my modèle", LOANS, "--out", tmp_path / "scored.csv")[0] == 0
    scored = np.array(list(csv.reader((tmp_path / "scored.csv").open())))
    assert scored[:401, :-1].tolist() == ROWS
    assert scored[0, -1] == "prediction"
    region, label, predicted = scored[1:, [0, -2, -1]].T
    gap = max(abs(np.mean(predicted[region == each] == "yes") - np.mean(predicted == "yes")) for each in set(region))
    assert (result["train"]["gap"], result["train"]["accuracy"]) == pytest.approx((gap, np.mean(predicted == label)))
    assert gap <= 0.05 < result["before"]["train"]["gap"]
    assert result["rows"] == 6000


def test_a_spreadsheets_file_gives_the_result_of_a_clean_one(cli, tmp_path):
    header = [f" {name.title()} " for name in ROWS[0]]
    rows = []
    for k, row in enumerate(ROWS[1:]):
        cells = [cell.replace(".", ",") for cell in row]
        if k % 3:
            cells = [cell.upper() for cell in cells]
        else:
            cells = [cell or "NA" for cell in cells]
        rows.append([*cells, ""])
    messy = text_of([["Prêts, 2026"], [], [*header, ""], *rows[:9], [""] * 8, *rows[9:], []], ";")
    (tmp_path / "a b é.csv").write_bytes(messy.encode("cp1252"))
    clean, other = (
        cli("fair", path, *FLAGS, "--json")[1].lower() for path in (saved(tmp_path, ROWS), tmp_path / "a b é.csv")
    )
    assert json.loads(clean) == json.loads(other)


def test_rare_groups_hidden_groups_and_formulas(cli, tmp_path):
    rows = changed("region", lambda k, x: f"=island{k % 2}" if k % 40 < 2 else x)
    words = ["fair", saved(tmp_path, rows), *FLAGS, "--hide-group", "--drop", "AGE"]
    assert "too small to judge" in next(line for line in cli(*words)[1].splitlines() if "island" in line)
    result = json.loads(cli(*words, "--merge-rare", 15, "--json", "--out", tmp_path / "model")[1])
    assert [each["group"] for each in result["train"]["groups"]] == ["(others)", "north", "south", "west"]
    assert result["features"] == ["sex", "job", "income", "debt"]

    new = [
        ["note", "debt", "Income", "job", "sex"],
        ["=1+1", "-0.5", "", "pilot", "@x"],
        ["-2+3", "0.9", "9", "", "+1"],
    ]
    assert cli("predict", tmp_path / "model", saved(tmp_path, new, "new.csv"), "--out", tmp_path / "out.csv")[0] == 0
    expected = [["'=1+1", "-0.5", "", "pilot", "'@x", "yes"], ["'-2+3", "0.9", "9", "", "+1", "no"]]
    assert list(csv.reader((tmp_path / "out.csv").open()))[1:] == expected
    for file, message in [("out.csv", "exists already"), ("other.csv", "Unknown column 'sex'")]:
        status, _, err = cli(
            "predict", tmp_path / "model", saved(tmp_path, [row[:4] for row in new]), "--out", tmp_path / file
        )
        assert status == 2, err
        assert message in err, err


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        (ROWS, ["--drop", "incme"], "Did you mean 'income'"),
        (ROWS, ["--label", "job"], "has 4 classes"),
        (ROWS, ["--label", "region"], "different columns"),
        (ROWS, ["--positive", "maybe"], "Unknown class 'maybe'"),
        (ROWS, ["--bound", 5], "--bound must be a probability"),
        (ROWS, ["--encoding", "klingon"], "Unknown encoding 'klingon'"),
        (ROWS, ["--encoding", "hex"], "Unknown encoding 'hex'"),
        ([*ROWS, ["é", *ROWS[1][1:]]], ["--encoding", "ascii"], "not in the encoding ascii"),
        ([*ROWS, ["\0", *ROWS[1][1:]]], [], "not a text file"),
        (ROWS, ["--merge-rare", 999], "Lower --merge-rare"),
        ([row for row in ROWS if row[-1] != "no"], [], "only one class"),
        ([row for row in ROWS if row[0] in ("region", "west")], [], "only one group"),
        ([row[1:] for row in ROWS], [], "Unknown column 'region'"),
        ([[*row, row[0]] for row in ROWS], [], "2 columns named"),
        ([*ROWS, [*ROWS[1], "x"]], [], "8 cells on line 402"),
        (changed("region", lambda k, _: ["1.1", "1.10"][k % 2]), [], "same group as"),
        (ROWS[:1], [], "no rows"),
        ([], [], "no rows"),
    ],
)
def test_bad_input_exits_with_its_cause(cli, tmp_path, rows, flags, message):
    status, out, err = cli("fair", saved(tmp_path, rows), *FLAGS, *flags, "--out", tmp_path / "out")
    assert status == 2, err
    assert out == "", err
    assert message in err, err
    assert not (tmp_path / "out").exists(), err


@pytest.mark.parametrize(
    ("name", "clean", "messy"),
    [
        (
            "debt",
            lambda k, x: x if k % 3 else "",
            lambda k, x: x if k % 3 else ["#DIV/0!", "None", "unknown"][k % 9 // 3],
        ),
        ("repaid", lambda _, x: x, lambda _, x: {"yes": "+", "no": "-"}[x]),
        ("job", lambda k, x: {0: "a", 1: "b"}.get(k % 9, x), lambda k, x: {0: "1,2", 1: "3.1"}.get(k % 9, x)),
    ],
)
def test_other_ways_to_write_a_column(cli, tmp_path, name, clean, messy):
    first, second = (
        json.loads(cli("fair", saved(tmp_path, changed(name, each)), *FLAGS, "--json")[1]) for each in (clean, messy)
    )
    assert first["test"] == second["test"]


def test_another_encoding_is_named(cli, tmp_path):
    rows = changed("region", lambda _, x: x.replace("north", "север"))
    path = tmp_path / "rows.csv"
    path.write_bytes(text_of(rows).encode("cp1251"))
    out = cli("fair", path, *FLAGS, "--encoding", "cp1251", "--json", "--out", tmp_path / "model")[1]
    assert "север" in [each["group"] for each in json.loads(out)["test"]["groups"]]
    assert cli("predict", tmp_path / "model", path, "--encoding", "cp1251", "--out", tmp_path / "out.csv")[0] == 0
    assert [row[:-1] for row in csv.reader((tmp_path / "out.csv").open(encoding="utf-8-sig"))] == rows


@pytest.mark.parametrize(("saved_as", "named"), [("utf-8", None), ("utf-8-sig", None), ("utf-8-sig", "UTF8")])
@pytest.mark.parametrize("cell", ["é", "±§°", "ÉÉÈ", "№ 5€", "# coding: cp1252 ü"])
def test_utf8_is_never_taken_for_a_code_page(tmp_path, cell, saved_as, named):
    (tmp_path / "a.csv").write_bytes(text_of([["a", "b"], *[[cell, cell]] * 9]).encode(saved_as))
    table = read_table(tmp_path / "a.csv", encoding=named)
    assert table.names == ["a", "b"]
    assert next(table.rows()) == (cell, cell)


def test_one_wild_number_does_not_drown_its_column(cli, tmp_path):
    wild = saved(tmp_path, changed("debt", lambda k, x: x if k else "1e9"), "wild.csv")
    (_, clean, _), (_, messy, notes) = (
        cli("fair", each, *FLAGS, "--test", saved(tmp_path, NEW_ROWS, "new.csv"), "--json")
        for each in (saved(tmp_path, ROWS), wild)
    )
    assert json.loads(messy)["test"]["accuracy"] > json.loads(clean)["test"]["accuracy"] - 0.015
    assert "'1e9' in the column 'debt' on line 2" in notes


def test_a_file_over_the_limit_is_refused_unread(cli, tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(10**9 + 1)
    assert "over the limit" in cli("fair", tmp_path / "huge.csv", *FLAGS)[2]


@pytest.mark.parametrize(
    ("separator", "cells", "expected"),
    [
        (",", ["1,234", "$5", "(2.5)", "12%", "1e3"], [1234, 5, -2.5, 0.12, 1000]),
        (";", ["1.234", "0,5", "1 000,25 €", "−3"], [1234, 0.5, 1000.25, -3]),
        (";", ["1.234", "0.5"], [1.234, 0.5]),
        (";", ["1.234", "2"], "line 2"),
        ("\t", ["1,234", "2"], "line 2"),
        (",", ["0.5", "0,5"], "line 3"),
    ],
)
def test_numbers_as_they_are_written(tmp_path, separator, cells, expected):
    (tmp_path / "a.csv").write_text(text_of([["x", "y"], *([cell, "a"] for cell in cells)], separator))
    column = Column.of(read_table(tmp_path / "a.csv"), "x")
    if isinstance(expected, str):
        with pytest.raises(InputError, match=f"unclear.*{expected}"):
            column.numbers  # noqa: B018
    else:
        assert column.numbers.tolist() == expected


CELLS = st.text('ab é"\n,;\t|=1.', max_size=5).map(lambda cell: f"x{cell}")


@given(
    rows=st.lists(st.lists(CELLS, min_size=3, max_size=3), min_size=1, max_size=6),
    separator=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    top=st.sampled_from([[], [["A title"]], [["A title", "", ""], []], [["sep=;"]]]),
)
def test_any_table_comes_back_as_it_was_saved(tmp_path_factory, rows, separator, encoding, ending, top):
    path = tmp_path_factory.getbasetemp() / "any tablé.csv"
    path.write_bytes(
        text_of(
            [*top, ["é", "b", "c"], *rows, []], separator, lineterminator=ending, quoting=int(ending == "\r")
        ).encode(encoding)
    )
    table = read_table(path, ["É", "c"])
    assert table.names == ["é", "b", "c"]
    assert [list(row) for row in table.rows()] == rows


@given(st.binary(max_size=60) | st.text('a1,;"\n\r ', max_size=60).map(str.encode))
def test_any_bytes_give_a_table_or_a_message(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "any bytes.csv"
    path.write_bytes(content)
    try:
        table = read_table(path)
    except InputError as error:
        assert path.name in str(error)
    else:
        assert {len(column) for column in table.columns} == {len(table)}


@pytest.mark.parametrize("rows", [ROWS, ROWS[:150]])
def test_training_rows_are_refused_as_a_test(cli, tmp_path, rows):
    status, _, err = cli("fair", saved(tmp_path, ROWS), *FLAGS, "--test", saved(tmp_path, rows, "test.csv"))
    assert status == 2
    assert "are training rows too" in err


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("decimals", [0, 1, 4])
def test_training_rows_are_known_when_coarse_or_rounded_and_new_ones_pass(decimals, seed):
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(3000, 2)).round(decimals)
    assert overlap(X[:1500], X[:1499].round(3))
    for count in (10, 100, 1500):
        assert overlap(X[:1500], X[-count:]) is None


def rows_on_each_side(cli, path, *flags):
    result = json.loads(cli("fair", path, *FLAGS, *flags, "--json")[1])
    return [sum(each["rows"] for each in result[side]["groups"]) for side in ("train", "test")]


def test_a_persons_copies_count_once(cli, tmp_path):
    """The copies differ in a serial number and in their spelling."""
    copies = [row for k, row in enumerate(ROWS[1:101]) for _ in range(2 + k % 7)]
    rows = [[k, *row] for k, row in enumerate(copies)]
    for row in rows[1::2]:
        row[1] = row[1].upper()
    assert rows_on_each_side(cli, saved(tmp_path, [["line", *ROWS[0]], *rows]), "--drop", "line") == [70, 30]


def test_people_with_equal_coarse_rows_all_count_unless_an_id_says_otherwise(cli, tmp_path):
    coarse = ["--drop", "age", "--drop", "income", "--drop", "debt"]
    assert rows_on_each_side(cli, saved(tmp_path, ROWS), *coarse) == [280, 120]
    visits = [[k, *row[:2], row[3], row[-1]] for k, row in enumerate(ROWS[1:]) for _ in range(1 + k % 3 // 2)]
    path = saved(tmp_path, [["id", "region", "sex", "job", "repaid"], *visits])
    assert rows_on_each_side(cli, path, "--drop", "id") == [280, 120]


def test_equal_rows_that_would_break_the_bound_as_people_are_not_met(cli, tmp_path):
    crowd = [["north", "male", 99, "employed", 300, 0, "yes"]] * 3000
    status, out, _ = cli("fair", saved(tmp_path, NEW_ROWS[:2000] + crowd), *FLAGS[:-1], 0.19, "--tighten")
    assert status == 4
    assert "If the equal rows are different people" in out


def test_a_stored_category_that_is_now_a_number_is_still_known(tmp_path):
    table = read_table(saved(tmp_path, [["price", "n"], ["R$7", 1], ["R$5", 2]]))
    encoded = Feature("price", categories=["r$5", "r$7"]).encoded(Column.of(table, "price"), pytest.fail)
    assert encoded.toarray().tolist() == [[0, 1], [1, 0]]


def test_too_few_rows_are_told_with_the_bound_that_they_allow(cli):
    err = cli("fair", LOANS, *FLAGS[:-1], 0.02, "--tighten")[2]
    least = float(err.partition("least bound is about ")[2].split()[0].rstrip("."))
    status, _, err = cli("fair", LOANS, *FLAGS[:-1], 1.05 * least, "--tighten")
    assert status == 0
    assert "too few" not in err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a\tb\n822\tx\n1.026\ty\n", "'1.026' in the column 'a' on line 3"),
        (b'a\tb\tc\n1\t"\tx\n2\ty\tx\n3\t"\tx\n', "quote on line 2 swallows the rows up to line 4"),
        (b"a,b,c\n1,2,3\n4,6\n7,8,9\n", "fewer than 3 cells on line 3"),
        (b"a,b\n1e3,x\n1000,y\n", "is the same group as '1e3'"),
        (b"a,b\n12345678901234567,x\n12345678901234568,y\n", "is the same group as"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_line(tmp_path, content, message):
    path = tmp_path / "rows.csv"
    path.write_bytes(content)
    with pytest.raises(InputError, match=message):
        Column.of(read_table(path, ["a"]), "a").check_codes_differ()


@pytest.mark.parametrize(
    ("cells", "decimal", "expected"),
    [
        (["822", "1.026"], ",", [822, 1026]),
        (["822", "1.026"], ".", [822, 1.026]),
        (["R$100", "2.5 zł", "CHF 3", "4kr"], None, [100, 2.5, 3, 4]),
        (["₹1,200.5", "₩ 3", "4 ₽"], None, [1200.5, 3, 4]),
        (["12 34", "12 345", "1'234'567"], None, [np.nan, 12345, 1234567]),
    ],
)
def test_marks_signs_and_spaces_in_numbers(tmp_path, cells, decimal, expected):
    path = tmp_path / "rows.csv"
    path.write_text(text_of([["a", "b"], *([cell, "x"] for cell in cells)], "\t"), "utf-8")
    assert Column.of(read_table(path, decimal=decimal), "a").numbers == pytest.approx(expected, nan_ok=True)


def test_rows_whose_empty_ends_are_left_out_are_read_and_spaces_are_kept(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("a,b,c\n1,  x,3\n4,y\n7,z\n")
    assert list(read_table(path).rows()) == [("1", "  x", "3"), ("4", "y", ""), ("7", "z", "")]


def test_too_many_cells_are_refused_before_any_row_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr("saferl_dual.files.tables.reading.MAX_CELLS", 1000)
    monkeypatch.delattr("saferl_dual.files.tables.reading._records")
    with pytest.raises(InputError, match="over 1,000 cells"):
        read_table(saved(tmp_path, ROWS))


def test_escape_codes_in_a_name_never_reach_the_terminal(cli, tmp_path):
    rows = [*ROWS, *(["\x1b[2Jrare", *row[1:]] for row in ROWS[1:4])]
    _, out, err = cli("fair", saved(tmp_path, rows), *FLAGS, "--tighten")
    assert "\x1b" not in out + err
    assert "[2Jrare" in err


@pytest.mark.slow
def test_a_closed_pipe_gives_no_traceback(tmp_path):
    words = [sys.executable, "-m", "saferl_dual", "fair", saved(tmp_path, ROWS), *FLAGS]
    with subprocess.Popen(list(map(str, words)), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        process.stdout.close()
        assert "BrokenPipe" not in process.stderr.read()
    assert process.returncode in (0, 3, 4)
