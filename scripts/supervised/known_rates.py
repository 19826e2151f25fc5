"""ConstrainedClassifier's verdicts on a population in which a linear classifier's true rates have a closed form."""

import warnings
from collections import Counter
from copy import copy

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr

from saferl_dual.supervised import ConstrainedClassifier

TRAINING_ROWS = 7000
TEST_ROWS = 3000
FEATURES = 6
# For each [group, label]: its share of the population, and its features' mean and standard deviation.
SHARES = np.array([[0.42, 0.18], [0.32, 0.08]])
MEANS = np.array([[0.0, 0.9], [-0.2, 0.6]])
SPREADS = np.array([[1.0, 1.2], [1.0, 1.2]])
# Each case's requirements, and how far their true rates are inside the bounds, from the chances of a positive.
CASES = {
    "recall": (["recall >= 0.9"], lambda chances: recall(chances) - 0.9),
    "precision": (["precision >= 0.85"], lambda chances: precision(chances) - 0.85),
    "several": (
        ["recall >= 0.75 for each group", "precision >= 0.5"],
        lambda chances: min(chances[:, 1].min() - 0.75, precision(chances) - 0.5),
    ),
}
JUST_PAST = 1e-4


def recall(chances):
    return (SHARES * chances)[:, 1].sum() / SHARES[:, 1].sum()


def precision(chances):
    return (SHARES * chances)[:, 1].sum() / (SHARES * chances).sum()


def population(rng, rows):
    groups, y = np.divmod(rng.choice(SHARES.size, rows, p=SHARES.ravel()), 2)
    features = MEANS[groups, y, None] + SPREADS[groups, y, None] * rng.normal(size=(rows, FEATURES))
    return np.c_[features, groups], y, groups


def positive_chances(model, threshold):
    """Return P(a positive prediction) for each [group, label], within which the score is normal."""
    [(weights, bias)] = model.layers_
    of_features = weights[:FEATURES, 0]
    centres = MEANS * of_features.sum() + np.array([[0], [1]]) * weights[FEATURES] + bias
    return ndtr((centres - threshold) / (SPREADS * np.linalg.norm(of_features)))


def just_past_the_bound(model, slack):
    """Return a copy of the model, at the nearest threshold at which a requirement is just broken."""

    def over(threshold):
        return slack(positive_chances(model, threshold)) + JUST_PAST

    shifts = sorted(np.linspace(-6, 6, 241), key=abs)
    other = next(each for each in model.threshold_ + np.array(shifts) if over(each) * over(model.threshold_) < 0)
    broken = copy(model)
    broken.threshold_ = brentq(over, model.threshold_, other)
    return broken


def draws(case, seeds=range(1, 201)):
    """Count the verdicts of three ways to test. Each draw has new training rows and new test rows."""
    requirements, slack = CASES[case]
    counts = {name: Counter() for name in ("`audit`", "`audit`, just past the bound", "`calibrate`")}
    warned = 0
    for seed in seeds:
        rng = np.random.default_rng(seed)
        with warnings.catch_warnings(record=True, action="always") as said:
            model = ConstrainedClassifier(requirements, random_state=seed).fit(*population(rng, TRAINING_ROWS))
        warned += bool(said)
        test = population(rng, TEST_ROWS)
        broken = just_past_the_bound(model, slack)
        for count, method in zip(counts.values(), [model.audit, broken.audit, model.calibrate], strict=True):
            is_met = method(*test).verdict == "met"
            tested = method.__self__
            room = float(slack(positive_chances(tested, tested.threshold_)))
            count.update(draws=1, met=int(is_met), false_met=int(is_met and room < 0), room=room / len(seeds))
    return {"requirements": requirements, "warned": warned, "tests": counts}
