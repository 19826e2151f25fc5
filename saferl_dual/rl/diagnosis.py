"""Diagnoses of a training run or a certificate: messages that say what went wrong and what to try."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from saferl_dual.dual import Fixed
from saferl_dual.envs.action_limits import half_ranges, may_be_unlimited
from saferl_dual.migrations import moved_names
from saferl_dual.rl.controller import LagrangeController, default_cap_of
from saferl_dual.rl.requirements import Chance, Requirement, measured_name
from saferl_dual.stats.binomial import trials_to_decide
from saferl_dual.stats.verdicts import AtLeast, TestResult

# The topics of diagnoses that a certificate can overrule. One that ends in a space takes a requirement's name.
STILL = "still"
UNREACHABLE = "unreachable "  # training ended above the bound, with the measured value still falling
OVER_BOUND = "over bound "  # training stayed above the bound, and the measured value has stopped falling
AT_CAP = "cap "
FEW_EPISODES = "few episodes"
# The topic of a return that was still rising at the end. It is no fault, so training does not warn of it.
RISING = "rising"

# A policy stands still if it reaches fewer goals than this in an episode, or moves on a smaller share of its steps.
_FEW_GOALS = 0.05
_FEW_MOVES = 0.05
# A continuous action under this share of its range's half-width counts as no action. Limits that may stand
# for "none" count as ±1.
_IDLE = 0.02
# λ is at its cap from this share of the cap.
_NEAR_CAP = 0.99
# Above this failure rate, the task has not been learned at all.
_NEARLY_ALWAYS = 0.9
# A window holds this many episodes for each 1/δ, so that its risk is more than noise.
_WINDOW = 20
# The return has collapsed if it is under this share of the best so far.
_FALLEN_TO = 0.1
# A window's mean is still falling if it is under this share of the least before it.
_FALLING = 0.7

FROM_A_CONTROLLER = "If you have a controller that does the task, start from it (--controller)."
_TRAIN_LONGER = "train longer (--steps)"
_LOWER_FIRST_MULTIPLIER = "If you gave a first λ (dual.initial), lower it or leave it out."
_TO_MOVE_AGAIN = f"Loosen the requirement, or {_TRAIN_LONGER}. {_LOWER_FIRST_MULTIPLIER} {FROM_A_CONTROLLER}"


def _quantity(name: str, requirement: Requirement) -> str:
    name = measured_name(name, requirement.cost).replace("_", " ")
    return {"chance": f"chance of {name}", "mean": f"mean {name}", "cvar": f"CVaR of {name}"}[requirement.kind]


@dataclass
class Window:
    """Averages a value over consecutive windows of episodes, and keeps the latest mean and the least."""

    total: float = 0.0
    episodes: int = 0
    latest: float | None = None
    least: float | None = None
    is_falling: bool = False

    def add(self, value: float, episodes: int, enough: float) -> None:
        """Add the mean `value` of some episodes. The window closes once it holds `enough` of them."""
        self.total += value * episodes
        self.episodes += episodes
        if self.episodes < enough:
            return
        self.latest = self.total / self.episodes
        self.is_falling = self.least is not None and self.latest < _FALLING * self.least
        if self.least is None or self.latest < self.least:
            self.least = self.latest
        self.total = 0.0
        self.episodes = 0

    def least_so_far(self) -> float | None:
        """Return the least mean of a full window. Until there is one, return the mean of the open window."""
        if self.least is None and self.episodes:
            return self.total / self.episodes
        return self.least


@dataclass
class Diagnostics:
    """Monitors a training run. `current` has the diagnoses that hold now, and `told` the topics raised so far."""

    windows: dict[str, Window] = field(default_factory=dict)
    losses: Window = field(default_factory=Window)
    episodes: int = 0
    current: dict[str, str] = field(default_factory=dict)
    told: list[str] = field(default_factory=list)

    def check(
        self,
        controller: LagrangeController,
        progress: float,
        counts_goals: bool,
        acting: Callable[[], float],
        window_failures: int = _WINDOW,
    ) -> list[str]:
        """Take in the latest update, and return the new diagnoses.

        :param progress: the share of training that is done.
        :param acting: returns the share of the policy's mean actions that are not about 0.
        :param window_failures: a window holds this many episodes for each 1/δ.
        """
        dual = controller.dual
        latest = controller.latest
        fresh = controller.statistics.fresh
        self.episodes += fresh
        self.current = {}
        for (name, requirement), (_, constraint) in zip(controller.requirements.items(), dual.items(), strict=True):
            window = self.windows.setdefault(name, Window())
            value = controller.measured.get(name)
            enough = window_failures / requirement.rarity
            if value is not None:
                window.add(value, fresh, enough)
            is_warming_up = name in controller.curve.warming_up and progress < 1
            if isinstance(constraint.rule, Fixed) or is_warming_up:
                continue
            reached_cap = None
            if float(constraint.multiplier) >= _NEAR_CAP * constraint.cap:
                reached_cap = constraint.cap
            self._check_one(name, requirement, window, reached_cap, progress)
            if progress >= 1:
                self._check_episodes(name, round(enough))
        if latest:
            self.losses.add(-float(latest.reward.mean()), fresh, _WINDOW)
        if progress >= 0.5:
            mean_goals = None
            if latest and counts_goals and progress >= 1:
                mean_goals = float(latest.goals.mean())
            self._check_motion(mean_goals, float(dual.multipliers.max()), acting)
        new = [topic for topic in self.current if topic not in self.told]
        self.told += new
        if progress >= 1:
            self._check_rise(controller.curve.late_rise())
        return [self.current[topic] for topic in new]

    def _check_one(
        self, name: str, requirement: Requirement, window: Window, reached_cap: float | None, progress: float
    ) -> None:
        """Diagnose one requirement. `reached_cap` is the cap on its λ, or None while λ is under that."""
        if reached_cap and (window.latest is None or window.latest > requirement.bound):
            self.current[AT_CAP + name] = _at_cap_message(name, requirement, window.latest, reached_cap)

        is_finished = progress >= 1
        least = window.least_so_far()
        if least is not None and least > requirement.bound:
            quantity = _quantity(name, requirement)
            is_stuck_at_cap = bool(reached_cap) and progress >= 0.5
            if not window.is_falling and (is_finished or is_stuck_at_cap):
                self.current[OVER_BOUND + name] = (
                    f"The least {quantity} seen in training was {least:.3g}, above the bound of "
                    f"{requirement.bound:g}. If the certificate's estimate is above it too, look for a cost that no "
                    f"policy can avoid (`saferl-dual check`), {_TRAIN_LONGER}, or loosen the bound. {FROM_A_CONTROLLER}"
                )
            elif is_finished:
                self.current[UNREACHABLE + name] = (
                    f"The {quantity} was still falling late in training, at {least:.3g}. If the "
                    f"certificate is not `met`, {_TRAIN_LONGER}."
                )

    def _check_episodes(self, name: str, needed: int) -> None:
        if self.episodes < needed:
            self.current[FEW_EPISODES] = (
                f"Training finished only {self.episodes:,} episodes, too few for λ to learn from: {name} takes "
                f"{needed:,} at the least, and ten times that is better. If the certificate is not `met`, "
                f"{_TRAIN_LONGER}."
            )

    def _check_rise(self, rise: tuple[float, float] | None) -> None:
        if rise:
            before, latest = rise
            self.current[RISING] = (
                f"The return was still rising when training ended: from {before:.4g} in its third quarter to "
                f"{latest:.4g} in its last. Training longer (--steps) may earn more."
            )

    def _check_motion(self, mean_goals: float | None, multiplier: float, acting: Callable[[], float]) -> None:
        # `losses` follows minus the return, so its least is the best return.
        latest_return = -(self.losses.latest or 0.0)
        best_return = -(self.losses.least or 0.0)
        has_collapsed = best_return > 0 and abs(latest_return) < _FALLEN_TO * best_return
        if has_collapsed and acting() < _FEW_MOVES:
            self.current[STILL] = (
                f"The policy barely moves: its return has fallen from {best_return:.3g} to {latest_return:.3g}, with λ "
                f"at {multiplier:.3g}. {_TO_MOVE_AGAIN}"
            )
            return
        message = standing_still(mean_goals, None)
        if message:
            self.current[STILL] = message


def confirmed(
    diagnoses: Mapping[str, str], trained_for: Mapping[str, Requirement], results: Mapping[str, TestResult]
) -> dict[str, str]:
    """Return training's diagnoses without those on a bound that a certificate's `results` do not bear out.

    Training measures sampled actions, so only a certificate can say that a bound looks unreachable. After too short
    a training, nothing can.
    """
    kept = dict(diagnoses)
    if all(name in results and results[name].verdict == "met" for name in trained_for):
        kept.pop(FEW_EPISODES, None)
    for name, requirement in trained_for.items():
        result = results.get(name)
        if result is None or result.estimate <= max(result.bound, requirement.bound):
            for topic in (UNREACHABLE, OVER_BOUND, AT_CAP):
                kept.pop(topic + name, None)
        elif result.lower > requirement.bound and OVER_BOUND + name in kept and FEW_EPISODES not in kept:
            kept[OVER_BOUND + name] = f"The bound on {name} looks unreachable. {kept[OVER_BOUND + name]}"
    return kept


def _at_cap_message(name: str, requirement: Requirement, latest: float | None, cap: float) -> str:
    if isinstance(requirement, Chance) and latest is not None and latest > _NEARLY_ALWAYS:
        advice = (
            "In training nearly every episode still fails, and a higher cap would not help: the task has to "
            f"be learned first. So {_TRAIN_LONGER}. {_LOWER_FIRST_MULTIPLIER} {FROM_A_CONTROLLER}"
        )
    elif cap < _NEAR_CAP * default_cap_of(requirement):
        advice = "If the certificate is not `met`, raise the cap (dual.cap) or leave it out."
    else:
        advice = (
            "The penalty already outweighs the return, so a higher cap would not help. If the certificate is not "
            f"`met`, {_TRAIN_LONGER} or loosen the bound. {FROM_A_CONTROLLER}"
        )
    return f"λ is at its cap, {cap:.3g}, for {name}, so it can press no harder. {advice}"


def is_acting(space: spaces.Space, actions: Tensor) -> Tensor:
    """Return whether each of N actions is clearly not 0. Outside a bounded Box, every action counts as acting."""
    if isinstance(space, spaces.Box) and space.is_bounded():
        largest_entry = actions.reshape(len(actions), -1).float().abs().amax(1)
        spans = np.where(may_be_unlimited(space), 1.0, half_ranges(space))
        return largest_entry > _IDLE * float(spans.min())
    return torch.ones(len(actions), dtype=torch.bool, device=actions.device)


def standing_still(mean_goals: float | None, moving_share: float | None) -> str | None:
    """Return a diagnosis if the policy barely moves. If the environment counts goals, they alone decide."""
    if mean_goals is not None and mean_goals < _FEW_GOALS:
        evidence = f"it reaches {mean_goals:.2g} goals in an episode"
    elif mean_goals is None and moving_share is not None and moving_share < _FEW_MOVES:
        evidence = f"on {1 - moving_share:.0%} of its steps its action is about 0 or its observation stays the same"
    else:
        return None
    return f"The policy barely moves: {evidence}. Any safety may come from standing still. {_TO_MOVE_AGAIN}"


def _episodes_to_decide(
    requirement: Requirement | None, found: TestResult, episodes: int, confidence: float
) -> int | None:
    """Return how many episodes would decide if the estimate stayed as it is, or None if it is too near the bound."""
    if isinstance(requirement, Chance):
        return trials_to_decide(found.estimate, found.bound, confidence)
    if found.estimate < found.bound:
        margin = found.upper - found.estimate
    else:
        margin = found.estimate - found.lower
    gap = abs(found.bound - found.estimate)
    if gap > 1e-3 * margin:
        # The margin shrinks as 1 / √episodes.
        return round(episodes * (margin / gap) ** 2) + 1
    return None


def too_few_episodes(
    name: str, requirement: Requirement | None, found: TestResult, episodes: int, confidence: float
) -> str:
    """Return the diagnosis of an undecided result, with the number of episodes that would decide it."""
    if isinstance(found, AtLeast) and found.estimate < found.bound:
        return (
            f"The mean return, {found.estimate:.4g}, is under the minimum. More episodes would not make it `met`: "
            f"lower --min-return, or {_TRAIN_LONGER}."
        )
    needed = _episodes_to_decide(requirement, found, episodes, confidence)
    start = f"{episodes:,} episodes are too few to decide on {name}"
    to_improve = f"Train again with a lower target (--target, or requirements.{name}.target)."
    if isinstance(found, AtLeast):
        to_improve = f"Lower --min-return, or {_TRAIN_LONGER}."
    if needed is None:
        return f"{start}, and its estimate is so near the bound that no number would. {to_improve}"
    if not isinstance(found, AtLeast) and found.estimate > found.bound:
        return f"{start}. Its estimate is above the bound, so more would most likely give `not_met`. {to_improve}"
    if needed <= episodes:
        # The count is for a test of fixed size, and a sequential test needs more.
        needed = 2 * episodes
    return (
        f"{start}. At this estimate it takes about {needed:,}. Fix a count above that beforehand (--episodes), "
        "and test once on a new seed (--seed)."
    )


__getattr__ = moved_names(__name__)
