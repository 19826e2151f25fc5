from saferl_dual.supervised.classification.audit import ScoredRows
from saferl_dual.supervised.classification.groups import Groups
from saferl_dual.supervised.classification.measures import Cells, measures_of
from saferl_dual.supervised.classification.requirements import parse_all


def scored(requirements, scores, labels, groups=None):
    """Rows of two classes with these scores, to test a verdict with no training."""
    cells = Cells(Groups.of(groups, len(labels)), labels.astype(int), None, 2)
    return ScoredRows(scores, cells, measures_of(parse_all(requirements), cells, [0, 1], 1))
