"""A supervised verdict of met comes only from a valid test on new, independent rows."""

import math
import pickle
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from scipy.stats import binom, multinomial
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from saferl_dual.errors import InputError, TrainingWarning
from saferl_dual.supervised import (
    FairClassifier,
    KernelMachine,
    Require,
    SparseFunctionalClassifier,
    fit_smooth,
    train,
    train_robust,
)
from saferl_dual.supervised.classification.gaps import gap_bounds
from saferl_dual.supervised.freshness import TrainingRows
from saferl_dual.supervised.repeats import fingerprints, one_row_per_person
from tests.supervised.scored import scored


def value_in_the_row(model, values, *_):
    return values + 0 * model.weight.sum()


def solution_for(bound, data=None, **options):
    """Its requirement is on the first column of the data itself, so the truth is known."""
    if data is None:
        data = [torch.full((4,), 0.123)]
    return train(nn.Linear(1, 1), value_in_the_row, data, {"it": Require(value_in_the_row, bound, **options)}, steps=1)


# The requirement's bound and options, and a way to draw rows whose truth is just past that bound.
JUST_PAST = {
    "share": (0.0999, {"value_range": (0, 1)}, lambda rng: rng.random(100) < 0.1),
    "bounded": (0.4999, {"value_range": (0, 1)}, lambda rng: rng.random(100)),
    "rare spike": (0.999, {"value_range": (0, 200)}, lambda rng: 200 * (rng.random(100) < 0.005)),
    "rare spike, no range": (0.999, {}, lambda rng: 1000 * (rng.random(100) < 0.001)),
    "pareto, no most": (4.99, {"value_range": (0, math.inf)}, lambda rng: rng.pareto(1.2, 100)),
    "pareto, no least": (-5.01, {"value_range": (-math.inf, 0)}, lambda rng: -rng.pareto(1.2, 100)),
    "equality": (0.3, {"value_range": (0, 1), "equality": True, "tolerance": 0.1999}, lambda rng: rng.random(100)),
    "pointwise": (0.9897, {"pointwise": True, "tolerance": 0}, lambda rng: rng.random(300)),
}


@pytest.mark.parametrize("draws", [25, pytest.param(400, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", JUST_PAST)
def test_a_truth_just_past_the_bound_is_met_within_the_level(kind, draws):
    bound, options, draw = JUST_PAST[kind]
    solution = solution_for(bound, **options)
    rng = np.random.default_rng(0)
    met = 0
    for _ in range(draws):
        values = draw(rng).astype(float)
        # A second column tells the rows apart, as features would.
        met += solution.judge([values, rng.random(len(values))], confidence=0.9).verdict == "met"
    assert met <= binom.ppf(0.999, draws, 0.1)


@pytest.mark.slow
@pytest.mark.parametrize("between", [0.3, 0.9])
def test_values_that_are_seldom_other_than_0_or_1_keep_the_level(between):
    """The test is chosen by the values that were seen, so its level is checked over every outcome."""
    rows = 30
    solution = solution_for(0.25, value_range=(0, 1))
    met = [
        (rows - ones - others, ones, others)
        for ones, others in product(range(9), range(20))
        if solution.judge([np.repeat([0, 1, between], [rows - ones - others, ones, others]), np.arange(rows)]).verdict
        == "met"
    ]
    for share in np.geomspace(1e-3, 0.25, 30):
        of_ones = 0.25 - between * share
        assert 0 < multinomial.pmf(met, rows, [1 - of_ones - share, of_ones, share]).sum() <= 0.05


def test_a_mean_without_a_range_is_undecided_and_says_so_before_training():
    rows = [torch.rand(500, generator=torch.Generator().manual_seed(0))]
    with pytest.warns(TrainingWarning, match="value_range"):
        found = solution_for(100.0).judge(rows)
    assert found.verdict == "undecided"
    assert found.constraints["it"].estimate == pytest.approx(rows[0].mean().item())
    assert "value_range" in found.reasons[0]
    assert solution_for(0.6, value_range=(-math.inf, 1)).judge(rows).verdict == "met"
    assert solution_for(0.4, value_range=(0, math.inf)).judge(rows).verdict == "not_met"


@pytest.mark.parametrize("limits", [1, (1, 0), (0, math.nan), (0, 1, 2), ("0", "1")])
def test_a_bad_range_is_refused(limits):
    with pytest.raises(InputError, match="value_range must be"):
        Require(value_in_the_row, 0.5, value_range=limits)


def test_a_capped_loss_can_be_met():
    def rows(seed):
        x = torch.randn(1000, 2, generator=torch.Generator().manual_seed(seed))
        return x, (x[:, 0] > 0).long()

    def verdict(**options):
        return train_robust(nn.Linear(2, 1), rows(0), 0.01, 2.0, steps=3, **options).judge(rows(1)).verdict

    assert verdict(max_loss=4.1) == "met"
    assert verdict() == "undecided"
    with pytest.raises(InputError, match="above the bound"):
        verdict(max_loss=2.0)


@pytest.mark.parametrize("packed", [list, lambda columns: DataLoader(TensorDataset(*columns), 100, shuffle=True)])
def test_the_trainers_own_rows_and_copies_are_never_met(packed):
    old, new = torch.rand(2, 2, 300, generator=torch.Generator().manual_seed(0))
    solution = solution_for(0.9, packed(old), value_range=(0, 1))
    assert solution.judge(packed(new)).verdict == "met"
    for rows in (old, old[:, 100:150], torch.cat([new, old[:, :60]], 1), new.repeat(1, 3)):
        found = solution.judge(packed(rows))
        assert found.verdict == "undecided"
        assert "needs new, independent rows" in found.reasons[0]


@pytest.mark.parametrize("rows", [6, pytest.param(16, marks=pytest.mark.slow)])
def test_a_gaps_bounds_cover_it_over_every_outcome_and_size_of_the_group(rows):
    outcomes = np.array([each for each in product(range(rows + 1), repeat=4) if sum(each) == rows])
    lowers, uppers = np.array([gap_bounds((a, a + b), (c, c + d), 0.8) for a, b, c, d in outcomes.tolist()]).T
    rates = np.linspace(0.001, 0.999, 7)
    for share, inside, outside in product([0.1, 0.3, 0.5, 0.8], rates, rates):
        cells = np.outer([share, 1 - share], [1, 1]) * [[inside, 1 - inside], [outside, 1 - outside]]
        chances = multinomial.pmf(outcomes, rows, cells.ravel())
        gap = abs(inside - (share * inside + (1 - share) * outside))
        assert chances[uppers < gap].sum() <= 0.2
        assert chances[(uppers < gap) | (lowers > gap)].sum() <= 0.4


@pytest.mark.parametrize("draws", [20, pytest.param(300, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("criterion", "rates"),
    [("demographic_parity", (1, 0)), ("equal_opportunity", (0.3, 0.1)), ("equalized_odds", (0.9, 0.2))],
)
def test_a_gap_just_past_the_bound_is_met_within_the_level(criterion, rates, draws):
    rng = np.random.default_rng(0)
    bound = 0.7 * (rates[0] - rates[1]) - 1e-9
    met = 0
    for _ in range(draws):
        group = (rng.random(100) < 0.7).astype(int)
        predicted = rng.random(100) < np.take(rates, group)
        rows = scored([f"{criterion} <= {bound}"], predicted - 0.5, rng.integers(2, size=100), group)
        met += rows.audit(0.0, 0.9).verdict == "met"
    assert met <= binom.ppf(0.999, draws, 0.1)


def people(seed, count, is_coarse):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, 3))
    if is_coarse:
        X = np.sign(X)
    return X, (X[:, 0] + rng.logistic(size=count) > 0).astype(int), rng.integers(2, size=count)


@cache
def stored_model(is_coarse):
    return pickle.dumps(FairClassifier(0.15, steps=10).fit(*people(0, 2000, is_coarse)))


@pytest.mark.parametrize("is_coarse", [False, True])
def test_an_audit_with_training_rows_is_never_met(is_coarse):
    model = pickle.loads(stored_model(is_coarse))
    old = people(0, 2000, is_coarse)
    new = people(1, 2000, is_coarse)
    assert model.audit(*new).verdict == "met"
    X, y, group = (np.concatenate(parts) for parts in zip(old, new, strict=True))
    selections = [np.arange(2000)[::-1], np.arange(500, 1200), np.arange(0, 2000, 3), np.arange(1900, 4000)]
    if not is_coarse:
        selections.append(np.arange(1999, 4000))
    for rows, convert in product(selections, [np.float32, sparse.csr_array]):
        audit = model.audit(convert(X[rows]), y[rows], group[rows])
        assert {audit.verdict, *(each.gap.verdict for each in audit.rates)} == {"undecided"}
        assert "training rows" in audit.reasons[0]


def test_a_stored_model_holds_no_training_values():
    for value in people(0, 2000, False)[0][0]:
        assert value.tobytes() not in stored_model(False)
        assert np.float32(value).tobytes() not in stored_model(False)


def test_fingerprints_stay_what_stored_models_hold():
    assert fingerprints(np.array([[0.0, -0.0], [1.5, -2.0]])).tolist() == [0, 12716084523124635350]


def test_copies_do_not_narrow_an_audit():
    model = pickle.loads(stored_model(False))
    few = people(1, 40, False)
    once = model.audit(*few)
    copied = model.audit(*(part.repeat(50, axis=0) for part in few))
    assert copied.verdict == "undecided"
    assert [each.gap.upper for each in copied.rates] == [each.gap.upper for each in once.rates]


def test_a_group_that_the_audit_lacks_is_not_met():
    X, y, group = people(0, 2000, False)
    model = FairClassifier(0.3, steps=10).fit(X, y, np.where(np.arange(2000) < 100, 2, group))
    audit = model.audit(*people(1, 2000, False))
    assert [each.gap.verdict for each in audit.rates] == ["met", "met"]
    assert audit.verdict == "undecided"


@pytest.mark.parametrize("decimals", [0, 1, 2, 6])
def test_new_rows_are_not_taken_for_training_rows_even_if_sorted(decimals):
    rng = np.random.default_rng(0)
    for count in (30, 300, 1500):
        old, new = (rng.normal(0, 0.4, (size, 2)).round(decimals) for size in (1500, count))
        assert TrainingRows.of(old).sign_of_reuse(new) is None
        old, new = (rows[np.argsort(rows[:, 0], kind="stable")] for rows in (old, new))
        assert TrainingRows.of(old).sign_of_reuse(new) is None


def test_copies_are_told_from_people_who_look_alike():
    rng = np.random.default_rng(0)
    precise = rng.normal(size=(200, 3))
    copied = precise.repeat(rng.integers(1, 9, 200), axis=0)
    assert np.array_equal(copied[one_row_per_person(copied)], precise)

    codes = rng.integers(4, size=(3000, 3))
    for coarse in (codes, np.eye(4)[codes].reshape(3000, 12)):
        assert one_row_per_person(coarse).all()
        assert one_row_per_person(np.tile(coarse, (3, 1))).sum() == 3000


def test_pandas_indexes_that_disagree_are_refused():
    X, y, group = people(0, 200, False)
    X = pd.DataFrame(X)
    y = pd.Series(y)
    group = pd.Series(group)
    model = FairClassifier(0.15, steps=2).fit(X, y, group)
    for call in [
        lambda: model.fit(X, y, group.sort_values()),
        lambda: model.fit(X.to_numpy(), y, {"group": group[::-1]}),
        lambda: model.fit(X, y, group, sample_weight=(y + 1)[::-1]),
        lambda: model.audit(X, y, group.to_frame()[::-1]),
        lambda: model.audit(X[::-1], y, group.to_numpy()),
        lambda: model.audit(X[10:110], y[10:110], group[20:120]),
        lambda: model.score(X, y[::-1]),
        lambda: SparseFunctionalClassifier().fit(X, y[::-1]),
        lambda: KernelMachine().fit(X, y[::-1]),
        lambda: fit_smooth(X, y[::-1]),
        lambda: solution_for(1.0, (X, y[::-1])),
    ]:
        with pytest.raises(InputError, match=r"index of .* differs"):
            call()
    # A scaler's output, wrapped in a new frame, has lost its labels.
    assert model.audit(X[100:].reset_index(drop=True), y[100:], group[100:]).gap == (
        model.audit(X[100:], y[100:], group[100:]).gap
    )
