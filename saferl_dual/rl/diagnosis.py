"""What went wrong, in plain words, and what to try."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from gymnasium import spaces
from torch import Tensor

from saferl_dual.dual import Fixed
from saferl_dual.migrations import moved_names
from saferl_dual.rl.controller import LagrangeController
from saferl_dual.rl.requirements import Chance, Requirement, measured_name
from saferl_dual.stats.binomial import trials_to_decide
from saferl_dual.stats.verdicts import AtLeast, TestResult

# Topics that a certificate can overrule.
STILL, UNREACHABLE, AT_CAP = "still", "unreachable ", "cap "
_FEW_GOALS = 0.05
_FEW_MOVES = 0.05
_NEAR_CAP, _NEARLY_ALWAYS = 0.99, 0.9
# A window holds this many episodes for each 1/δ, so that its risk is more than noise.
_WINDOW = 20
_FALLEN_TO, _FALLING = 0.1, 0.7
_TO_MOVE_AGAIN = "Train longer, leave the first λ out (dual.initial), or loosen the requirement."
# A continuous action under this share of its reach counts as none.
_IDLE = 0.02


def _quantity(name: str, requirement: Requirement) -> str:
    name = measured_name(name, requirement.cost).replace("_", " ")
    return {"chance": f"chance of {name}", "mean": f"mean {name}", "cvar": f"CVaR of {name}"}[requirement.kind]


@dataclass
class Window:
    """Means over stretches of enough episodes, and the least of them."""

    total: float = 0.0
    episodes: int = 0
    latest: float | None = None
    least: float | None = None
    is_falling: bool = False

    def add(self, value: float, episodes: int, enough: float) -> None:
        self.total, self.episodes = self.total + value * episodes, self.episodes + episodes
        if self.episodes >= enough:
            self.latest = self.total / self.episodes
            self.is_falling = self.least is not None and self.latest < _FALLING * self.least
            self.least = self.latest if self.least is None else min(self.least, self.latest)
            self.total, self.episodes = 0.0, 0


@dataclass
class Diagnostics:
    """Follows a training. `current` has the diagnoses that hold now, and `told` the topics raised so far."""

    windows: dict[str, Window] = field(default_factory=dict)
    losses: Window = field(default_factory=Window)
    episodes: int = 0
    current: dict[str, str] = field(default_factory=dict)
    told: list[str] = field(default_factory=list)

    def check(
        self, controller: LagrangeController, progress: float, counts_goals: bool, acting: Callable[[], float]
    ) -> list[str]:
        """Take in the latest update, and return the new diagnoses. `acting` is the share of mean actions that move."""
        requirements, dual, latest = controller.requirements, controller.dual, controller.latest
        fresh = controller.statistics.fresh
        self.episodes += fresh
        self.current = {}
        for (name, requirement), (_, constraint) in zip(requirements.items(), dual.items(), strict=True):
            window, value = self.windows.setdefault(name, Window()), controller.measured.get(name)
            if value is not None:
                window.add(value, fresh, _WINDOW / requirement.rarity)
            if isinstance(constraint.rule, Fixed) or (name in controller.curve.held and progress < 1):
                continue
            at_cap = float(constraint.multiplier) >= _NEAR_CAP * constraint.cap
            self._check_one(name, requirement, window, constraint.cap if at_cap else None, progress)
        if latest:
            self.losses.add(-float(latest.reward.mean()), fresh, _WINDOW)
        if progress >= 0.5:
            goals = float(latest.goals.mean()) if latest and counts_goals and progress >= 1 else None
            self._check_motion(goals, float(dual.multipliers.max()), acting)
        new = [topic for topic in self.current if topic not in self.told]
        self.told += new
        return [self.current[topic] for topic in new]

    def _check_one(
        self, name: str, requirement: Requirement, window: Window, cap: float | None, progress: float
    ) -> None:
        if cap and (window.latest is None or window.latest > requirement.bound):
            is_hopeless = isinstance(requirement, Chance) and (window.latest or 0) > _NEARLY_ALWAYS
            self.current[AT_CAP + name] = f"λ is at its cap, {cap:.3g}, for {name}, so it can press no harder. " + (
                "Nearly every episode still fails, and a higher cap would not help: the task has to be learned first. "
                "Train longer, and leave the first λ out (dual.initial)."
                if is_hopeless
                else "Train longer, raise the cap (dual.cap), or loosen the bound."
            )
        least = window.total / window.episodes if window.least is None and window.episodes else window.least
        is_above, quantity = least is not None and least > requirement.bound, _quantity(name, requirement)
        if is_above and not window.is_falling and (progress >= 1 or (cap and progress >= 0.5)):
            self.current[UNREACHABLE + name] = (
                f"The bound of {requirement.bound:g} looks unreachable: the least {quantity} seen in training was "
                f"{least:.3g}. Loosen the bound, train longer, or look for a cost that no policy can avoid with "
                "`saferl-dual check`."
            )
        elif is_above and progress >= 1:
            self.current[UNREACHABLE + name] = (
                f"With sampled actions, the {quantity} was still falling late in training, at {least:.3g}. If the "
                "certificate is not `met`, train longer."
            )
        if progress >= 1 and self.episodes < (needed := round(_WINDOW / requirement.rarity)):
            self.current["few episodes"] = (
                f"Training finished only {self.episodes:,} episodes, too few for λ to learn from: {name} takes "
                f"{needed:,} at the least, and ten times that is better. Train for more steps, or shorten the episodes."
            )

    def _check_motion(self, mean_goals: float | None, multiplier: float, acting: Callable[[], float]) -> None:
        now, best = -(self.losses.latest or 0.0), -(self.losses.least or 0.0)
        if best > 0 and abs(now) < _FALLEN_TO * best and acting() < _FEW_MOVES:
            self.current[STILL] = (
                f"The policy barely moves: its return has fallen from {best:.3g} to {now:.3g}, with λ at "
                f"{multiplier:.3g}. {_TO_MOVE_AGAIN}"
            )
        elif message := standing_still(mean_goals, None):
            self.current[STILL] = message


def is_acting(space: spaces.Space, actions: Tensor) -> Tensor:
    """[N]. Only a continuous action can be told to be none."""
    if isinstance(space, spaces.Box) and space.is_bounded():
        return actions.reshape(len(actions), -1).abs().amax(1) > _IDLE * (space.high - space.low).min() / 2
    return torch.ones(len(actions), dtype=torch.bool, device=actions.device)


def standing_still(mean_goals: float | None, moving_share: float | None) -> str | None:
    """Goals decide, where the environment counts them."""
    if mean_goals is not None:
        sign = f"it reaches {mean_goals:.2g} goals in an episode" if mean_goals < _FEW_GOALS else None
    elif moving_share is not None and moving_share < _FEW_MOVES:
        sign = f"on {1 - moving_share:.0%} of its steps its action is about 0 or its observation stays the same"
    else:
        sign = None
    return sign and f"The policy barely moves: {sign}. Any safety may come from standing still. {_TO_MOVE_AGAIN}"


def too_few_episodes(
    name: str, requirement: Requirement | None, found: TestResult, episodes: int, confidence: float
) -> str:
    """For an undecided finding. The number is that which would decide if the estimate stayed as it is."""
    if isinstance(found, AtLeast) and found.estimate < found.bound:
        return f"The mean return, {found.estimate:.4g}, is under the minimum. More episodes would not make it `met`."
    gap = abs(found.bound - found.estimate)
    if isinstance(requirement, Chance):
        needed = trials_to_decide(found.estimate, found.bound, confidence)
    else:
        margin = found.upper - found.estimate if found.estimate < found.bound else found.estimate - found.lower
        needed = round(episodes * (margin / gap) ** 2) + 1 if gap > 1e-3 * margin else None
    start = f"{episodes:,} episodes are too few to decide on {name}"
    if needed is None:
        return f"{start}, and its estimate is so near the bound that no number would. Train again with a lower target."
    # A sequential test needs more than the count that is reckoned here.
    needed = needed if needed > episodes else 2 * episodes
    return (
        f"{start}. At this estimate it takes about {needed:,}. Fix a count above that beforehand, "
        "and test once on a new seed."
    )


__getattr__ = moved_names(__name__)
