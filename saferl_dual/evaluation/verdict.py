"""The one function that turns a specification and a table of episodes into a verdict. It uses only valid tests."""

import math
from dataclasses import replace

from saferl_dual.evaluation.min_return import RETURN
from saferl_dual.evaluation.specification import Specification
from saferl_dual.evaluation.table import Episodes, sequential_test
from saferl_dual.stats.verdicts import TestResult


def judge(specification: Specification, table: Episodes, sequential: bool, is_fresh: bool) -> dict[str, TestResult]:
    """A result for each requirement, by name. Their bounds on one side hold together at the confidence.

    :param sequential: whether the number of episodes depended on what they showed.
    :param is_fresh: whether the episodes are independent draws. If not, nothing is met.
    """
    confidence = specification.each_confidence
    results: dict[str, TestResult] = {}
    for (name, requirement), costs in zip(specification.requirements.items(), table.cost.T, strict=True):
        if sequential:
            test = sequential_test(name, requirement, requirement.bound, confidence)
            result = test.judge(requirement.values(costs))
        else:
            result = requirement.judge(costs, confidence)
        if not is_fresh:
            result = replace(result, upper=requirement.limits[1] if requirement.limits else math.inf)
        results[name] = result
    if specification.min_return:
        result = specification.min_return.judge(table.reward, confidence, sequential)
        results[RETURN] = result if is_fresh else replace(result, lower=-math.inf)
    return results
