"""A result replaces no file that has appeared since the start, and a file that cannot be written costs no verdict."""

import numpy as np
import pytest

from saferl_dual import InputError, certify, compare
from tests.toys import Coin


def idle(observation):
    return np.zeros(1)


@pytest.mark.parametrize(
    "command", [lambda **how: certify(idle, Coin, 0.5, 20, **how), lambda **how: compare(idle, idle, Coin, 20, **how)]
)
def test_a_file_that_appears_during_the_run_is_kept(command, tmp_path):
    path = tmp_path / "episodes.csv"
    with pytest.warns(UserWarning, match="episodes-2.csv"):
        command(csv=path, on_progress=lambda *_: path.write_text("another table"))
    assert path.read_text() == "another table"
    assert len((tmp_path / "episodes-2.csv").read_text().splitlines()) == 21


def test_a_place_that_cannot_be_written_is_refused_first_or_else_costs_no_verdict(tmp_path):
    blocked = tmp_path / "folder"
    found = certify(idle, Coin, 0.5, 40, seed=0, csv=blocked / "a.csv", on_progress=lambda *_: blocked.touch())
    assert (found.verdict, "not saved" in found.warnings[0]) == ("met", True)
    with pytest.raises(InputError, match="Cannot write"):
        certify(idle, Coin, 0.5, 40, csv=blocked / "a.csv", on_progress=lambda *_: 1 / 0)
