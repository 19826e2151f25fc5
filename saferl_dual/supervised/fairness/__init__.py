"""Fair classification. Released pickles look for the estimator here."""

from saferl_dual.supervised.fairness.classifier import FairClassifier as FairClassifier
