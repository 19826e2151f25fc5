"""The one function that turns a specification and a table of episodes into a verdict. It uses only valid tests."""

import math
from dataclasses import replace

import numpy as np

from saferl_dual.evaluation.min_return import RETURN, MinReturn
from saferl_dual.evaluation.specification import Specification
from saferl_dual.evaluation.table import Episodes, sequential_test
from saferl_dual.rl.requirements import MeanCost, Requirement
from saferl_dual.stats.verdicts import TestResult


def judge(
    specification: Specification, table: Episodes, sequential: bool, is_fresh: bool, unfinished: int = 0
) -> dict[str, TestResult]:
    """A result for each requirement, by name. Their bounds on one side hold together at the confidence.

    :param sequential: whether the number of episodes depended on what they showed.
    :param is_fresh: whether the episodes are independent draws. If not, nothing is met.
    :param unfinished: the episodes that a fixed count still lacks. Leaving them out would favour short episodes, so
        each bound assumes the outcomes that are worst for it.
    """
    confidence = specification.each_confidence
    results: dict[str, TestResult] = {}
    for (name, requirement), costs in zip(specification.requirements.items(), table.cost.T, strict=True):
        if sequential:
            test = sequential_test(name, requirement, requirement.bound, confidence)
            result = test.judge(requirement.values(costs))
        elif unfinished:
            result = _judge_with_unfinished(requirement, costs, unfinished, confidence)
        else:
            result = requirement.judge(costs, confidence)
        if not is_fresh:
            result = replace(result, upper=requirement.limits[1] if requirement.limits else math.inf)
        results[name] = result
    if specification.min_return:
        result = specification.min_return.judge(table.reward, confidence, sequential)
        if unfinished:
            result = replace(result, lower=_least_return(specification.min_return, table, unfinished, confidence))
        results[RETURN] = result if is_fresh else replace(result, lower=-math.inf)
    return results


def _judge_with_unfinished(
    requirement: Requirement, costs: np.ndarray, unfinished: int, confidence: float
) -> TestResult:
    least = 0.0
    most = math.inf
    if isinstance(requirement, MeanCost) and requirement.cost_range:
        least, most = requirement.cost_range
    at_best = requirement.judge(np.append(costs, np.full(unfinished, least)), confidence)
    upper = math.inf
    if not requirement.needs_range:
        upper = requirement.judge(np.append(costs, np.full(unfinished, most)), confidence).upper
    return replace(requirement.judge(costs, confidence), lower=at_best.lower, upper=upper)


def _least_return(min_return: MinReturn, table: Episodes, unfinished: int, confidence: float) -> float:
    if min_return.worst is None:
        return -math.inf
    returns = np.append(table.reward, np.full(unfinished, min_return.worst))
    return min_return.judge(returns, confidence, sequential=False).lower
