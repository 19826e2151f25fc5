"""The base of the classifiers."""

from typing import Any

import numpy as np
from scipy.special import softmax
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


class Classifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier that predicts the class with the highest `decision_function`.

    With two classes that has one score, which predicts the second of `classes_` where it is above 0.
    """

    classes_: np.ndarray

    def predict(self, X: Any) -> np.ndarray:
        indices = self._scores_by_class(X).argmax(1)
        return self.classes_[indices]

    def predict_proba(self, X: Any) -> np.ndarray:
        return softmax(self._scores_by_class(X), axis=1)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        check_aligned(X=X, y=y, sample_weight=sample_weight)
        return super().score(X, y, sample_weight)

    def _scores_by_class(self, X: Any) -> np.ndarray:
        scores = self.decision_function(X)
        if scores.ndim == 1:
            return np.c_[np.zeros_like(scores), scores]
        return scores


class BinaryClassifier(Classifier):
    """A `Classifier` that takes only two classes."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
