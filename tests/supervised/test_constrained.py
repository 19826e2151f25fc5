"""ConstrainedClassifier, against scikit-learn's metrics and exact tests."""

import pickle
import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, binomtest, norm
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_score, recall_score, roc_curve
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from saferl_dual.errors import InputError
from saferl_dual.supervised import ConstrainedClassifier
from saferl_dual.supervised.classification.requirements import parse
from tests.supervised.scored import scored


def people(seed, count=4000):
    rng = np.random.default_rng(seed)
    group = rng.choice(["a", "b"], count, p=[0.6, 0.4])
    y = (rng.random(count) < np.where(group == "a", 0.4, 0.2)).astype(int)
    return np.c_[rng.normal(size=(count, 3)) + y[:, None], group == "b"], y, group


@cache
def stored(*requirements):
    return pickle.dumps(ConstrainedClassifier(requirements, steps=100).fit(*people(0)))


def fitted(*requirements):
    return pickle.loads(stored(*requirements))


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("recall>=.95", "recall >= 0.95"),
        (" Recall  ≥ 95 % ", "recall >= 0.95"),
        ("false positive rate < 0,05", "false_positive_rate <= 0.05"),
        ("FPR <= 1e-3 in each group", "false_positive_rate <= 0.001 for each group"),
        ("precision for every class > 0.8", "precision >= 0.8 for each class"),
        ("recall >= 0.8 for class >50K and each group", "recall >= 0.8 for class >50K for each group"),
        ("churn <= 0.1 for group 'Isle of Man'", "churn <= 0.1 for group Isle of Man"),
        ("equalized odds gap <= 0.1", "equalized_odds <= 0.1"),
    ],
)
def test_requirements_as_people_write_them(text, meaning):
    assert str(parse(text)) == meaning
    assert parse(meaning) == parse(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("recal >= 0.9", "Did you mean 'recall'"),
        ("f1 >= 0.9", "known form"),
        ("recall = 0.9", "known form"),
        ("recall >= 95", "between 0 and 1"),
        ("recall >= 1", "between 0 and 1"),
        ("recall >= 0.9 and precision >= 0.5", "known form"),
        ("recall >= 0.9 for each sex", "known form"),
        ("recall >= 0.9 for each group please", "known scope"),
        ("recall >= 0.9 for class a for class b", "twice"),
        ("demographic_parity >= 0.1", "has a ceiling"),
        (0.9, "must be a text"),
    ],
)
def test_another_text_is_refused_with_the_known_forms(text, cause):
    with pytest.raises(InputError, match=f"{cause}(?s:.*)RATE >= BOUND"):
        ConstrainedClassifier([text]).fit(*people(0, 50))


def test_a_recall_floor_holds_on_new_rows_with_the_false_alarms_of_the_best_test():
    X, y, _ = people(1, 100_000)
    predicted = fitted("recall >= 0.9").predict(X)
    recall = recall_score(y, predicted)
    assert 0.91 < recall < 0.97
    log_odds = X[:, :3].sum(1) + np.where(X[:, 3], np.log(0.2 / 0.8), np.log(0.4 / 0.6))
    false_alarms, recalls, _ = roc_curve(y, log_odds)
    assert predicted[y == 0].mean() < np.interp(recall, recalls, false_alarms) + 0.01


def test_a_slack_requirement_is_spent_on_the_other_error_unless_accuracy_is_asked_for():
    X, y, _ = people(1, 20_000)
    model = fitted("false_positive_rate <= 0.3")
    assert model.objective_ == "the highest recall"
    assert 0.22 < model.predict(X)[y == 0].mean() < 0.3
    accurate = ConstrainedClassifier("fpr <= 0.3", objective="accuracy", steps=100).fit(*people(0))
    assert accurate.score(X, y) > LogisticRegression().fit(*people(0)[:2]).score(X, y) - 0.005


def test_an_audit_has_the_exact_bounds_at_a_level_for_all_of_them():
    model = fitted("recall >= 0.7 for each group", "precision >= 0.5")
    X, y, group = people(2)
    predicted = model.predict(X)
    audit = model.audit(X, y, group)
    outcomes = [predicted[(y == 1) & (group == "a")], predicted[(y == 1) & (group == "b")], y[predicted == 1]]
    for result, each in zip(audit.requirements, outcomes, strict=True):
        lower = binomtest(each.sum(), len(each), alternative="greater").proportion_ci(1 - 0.05 / 3).low
        assert (result.rows, result.estimate, result.lower) == pytest.approx((len(each), each.mean(), lower))
    assert audit.verdict == "met"
    assert model.audit(X, 1 - y, group).verdict == "not_met"


def test_floors_for_each_group_with_churn_and_fairness_hold_together():
    X, y, group = people(0)
    previous = (X[:, :2].sum(1) > 1.2).astype(int)
    requirements = ["recall >= 0.75 for each group", "churn <= 0.1", "demographic_parity <= 0.07"]
    model = ConstrainedClassifier(requirements, tighten=False).fit(X, y, group, previous=previous)
    predicted = model.predict(X)
    assert np.mean(predicted != previous) <= 0.1
    for each in "ab":
        assert recall_score(y[group == each], predicted[group == each]) >= 0.75
        assert abs(predicted[group == each].mean() - predicted.mean()) <= 0.07
    assert model.score(X, y) > np.mean(previous == y)


def test_several_classes_each_have_a_rate():
    def rows(seed, count):
        rng = np.random.default_rng(seed)
        y = rng.choice(3, count, p=[0.6, 0.3, 0.1])
        return rng.normal(size=(count, 3)) + 2 * np.eye(3)[y], np.array(["cat", "dog", "owl"])[y]

    model = ConstrainedClassifier(["recall >= 0.75", "precision >= 0.9 for class Cat"], steps=100).fit(*rows(0, 6000))
    X, y = rows(1, 20_000)
    audit = model.calibrate(X, y)
    predicted = model.predict(X)
    expected = [*recall_score(y, predicted, average=None), precision_score(y, predicted, average=None)[0]]
    assert [each.estimate for each in audit.requirements] == pytest.approx(expected)
    assert audit.verdict == "met"
    assert recall_score(y, LogisticRegression().fit(X, y).predict(X), average=None).min() < 0.75
    X, y = rows(2, 5000)
    assert model.audit(X[y != "owl"], y[y != "owl"]).verdict == "undecided"


def test_the_positive_class_may_be_the_first():
    X, y, _ = people(0)
    labels = np.array(["legit", "fraud"])[y]
    model = ConstrainedClassifier("recall >= 0.9", positive="fraud", steps=100).fit(X, labels)
    assert 0.9 < recall_score(labels, model.predict(X), pos_label="fraud") < 0.97
    assert model.objective_ == "the fewest false positives"


def test_weights_change_the_errors_that_count_and_not_the_rates():
    X, y, _ = people(0)
    weights = np.where((y == 1) & (X[:, 0] < 1), 0.0, 1.0)
    model = ConstrainedClassifier("recall >= 0.9", objective="accuracy", tighten=False, steps=100)
    assert recall_score(y, model.fit(X, y, sample_weight=weights).predict(X)) >= 0.9
    assert recall_score(y, model.fit(X, y, sample_weight=1 + 50 * y).predict(X)) > 0.98


def test_calibration_spends_the_room_and_its_rows_give_no_second_verdict():
    model = fitted("recall >= 0.9")
    X, y, _ = people(1, 20_000)
    before = model.predict(X)
    audit = model.calibrate(X, y)
    assert audit.verdict == "met"
    assert 0.9 <= audit.requirements[0].lower < 0.903
    assert model.predict(X).sum() < before.sum()
    for again in (model.audit, model.calibrate):
        assert again(X, y).verdict == "undecided"
        assert again(*people(0)).verdict == "undecided"


@pytest.mark.parametrize("draws", [60, pytest.param(1500, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ["recall", "precision"])
def test_a_sequence_of_thresholds_ends_in_a_false_met_within_the_level(name, draws):
    """Scores are N(±1, 1) in two classes of one size. The truth crosses the bound in the middle of the sequence."""

    def truth(threshold):
        if name == "recall":
            return norm.sf(threshold - 1)
        return norm.sf(threshold - 1) / (norm.sf(threshold - 1) + norm.sf(threshold + 1))

    thresholds = sorted(np.linspace(-0.7, 0.7, 30), key=truth, reverse=True)
    rng = np.random.default_rng(0)
    truths = []
    for _ in range(draws):
        y = rng.integers(2, size=400)
        last = scored([f"{name} >= 0.84"], rng.normal(2 * y - 1), y).last_met(thresholds, 0.9)
        if last is not None:
            truths.append(truth(last))
    assert len(truths) > 0.9 * draws
    assert np.sum(np.array(truths) < 0.84) <= binom.ppf(0.999, draws, 0.1)


def test_a_rate_with_no_rows_is_never_met():
    model = fitted("recall >= 0.7 for each group", "precision >= 0.5")
    X, y, group = people(1)
    for rows in (group == "a", (group == "a") | (y == 0), model.predict(X) == 0):
        audit = model.audit(X[rows], y[rows], group[rows])
        assert audit.verdict != "met"
        assert "no test row" in audit.reasons[0]


def test_copies_of_a_few_rows_are_not_met():
    X, y, _ = people(1, 40)
    caught = fitted("recall >= 0.9").predict(X) == 1
    audit = fitted("recall >= 0.9").audit(X[caught].repeat(50, 0), y[caught].repeat(50))
    assert (audit.requirements[0].estimate, audit.verdict) == (1, "undecided")


def test_twins_on_both_sides_of_a_split_are_left_out_and_a_leak_is_not_met():
    X, y, _ = people(0, 3000)
    rows = np.random.default_rng(0).permutation(np.r_[:3000, :60])
    old, new = rows[:2000], rows[2000:]
    model = ConstrainedClassifier("recall >= 0.8", steps=30).fit(X[old], y[old])
    audit = model.audit(X[new], y[new])
    assert audit.verdict == "met"
    fresh = np.setdiff1d(new, old)
    assert audit.requirements[0].lower <= model.audit(X[fresh], y[fresh]).requirements[0].lower
    assert model.audit(X[rows[1700:]], y[rows[1700:]]).verdict == "undecided"


def test_the_pair_at_fault_is_named():
    requirements = ["positive_rate <= 0.9", "recall >= 0.9", "accuracy >= 0.5", "precision >= 0.9"]
    with pytest.warns(UserWarning, match='"recall >= 0.9" and "precision >= 0.9" conflict'):
        model = ConstrainedClassifier(requirements, steps=30).fit(*people(0, 1000))
    assert model.conflict_ == ["recall >= 0.9", "precision >= 0.9"]
    with pytest.warns(UserWarning, match='"accuracy >= 0.99" is out of reach'):
        ConstrainedClassifier(["accuracy >= 0.99", "recall >= 0.5"], steps=30).fit(*people(0, 1000))


def test_too_few_rows_are_told_with_a_number_that_is_enough():
    with pytest.warns(UserWarning, match="too few") as said:
        ConstrainedClassifier("recall >= 0.97", steps=50).fit(*people(0, 300))
    needed = int(str(said[0].message).partition("take about ")[2].split()[0].replace(",", ""))
    assert needed > 99 / 0.32 * 7 / 3
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The rows are too few")
        ConstrainedClassifier("recall >= 0.97", steps=50).fit(*people(0, 2 * needed))


@pytest.mark.parametrize(
    ("requirement", "arguments", "message"),
    [
        ("churn <= 0.1", {}, "Pass previous"),
        ("churn <= 0.1", {"previous": np.full(100, 0.7)}, "previous must have one of the classes"),
        ("recall >= 0.9 for each group", {}, "Pass sensitive_features"),
        ("recall >= 0.9 for group c", {"sensitive_features": ["a", "b"] * 50}, "Unknown group 'c'"),
        ("recall >= 0.9 for group 1", {"sensitive_features": np.eye(2)[[0, 1] * 50]}, "Write one of those"),
        ("recall >= 0.9 for class 2", {}, "Unknown class '2'"),
    ],
)
def test_mistakes_are_named(requirement, arguments, message):
    with pytest.raises(InputError, match=message):
        ConstrainedClassifier(requirement).fit(*people(0, 100)[:2], **arguments)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_scikit_learns_checks():
    by_rows = "a rate counts rows, and minibatches are drawn by them"
    differing = {f"check_sample_weight_equivalence_on_{kind}_data": by_rows for kind in ("dense", "sparse")}
    check_estimator(ConstrainedClassifier(["recall >= 0.6"], steps=20), expected_failed_checks=differing)


def test_a_search_over_a_pipeline_gets_each_folds_groups_and_older_predictions():
    X, y, group = people(0, 3000)
    model = ConstrainedClassifier(["recall >= 0.8 for each group", "churn <= 0.5"], steps=30, tighten=False)
    search = GridSearchCV(make_pipeline(StandardScaler(), model), {"constrainedclassifier__alpha": [1, 10]}, cv=2)
    given = {"constrainedclassifier__sensitive_features": pd.Series(group), "constrainedclassifier__previous": y}
    predicted = search.fit(pd.DataFrame(X), pd.Series(y), **given).predict(pd.DataFrame(X))
    assert min(recall_score(y[group == each], predicted[group == each]) for each in "ab") >= 0.8
    assert search.cv_results_["mean_test_score"].min() > 0.7
