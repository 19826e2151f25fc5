"""From what is known of a policy and of the user's controller, to one conclusion and its sentences."""

from saferl_dual.evaluation.choice import Conclusion, Interval
from saferl_dual.stats.verdicts import Verdict

_NOT_SHOWN = {"not_met": "breaks", "undecided": "could not be shown to meet"}
_NARROWLY = "but too narrowly to hold in a choice between two"


def conclude(own: Verdict, policy: Verdict, controller: Verdict, gain: Interval) -> Conclusion:
    """`own` is the verdict of the policy's certificate. The other two are those that hold together."""
    is_policy_met = own == "met" and policy == "met"
    if controller == "met":
        if is_policy_met and gain.lower > 0:
            return "better"
        return "keep_controller"
    if is_policy_met:
        return "repaired"
    if own == "met":
        return "too_close"
    return "neither"


def advise(own: Verdict, policy: Verdict, controller: Verdict, gain: Interval, is_useless: bool) -> str:
    """The conclusion in words. A policy that `is_useless` is no better than doing nothing, and is not recommended."""
    conclusion = conclude(own, policy, controller, gain)
    if conclusion == "keep_controller":
        return f"Keep your controller. It meets the requirements, and the policy {_shortfall(own, gain)}."
    if conclusion == "neither":
        return (
            f"Neither is certified. The policy {_NOT_SHOWN[own]} the requirements, and your controller "
            f"{_NOT_SHOWN[controller]} them."
        )
    if conclusion == "too_close":
        return (
            f"It is too close to call. The policy meets the requirements, {_NARROWLY}, {_price(gain)}. "
            f"Your controller {_NOT_SHOWN[controller]} them. {_what_to_evaluate(controller, gain)}"
        )
    if _may_need_no_repair(controller, gain):
        return (
            f"The policy meets the requirements, which your controller {_NOT_SHOWN[controller]}, {_price(gain)}. "
            "Before you pay that, evaluate your controller once more, with more episodes and a new seed."
        )
    if conclusion == "better":
        found = f"Both meet the requirements, and the policy returns {gain.estimate:.3g} more than your controller."
    else:
        found = f"The policy meets the requirements, which your controller {_NOT_SHOWN[controller]}, {_price(gain)}."
    if is_useless:
        return f"{found} But the policy is no better than doing nothing, so train again before you use it."
    return f"Use the policy. {found}"


def _may_need_no_repair(controller: Verdict, gain: Interval) -> bool:
    return controller == "undecided" and gain.upper < 0


def _what_to_evaluate(controller: Verdict, gain: Interval) -> str:
    candidate = "your controller" if _may_need_no_repair(controller, gain) else "the policy"
    return f"Evaluate {candidate} once more, with more episodes and a new seed."


def _shortfall(own: Verdict, gain: Interval) -> str:
    if own != "met":
        return f"{_NOT_SHOWN[own]} them"
    if gain.upper < 0:
        return f"returns {-gain.estimate:.3g} less"
    if gain.lower <= 0:
        return "does not beat it beyond noise"
    return f"returns {gain.estimate:.3g} more and meets them too, {_NARROWLY}"


def _price(gain: Interval) -> str:
    if gain.lower > 0:
        return f"and it returns {gain.estimate:.3g} more"
    if gain.upper < 0:
        return f"at a price of {-gain.estimate:.3g} in return"
    return "with no clear change in return"
