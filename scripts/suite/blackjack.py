"""Gymnasium's Blackjack, solved exactly: the best return at a chance of going bust, and the values of a policy.

A hand is its hard total, in which an ace counts 1, and whether it has an ace.
"""

from functools import cache
from itertools import product

import numpy as np
from gymnasium import spaces
from scipy.optimize import minimize_scalar

# The chance of each card's value. Tens and the three face cards are all worth 10.
CARDS = dict.fromkeys(range(1, 10), 1 / 13) | {10: 4 / 13}
SPACE = spaces.Tuple([spaces.Discrete(size) for size in (32, 11, 2)])


def best_total(hard, has_ace):
    if has_ace and hard <= 11:
        return hard + 10
    return hard


@cache
def reward_of_sticking(player_total, is_natural, dealer_hard, dealer_has_ace, dealer_cards=1):
    """Return the player's mean reward against the dealer's hand. A natural beats any other 21."""
    dealer_total = best_total(dealer_hard, dealer_has_ace)
    if dealer_cards == 2 and is_natural:
        return float(dealer_total != 21)
    if dealer_total > 21:
        return 1.0
    if dealer_total >= 17:
        return float(np.sign(player_total - dealer_total))
    reward = 0.0
    for card, chance in CARDS.items():
        has_ace = dealer_has_ace or card == 1
        reward += chance * reward_of_sticking(player_total, is_natural, dealer_hard + card, has_ace, dealer_cards + 1)
    return reward


def play(choose):
    """Return the mean return and the chance of going bust, as an array.

    `choose` takes the observation, and such an array for sticking and for hitting. It returns one of the two.
    """

    @cache
    def value(hard, has_ace, dealer_card, is_first):
        if hard > 21:
            return np.array([-1.0, 1.0])
        total = best_total(hard, has_ace)
        is_natural = is_first and total == 21
        stick = np.array([reward_of_sticking(total, is_natural, dealer_card, dealer_card == 1), 0.0])
        hit = np.zeros(2)
        for card, chance in CARDS.items():
            hit += chance * value(hard + card, has_ace or card == 1, dealer_card, False)
        has_usable_ace = total > hard
        return choose((total, dealer_card, int(has_usable_ace)), stick, hit)

    mean = np.zeros(2)
    for first, second, dealer_card in product(CARDS, repeat=3):
        chance = CARDS[first] * CARDS[second] * CARDS[dealer_card]
        mean += chance * value(first + second, 1 in (first, second), dealer_card, True)
    return mean


def optimum(risk):
    """Return the best return at a risk. By duality, it is the least over λ of the best return − λ·(chance − risk)."""

    def dual(multiplier):
        weights = np.array([1, -multiplier])
        best = play(lambda observation, stick, hit: max(stick, hit, key=weights.dot))
        return best @ weights + multiplier * risk

    return minimize_scalar(dual, bounds=(0, 5), options={"xatol": 1e-4}).fun


def truth(policy):
    """Return a policy's exact mean return and chance of going bust."""

    def choose(observation, stick, hit):
        action = policy.predict(spaces.flatten(SPACE, observation))[0]
        if int(action) == 0:
            return stick
        return hit

    return play(choose)
