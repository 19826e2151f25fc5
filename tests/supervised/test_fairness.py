import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame, false_positive_rate, selection_rate, true_positive_rate
from scipy.optimize import linprog
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from saferl_dual.errors import InputError
from saferl_dual.supervised import FairClassifier


def people(seed, count=4000, shares=(0.5, 0.35, 0.15)):
    rng = np.random.default_rng(seed)
    group = rng.choice(3, count, p=shares)
    sex = rng.integers(2, size=count)
    skill = rng.integers(-12, 13, count) / 6
    y = (1.5 * skill + 0.8 * (group - 1) + 0.6 * sex + rng.logistic(size=count) > 0).astype(int)
    return np.c_[skill, sex, np.eye(3)[group]], y, group


def gap_by_fairlearn(metrics, y, predicted, groups):
    return max(
        MetricFrame(metrics=each, y_true=y, y_pred=predicted, sensitive_features=groups).difference(method="to_overall")
        for each in metrics
    )


def test_it_is_near_the_best_randomised_classifier():
    X, y, group = people(0, 20_000)
    _, cell = np.unique(X, axis=0, return_inverse=True)
    gaps = np.array([np.bincount(cell, (group == g) / (group == g).sum() - 1 / len(y)) for g in range(3)])
    best = (y == 0).mean() - linprog(
        np.bincount(cell, 1 - 2 * y) / len(y), np.r_[gaps, -gaps], [0.02] * 6, bounds=(0, 1)
    ).fun
    model = FairClassifier(0.02).fit(X, y, group)
    assert best - 0.008 < model.score(X, y) <= best < FairClassifier().fit(X, y).score(X, y) - 0.005


@pytest.mark.parametrize(
    ("criterion", "metrics", "hidden"),
    [
        ("demographic_parity", [selection_rate], [8]),
        ("equal_opportunity", [true_positive_rate], []),
        ("equalized_odds", [true_positive_rate, false_positive_rate], []),
    ],
)
def test_each_criterion_holds_as_fairlearn_measures_it(criterion, metrics, hidden):
    X, y, group = people(1)
    model = FairClassifier(0.04, criterion, hidden=hidden).fit(X, y, group)
    assert model.gap_ == pytest.approx(gap_by_fairlearn(metrics, y, model.predict(X), group))
    assert model.gap_ <= 0.04 < gap_by_fairlearn(metrics, y, FairClassifier().fit(X, y).predict(X), group)
    assert model.score(X, y) > 0.76


def test_intersections_in_a_pipeline_with_the_groups_hidden():
    X, y, group = people(2)
    table = pd.DataFrame({"skill": X[:, 0], "sex": X[:, 1], "town": np.array(["a", "b", None])[group]})
    columns = make_column_transformer((StandardScaler(), ["skill"]), (OneHotEncoder(), ["sex"]))
    model = make_pipeline(columns, FairClassifier(0.05, intersect=True))
    model.fit(table, np.array(["no", "yes"])[y], fairclassifier__sensitive_features=table[["sex", "town"]])
    assert gap_by_fairlearn([selection_rate], y, model.predict(table) == "yes", np.c_[X[:, 1], group]) <= 0.05
    assert (model.predict(table) == "yes").mean() == pytest.approx(0.5, abs=0.2)


def test_a_tiny_group_counts_and_is_too_small_to_judge():
    X, y, group = people(3, shares=(0.6, 0.395, 0.005))
    model = FairClassifier(0.1, group_columns=[3, 4], intersect=True).fit(X, y)
    assert gap_by_fairlearn([selection_rate], y, model.predict(X), group) <= 0.1
    assert model.score(X, y) > 0.77
    audit = model.audit(*people(4, shares=(0.6, 0.395, 0.005)))
    assert [each.too_small for each in audit.rates] == [False, False, True]
    assert audit.verdict == "undecided"


def test_tightening_makes_it_hold_on_new_rows():
    new = people(99, 200_000)
    loose, tight = (
        FairClassifier(0.06, tighten=each, audit_rows=200_000).fit(*people(5, 20_000)).audit(*new)
        for each in (False, True)
    )
    assert tight.verdict == "met"
    assert tight.gap < loose.gap


def test_scikit_learns_checks():
    by_rows = "a group's rate counts rows, and minibatches are drawn by them"
    differing = {f"check_sample_weight_equivalence_on_{kind}_data": by_rows for kind in ("dense", "sparse")}
    check_estimator(FairClassifier(steps=12), expected_failed_checks=differing)


def test_mistakes_are_named():
    X, y, group = people(0, 300)
    for model, labels, groups, message in [
        (FairClassifier(2), y, group, "bound must be a probability"),
        (FairClassifier(criterion="equalised_odds"), y, group, "Did you mean 'equalized_odds'"),
        (FairClassifier(), y * 0, group, "only one class"),
        (FairClassifier(), y, group * 0, "one group"),
        (FairClassifier(), y, group[1:], "each of the 300 rows"),
        (FairClassifier(), y, np.arange(300), "300 groups"),
        (FairClassifier(group_columns=[9]), y, None, "no group_columns"),
    ]:
        with pytest.raises(InputError, match=message):
            model.fit(X, labels, groups)


def test_two_group_columns_with_one_name_both_count():
    X, y, group = people(0)
    columns = pd.DataFrame(np.c_[group == 0, X[:, 1]], columns=["flag", "flag"], dtype=int)
    plain = FairClassifier().fit(X, y)
    assert np.isnan(plain.gap_)
    assert plain.audit(X, y, columns).gap == max(plain.audit(X, y, each).gap for each in columns.to_numpy().T)


def test_sample_weights_act_as_in_logistic_regression():
    X, y, _ = people(0)
    weights = np.where(y, 4.0, 1.0)
    ours = FairClassifier().fit(X, y, sample_weight=weights).predict(X)
    agreeing = [np.mean(ours == LogisticRegression().fit(X, y, each).predict(X)) for each in (weights, None)]
    assert agreeing[0] > 0.96 > 0.9 > agreeing[1]


def test_a_data_frame_may_have_categories_and_text():
    X, y, group = people(0)
    frame = pd.DataFrame({"skill": X[:, 0], "sex": pd.Categorical(X[:, 1]), "region": np.array(list("abc"))[group]})
    model = FairClassifier(0.05, group_columns=["region"]).fit(frame, y)
    assert model.audit(frame, y).gap == model.gap_ <= 0.05
    assert model.score(frame, y) == pytest.approx(FairClassifier(0.05).fit(X, y, group).score(X, y), abs=0.01)
