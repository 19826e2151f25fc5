"""The base of the binary classifiers."""

from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets

from saferl_dual.errors import InputError
from saferl_dual.supervised.alignment import check_aligned


def two_classes(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the two classes, and each row's label as 0 or 1. scikit-learn's checks match the errors' first words."""
    check_classification_targets(y)
    classes, labels = np.unique(y, return_inverse=True)
    if len(classes) == 1:
        raise InputError(f"There is only one class, {classes.tolist()[0]!r}. Give rows of both.")
    if len(classes) > 2:
        raise InputError(
            f"Only binary classification is supported, and y has {len(classes)} classes. Merge them into two."
        )
    return classes, labels


class BinaryClassifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier that predicts the second of `classes_` where `decision_function` is above 0."""

    classes_: np.ndarray

    def predict(self, X: Any) -> np.ndarray:
        is_positive = self.decision_function(X) > 0
        return self.classes_[is_positive.astype(int)]

    def predict_proba(self, X: Any) -> np.ndarray:
        scores = self.decision_function(X)
        return expit(np.c_[-scores, scores])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        check_aligned(X=X, y=y, sample_weight=sample_weight)
        return super().score(X, y, sample_weight)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
