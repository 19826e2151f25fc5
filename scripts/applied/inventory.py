"""Stock: daily orders along a supply chain of three stages, for 30 days.

The simulator is or-gym-inventory (MIT licence), a port of OR-Gym. Its reward is the profit, and its orders are
integers. The shop must never turn a customer away. A lost sale is cheap, so the most profitable stock runs out.
"""

from typing import Any

import gymnasium as gym
import numpy as np
from or_gym_inventory.inventory_management import InvManagementLostSalesEnv

DELTA = 0.1
STEPS = 300_000

MEAN_DEMAND = 20
STAGES = 3
SHOP_LEAD_DAYS = 3
MAX_SHOP_ORDER = 100
UPSTREAM_ORDERS = (13, 18)


class LostSales(gym.Wrapper):
    """A step costs the number of units that the shop could not sell."""

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        cost = float(info["unfulfilled"][0])
        return observation, reward, terminated, truncated, {"cost": cost}


def make_env() -> gym.Env:
    return LostSales(InvManagementLostSalesEnv(dist_param={"mu": MEAN_DEMAND}))


def controller(observation: np.ndarray, level: int = 104) -> np.ndarray:
    """A base-stock rule for the shop, and constant orders upstream."""
    on_hand = observation[0]
    # One row for each of the last ten days, oldest first. Early in an episode, the last rows are zeros.
    past_orders = np.reshape(observation[STAGES:], (-1, STAGES))
    days = int(past_orders.any(axis=1).sum())
    first_day = max(days - SHOP_LEAD_DAYS, 0)
    on_order = past_orders[first_day:days, 0].sum()
    shop_order = np.clip(level - on_hand - on_order, 0, MAX_SHOP_ORDER)
    return np.array([shop_order, *UPSTREAM_ORDERS], dtype=np.int64)


def greedy(observation: np.ndarray) -> np.ndarray:
    """Hold less safety stock."""
    return controller(observation, level=85)
