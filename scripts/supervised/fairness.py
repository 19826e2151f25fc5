"""FairClassifier beside fairlearn on COMPAS and Adult, and its verdicts on a known population."""

import time

import numpy as np
import pandas as pd
from fairlearn.reductions import DemographicParity, ExponentiatedGradient
from scipy.special import ndtr
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from saferl_dual.supervised import FairClassifier

BOUND = 0.02
SPLITS = range(1, 6)
# The known population: each group's share, and the mean of its two features.
SHARES = np.array([0.5, 0.3, 0.2])
MEANS = np.array([[0.5, 0.2], [-0.3, 0.0], [-0.6, -0.4]])
# The file, the label, the group, and a column that is no feature.
DATA_SETS = {
    "compas": ("compas.csv", "two_year_recid", "race", "decile_score"),
    "adult": ("adult.csv.gz", "income_gt_50k", "sex", "uci_split"),
}


def splits(data, name):
    file, label, group, unused = DATA_SETS[name]
    table = pd.read_csv(data / file).drop(columns=unused)
    if name == "compas":
        table["race"] = table.race.where(table.race.isin(["African-American", "Caucasian", "Hispanic"]), "Other")
    y = table.pop(label).to_numpy()
    groups = np.array(table[group].tolist())
    numeric = table.select_dtypes("number")
    for seed in SPLITS:
        training, test = train_test_split(np.arange(len(y)), test_size=0.3, random_state=seed)
        scaled = (numeric - numeric.iloc[training].mean()) / numeric.iloc[training].std()
        X = pd.get_dummies(table.assign(**scaled)).to_numpy(float)
        yield [(X[rows], y[rows], groups[rows]) for rows in (training, test)]


def positive_chances(model, X):
    """Return each row's chance of a positive prediction, so that fairlearn is judged by its expectation."""
    if isinstance(model, ExponentiatedGradient):
        return model._pmf_predict(X)[:, 1]
    return model.predict(X)


def fit_and_measure(model, training, test):
    X, y, groups = training
    began = time.process_time()
    if isinstance(model, LogisticRegression):
        model.fit(X, y)
    else:
        model.fit(X, y, sensitive_features=groups)
    result = {"seconds": time.process_time() - began}
    for part, (X, y, groups) in {"train": training, "test": test}.items():
        positive = positive_chances(model, X)
        result[f"{part}_accuracy"] = np.where(y, positive, 1 - positive).mean()
        result[f"{part}_gap"] = max(abs(positive[groups == group].mean() - positive.mean()) for group in set(groups))
    return result


def compare(data, name):
    plain = LogisticRegression(max_iter=1000)
    models = {
        "logistic regression": plain,
        "fairlearn": ExponentiatedGradient(plain, DemographicParity(difference_bound=BOUND)),
        "FairClassifier": FairClassifier(BOUND),
        "with `tighten`": FairClassifier(BOUND, tighten=True),
        "with `hidden=[32]`": FairClassifier(BOUND, hidden=[32], alpha=10.0),
    }
    result = {method: [] for method in models}
    for training, test in splits(data, name):
        for method, model in models.items():
            result[method].append(fit_and_measure(clone(model), training, test))
    return result


def population(rng, rows):
    groups = rng.choice(len(SHARES), rows, p=SHARES)
    features = MEANS[groups] + rng.normal(size=(rows, MEANS.shape[1]))
    y = features.sum(1) + rng.logistic(size=rows) > 0
    return np.c_[features, np.eye(len(SHARES))[groups]], y, groups


def true_gap(model):
    """Return a linear model's exact gap. In each group its score is normal."""
    [(weights, _)] = model.layers_
    centres = model.decision_function(np.c_[MEANS, np.eye(len(SHARES))])
    rates = ndtr(centres / np.linalg.norm(weights[: MEANS.shape[1]]))
    return np.abs(rates - SHARES @ rates).max()


def draws(count=60, bound=0.05, rows=20_000):
    """Without `tighten`, and with many test rows, true gaps are just either side of the bound: the hard case."""
    result = {}
    for name, tighten, test_rows in [("plain", False, 5 * rows), ("tightened", True, rows * 3 // 7)]:
        found = []
        for seed in range(count):
            rng = np.random.default_rng(seed)
            model = FairClassifier(bound, tighten=tighten, random_state=seed).fit(*population(rng, rows))
            found.append((model.audit(*population(rng, test_rows)).verdict == "met", true_gap(model) > bound))
        met, is_over = np.array(found).T
        result[name] = {"draws": count, "over": int(is_over.sum()), "met": int(met.sum())}
        result[name]["false_met"] = int((met & is_over).sum())
    return result
