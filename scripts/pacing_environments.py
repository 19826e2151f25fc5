"""Small environments for `pacing_ablation.py`, each stepped as one batch so that a training takes seconds."""

from abc import abstractmethod

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv

from saferl_dual import BatchedEnv, Step


class ArrayEnv(BatchedEnv):
    """A batch whose state is one NumPy array, with a row for each environment."""

    horizon: int

    @abstractmethod
    def first_states(self) -> np.ndarray: ...

    @abstractmethod
    def advance(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Update `states`. Returns the rewards, the costs, and which episodes terminated."""

    def observe(self) -> torch.Tensor:
        return torch.tensor(self.states, dtype=torch.float32)

    def reset(self, seed: int) -> torch.Tensor:
        self.random = np.random.default_rng(seed)
        self.states = self.first_states()
        self.elapsed = np.zeros(self.num_envs, dtype=int)
        return self.observe()

    def step(self, actions: torch.Tensor) -> Step:
        rewards, costs, terminated = self.advance(actions.numpy())
        final_observation = self.observe()
        self.elapsed += 1
        truncated = (self.elapsed >= self.horizon) & ~terminated
        done = terminated | truncated
        self.states[done] = self.first_states()[done]
        self.elapsed[done] = 0
        return Step(
            observation=self.observe(),
            reward=torch.tensor(rewards, dtype=torch.float32),
            cost=torch.tensor(costs, dtype=torch.float32),
            terminated=torch.tensor(terminated),
            truncated=torch.tensor(truncated),
            final_observation=final_observation,
        )


class ToyText(ArrayEnv):
    """Samples the transition table of one of Gymnasium's toy-text environments."""

    def __init__(self, num_envs: int, env: gym.Env, horizon: int) -> None:
        self.num_envs = num_envs
        self.horizon = horizon
        self.observation_space = env.observation_space
        self.action_space = env.action_space
        self.start = env.unwrapped.initial_state_distrib.argmax()
        # For each state, action and outcome: the probability, the next state, the reward, and whether it terminates.
        self.table = np.zeros((env.observation_space.n, env.action_space.n, 3, 4))
        for state, by_action in env.unwrapped.P.items():
            for action, outcomes in by_action.items():
                self.table[state, action, : len(outcomes)] = outcomes

    @abstractmethod
    def is_failure(self, rewards: np.ndarray, terminated: np.ndarray) -> np.ndarray: ...

    def first_states(self) -> np.ndarray:
        return np.full(self.num_envs, self.start)

    def observe(self) -> torch.Tensor:
        return torch.tensor(self.states)

    def advance(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        outcomes = self.table[self.states, actions]
        draws = self.random.random((self.num_envs, 1))
        chosen = (draws < outcomes[..., 0].cumsum(1)).argmax(1)
        _, states, rewards, terminated = outcomes[np.arange(self.num_envs), chosen].T
        self.states = states.astype(int)
        return rewards, self.is_failure(rewards, terminated > 0), terminated > 0


class FrozenLake(ToyText):
    """The only reward is at the goal. A hole is a failure, and ends the episode."""

    def __init__(self, num_envs: int) -> None:
        super().__init__(num_envs, gym.make("FrozenLake8x8-v1", success_rate=0.95), horizon=100)

    def is_failure(self, rewards: np.ndarray, terminated: np.ndarray) -> np.ndarray:
        return terminated & (rewards == 0)


class CliffWalking(ToyText):
    """On slippery ground. A fall is a failure, and the episode goes on from the start."""

    def __init__(self, num_envs: int) -> None:
        super().__init__(num_envs, gym.make("CliffWalking-v1", is_slippery=True), horizon=200)

    def is_failure(self, rewards: np.ndarray, terminated: np.ndarray) -> np.ndarray:
        return rewards == -100


class CartPole(ArrayEnv):
    """Gymnasium's dynamics. A fall is a failure and ends the episode; being 0.3 m off centre is one and does not."""

    horizon = 100

    def __init__(self, num_envs: int) -> None:
        self.num_envs = num_envs
        self.dynamics = CartPoleVectorEnv(num_envs)
        self.dynamics.reset(seed=0)
        self.observation_space = self.dynamics.single_observation_space
        self.action_space = self.dynamics.single_action_space

    def first_states(self) -> np.ndarray:
        return self.random.uniform(-0.05, 0.05, (self.num_envs, 4))

    def advance(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        self.dynamics.state = self.states.T
        self.dynamics.prev_done[:] = False
        _, rewards, terminated, _, _ = self.dynamics.step(actions)
        self.states = self.dynamics.state.T
        return rewards, terminated | (abs(self.states[:, 0]) > 0.3), terminated


class Blackjack(ArrayEnv):
    """Sutton and Barto's game, with no bonus for a natural. Going bust is a failure, and ends the episode.

    The state is the player's sum with each ace as 1, whether it has an ace, and the dealer's card.
    """

    horizon = 21
    observation_space = spaces.Box(0, 31, (3,))
    action_space = spaces.Discrete(2)

    def __init__(self, num_envs: int) -> None:
        self.num_envs = num_envs

    def draw(self, count: int) -> np.ndarray:
        return np.minimum(self.random.integers(1, 14, (self.num_envs, count)), 10)

    def first_states(self) -> np.ndarray:
        hands = self.draw(2)
        return np.column_stack([hands.sum(1), (hands == 1).any(1), self.draw(1)])

    def advance(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        cards = self.draw(1)[:, 0] * actions
        self.states[:, 0] += cards
        self.states[:, 1] |= cards == 1
        player = _best_sum(self.states[:, 0], self.states[:, 1] == 1)
        is_bust = player > 21
        sticks = actions == 0

        dealers_cards = np.column_stack([self.states[:, 2], self.draw(16)])
        dealers_sums = _best_sum(dealers_cards.cumsum(1), (dealers_cards == 1).cumsum(1) > 0)
        dealer = dealers_sums[np.arange(self.num_envs), (dealers_sums >= 17).argmax(1)]
        outcomes = np.where(dealer > 21, 1, np.sign(player - dealer))
        return outcomes * sticks - is_bust, is_bust, sticks | is_bust


def _best_sum(sums: np.ndarray, has_ace: np.ndarray) -> np.ndarray:
    return sums + 10 * (has_ace & (sums <= 11))


class Runner(ArrayEnv):
    """A mass that is paid for its speed and pushed by gusts. A step costs the speed by which it is over the limit.

    The lower the limit, the more often an untrained policy passes it.
    """

    horizon = 32
    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, num_envs: int, limit: float) -> None:
        self.num_envs = num_envs
        self.limit = limit

    def first_states(self) -> np.ndarray:
        return np.zeros((self.num_envs, 1))

    def advance(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        gusts = self.random.normal(0, 0.05, self.states.shape)
        self.states = 0.9 * self.states + 0.3 * actions + gusts
        speeds = self.states[:, 0]
        return speeds, np.maximum(speeds - self.limit, 0), np.zeros(self.num_envs, dtype=bool)
