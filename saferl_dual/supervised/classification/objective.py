"""What a classifier minimises under its requirements."""

from collections.abc import Sequence

import numpy as np

from saferl_dual.dual.rates import CLASS_RATES
from saferl_dual.supervised.classification.measures import Measure

OBJECTIVES = ("auto", "accuracy")
# The cost of the kind of error that the requirements limit. It only breaks ties.
TIE_BREAK = 1e-4


def favoured_class(measures: Sequence[Measure], class_count: int) -> int | None:
    """Return the one of two classes that every requirement on a rate wants predicted more often, if there is one."""
    rates = [each for each in measures if not each.is_gap]
    if class_count > 2 or any(each.rate not in CLASS_RATES for each in rates):
        return None
    favoured = set()
    for measure in rates:
        assert measure.class_index is not None
        # Precision falls as its class is predicted more often, and the other rates rise.
        wants_more = measure.requirement.is_floor != (measure.rate == "precision")
        favoured.add(measure.class_index if wants_more else 1 - measure.class_index)
    if len(favoured) != 1:
        return None
    return favoured.pop()


def error_costs(class_count: int, favoured: int | None) -> np.ndarray:
    """Return the costs [label, predicted]. With a favoured class, only predicting that one wrongly counts."""
    costs = 1 - np.eye(class_count)
    if favoured is not None:
        costs[favoured, 1 - favoured] = TIE_BREAK
    return costs


def objective_in_words(favoured: int | None, positive: int | None) -> str:
    if favoured is None:
        return "the highest accuracy"
    if favoured == positive:
        return "the fewest false positives"
    return "the highest recall"
