"""Gymnasium's Blackjack, exactly: the best return at a chance of going bust, and the values of a policy."""

from functools import cache

import numpy as np
from gymnasium import spaces
from scipy.optimize import minimize_scalar

CARDS = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}
SPACE = spaces.Tuple([spaces.Discrete(size) for size in (32, 11, 2)])


def worth(hard, has_ace):
    return hard + 10 if has_ace and hard <= 11 else hard


@cache
def sticking(total, is_natural, hard, has_ace, cards=1):
    """The player's mean reward against the dealer's hand. A natural beats any other 21."""
    if cards == 2 and is_natural:
        return float(worth(hard, has_ace) != 21)
    if (dealer := worth(hard, has_ace)) >= 17:
        return 1.0 if dealer > 21 else float(np.sign(total - dealer))
    return sum(p * sticking(total, is_natural, hard + c, has_ace or c == 1, cards + 1) for c, p in CARDS.items())


def play(choose):
    """The mean return and the chance of going bust. `choose` takes what is seen, and both for sticking and hitting."""

    @cache
    def value(hard, has_ace, shown, is_first):
        if hard > 21:
            return np.array([-1.0, 1.0])
        total = worth(hard, has_ace)
        stick = np.array([sticking(total, is_first and total == 21, shown, shown == 1), 0.0])
        hit = sum(p * value(hard + c, has_ace or c == 1, shown, False) for c, p in CARDS.items())
        return choose((total, shown, int(total > hard)), stick, hit)

    hands = (
        (p * q * r, a + b, 1 in (a, b), s) for a, p in CARDS.items() for b, q in CARDS.items() for s, r in CARDS.items()
    )
    return sum(chance * value(*hand, True) for chance, *hand in hands)


def optimum(risk):
    """By duality, the least over λ of the best return − λ·(chance − risk)."""

    def dual(multiplier):
        weights = np.array([1, -multiplier])
        return play(lambda _, *both: max(both, key=weights.dot)) @ weights + multiplier * risk

    return minimize_scalar(dual, bounds=(0, 5), options={"xatol": 1e-4}).fun


def truth(policy):
    return play(lambda seen, *both: both[int(policy.predict(spaces.flatten(SPACE, seen))[0])])
