"""ConstrainedClassifier on Adult, beside certified thresholds on logistic regression.

Every method trains on the same rows and may use the same held-out rows. All are then measured on a third part.
"""

import time
import warnings
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from mapie.risk_control import BinaryClassificationController
from scipy.stats import beta
from sklearn.linear_model import LogisticRegression

from saferl_dual.supervised import ConstrainedClassifier

SPLITS = range(1, 6)
CONFIDENCE = 0.95
FLOOR = 0.9
GROUP_FLOOR = 0.7
MOST_CHURN = 0.12
# The older model's own rows, and the shares of the rest at which the held-out and the third part begin.
OLDER_ROWS = 3000
CUTS = (0.56, 0.8)
# The best of 0.1, 1, 10 and 100 on the splits from 100 to 102.
PEER_C = {"precision": 1.0, "recall": 0.1, "groups": 1.0}


class Part(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    sex: np.ndarray
    previous: np.ndarray


def splits(data, seeds=SPLITS):
    """Yield the training, held-out and third parts. `previous` is from logistic regression on yet other rows."""
    table = pd.read_csv(data / "adult.csv.gz").drop(columns="uci_split")
    y = table.pop("income_gt_50k").to_numpy()
    sex = np.array(table.sex.tolist())
    numeric = table.select_dtypes("number")
    for seed in seeds:
        older, rest = np.split(np.random.default_rng(seed).permutation(len(y)), [OLDER_ROWS])
        parts = np.split(rest, [int(cut * len(rest)) for cut in CUTS])
        scaled = (numeric - numeric.iloc[parts[0]].mean()) / numeric.iloc[parts[0]].std()
        X = pd.get_dummies(table.assign(**scaled)).to_numpy(float)
        previous = LogisticRegression(max_iter=1000).fit(X[older], y[older]).predict(X)
        yield [Part(X[rows], y[rows], sex[rows], previous[rows]) for rows in parts]


def measured(predicted, part, is_met, seconds=None):
    predicted = predicted.astype(bool)
    is_positive = part.y == 1
    return {
        "met": bool(is_met),
        "seconds": seconds,
        "accuracy": np.mean(predicted == is_positive),
        "recall": predicted[is_positive].mean(),
        "precision": (predicted & is_positive).sum() / max(1, predicted.sum()),
        "false_positive_rate": predicted[~is_positive].mean(),
        "least_recall": min(predicted[is_positive & (part.sex == each)].mean() for each in np.unique(part.sex)),
        "churn": np.mean(predicted != part.previous),
    }


def ours(requirements, training, held_out, third):
    """Return the results after `audit`, and after `calibrate` in its place."""
    began = time.process_time()
    model = ConstrainedClassifier(requirements)
    model.fit(training.X, training.y, training.sex, previous=training.previous)
    seconds = time.process_time() - began
    results = {}
    for name, test in {"ours, `audit`": model.audit, "ours, `calibrate`": model.calibrate}.items():
        verdict = test(held_out.X, held_out.y, held_out.sex, previous=held_out.previous).verdict
        results[name] = measured(model.predict(third.X), third, verdict == "met", seconds)
    return results


def lower_bound(events, rows, confidence):
    """Clopper and Pearson's, apart from the package's own."""
    return np.nan_to_num(beta.ppf(1 - confidence, events, rows - events + 1))


def floor_bounds(rate, chances, y, thresholds):
    """Return the lower bound on precision or recall at each threshold."""
    predicted = chances >= thresholds[:, None]
    rows = predicted.sum(1) if rate == "precision" else y.sum()
    return lower_bound((predicted & (y == 1)).sum(1), rows, CONFIDENCE)


def fixed_sequence(rate, peer, training):
    """Return a thousand thresholds in the order of testing. The first is the safest on the training rows."""
    chances = peer.predict_proba(training.X)[:, 1]
    thresholds = np.quantile(chances, np.linspace(0, 1, 1001)[1:-1])
    if rate == "precision":
        thresholds = thresholds[::-1]
    return thresholds[floor_bounds(rate, chances, training.y, thresholds).argmax() :]


def certified_thresholds(rate, peer, training, held_out):
    """Return each method's threshold, or None where it certifies none."""
    sequence = fixed_sequence(rate, peer, training)
    is_met = floor_bounds(rate, peer.predict_proba(held_out.X)[:, 1], held_out.y, sequence) >= FLOOR
    passed = sequence[np.logical_and.accumulate(is_met)]
    thresholds = {"exact fixed sequence": passed[-1] if len(passed) else None}
    options = {"MAPIE": {}, "MAPIE, fixed sequence": {"fwer_method": "fixed_sequence", "list_predict_params": sequence}}
    for name, keywords in options.items():
        controller = BinaryClassificationController(peer.predict_proba, rate, FLOOR, CONFIDENCE, **keywords)
        # It warns that precision does not rise steadily with the threshold, which only costs power.
        with warnings.catch_warnings(action="ignore"):
            thresholds[name] = controller.calibrate(held_out.X, held_out.y).best_predict_param
    return thresholds


def one_floor(data, rate, seeds=SPLITS):
    results = []
    for training, held_out, third in splits(data, seeds):
        began = time.process_time()
        peer = LogisticRegression(C=PEER_C[rate], max_iter=1000).fit(training.X, training.y)
        seconds = time.process_time() - began
        chances = peer.predict_proba(third.X)[:, 1]
        result = ours([f"{rate} >= {FLOOR}"], training, held_out, third)
        for name, threshold in certified_thresholds(rate, peer, training, held_out).items():
            result[name] = {"met": False}
            if threshold is not None:
                result[name] = measured(chances >= threshold, third, True, seconds)
        results.append(result)
    return results


def best_thresholds(chances, part, is_shared, confidence):
    """Return the most accurate thresholds by sex that keep the requirements on this part, or None.

    With a confidence, their bounds must keep them. That is no valid test, so it favours the peer.
    """
    grid = np.linspace(0.05, 0.7, 261)
    names = np.unique(part.sex)
    errors = []
    changes = []
    allowed = []
    for name in names:
        rows = part.sex == name
        predicted = chances[rows] >= grid[:, None]
        errors.append((predicted != part.y[rows]).sum(1))
        changes.append((predicted != part.previous[rows]).sum(1))
        caught = (predicted & (part.y[rows] == 1)).sum(1)
        recall = caught / part.y[rows].sum()
        if confidence:
            recall = lower_bound(caught, part.y[rows].sum(), confidence)
        allowed.append(np.flatnonzero(recall >= GROUP_FLOOR))
    first, second = np.array([pair for pair in product(*allowed) if not is_shared or pair[0] == pair[1]]).T
    changed = changes[0][first] + changes[1][second]
    churn = changed / len(chances)
    if confidence:
        churn = 1 - lower_bound(len(chances) - changed, len(chances), confidence)
    if not (churn <= MOST_CHURN).any():
        return None
    best = np.where(churn <= MOST_CHURN, errors[0][first] + errors[1][second], np.inf).argmin()
    return {names[0]: grid[first[best]], names[1]: grid[second[best]]}


def recall_by_sex_and_churn(data, seeds=SPLITS):
    requirements = [f"recall >= {GROUP_FLOOR} for each group", f"churn <= {MOST_CHURN}"]
    of_each = 1 - (1 - CONFIDENCE) / 3
    methods = {
        "one threshold, passing the test": (True, of_each),
        "a threshold for each sex, passing the test": (False, of_each),
        "one threshold, with no margin": (True, None),
        "a threshold for each sex, with no margin": (False, None),
    }
    results = []
    for training, held_out, third in splits(data, seeds):
        peer = LogisticRegression(C=PEER_C["groups"], max_iter=1000).fit(training.X, training.y)
        result = ours(requirements, training, held_out, third)
        for name, (is_shared, confidence) in methods.items():
            thresholds = best_thresholds(peer.predict_proba(held_out.X)[:, 1], held_out, is_shared, confidence)
            result[name] = {"met": False}
            if thresholds is not None:
                predicted = peer.predict_proba(third.X)[:, 1] >= pd.Series(third.sex).map(thresholds).to_numpy()
                result[name] = measured(predicted, third, confidence is not None)
        results.append(result)
    return results
