"""Looking into an evaluation's episodes: the actions of chosen ones, and what the cost critic expected."""

from collections.abc import Callable, Generator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from saferl_dual.envs.spaces import choose_rows
from saferl_dual.evaluation.episodes import EvaluationSettings, decisions, opened
from saferl_dual.evaluation.trained_policy import TrainedPolicy
from saferl_dual.rl.builder import CostForecast
from saferl_dual.rl.networks import Network
from saferl_dual.rl.statistics import Totals


class Episode(NamedTuple):
    """Its seed and its actions decide it. The policy alone would not: a batch's size changes the rounding."""

    number: int
    seed: int
    actions: np.ndarray
    cost: float


def distinct_signals(settings: EvaluationSettings) -> dict[str, int]:
    """Returns the cost signals whose sum counts no cost twice, each with its column."""
    columns = {str(signal): column for column, signal in enumerate(settings.signals)}
    drawing = settings.engine.task.drawing()
    if not drawing:
        return columns
    return {name: columns[name] for name in drawing.collisions(list(columns))}


def finished_episodes(
    policy: TrainedPolicy, settings: EvaluationSettings, chooses: Callable[[Tensor, Tensor], Tensor]
) -> Generator[Episode, None, None]:
    """Yields episodes as they end, if `chooses` picks them by their number, [N], and their total costs, [N, K]."""
    recent_actions: list[np.ndarray] = []
    columns = list(distinct_signals(settings).values())
    with opened(policy, settings) as envs:
        for decision in decisions(policy, envs, settings):
            totals = Totals.unpack(decision.totals)
            recent_actions.append(decision.sent.cpu().numpy().copy())
            del recent_actions[: -int(totals.length.max())]
            chosen = decision.ended & chooses(decision.episode, totals.cost)
            for env in chosen.nonzero().flatten().tolist():
                number = int(decision.episode[env])
                length = int(totals.length[env])
                actions = np.array([batch[env] for batch in recent_actions[-length:]])
                cost = float(totals.cost[env, columns].sum())
                yield Episode(number, settings.first_seed + number, actions, cost)


def forecasts(
    policy: TrainedPolicy, critic: CostForecast, longest_episode: float, settings: EvaluationSettings
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the critic's chances of a first collision still to come, and whether one came.

    There is a pair for one random decision of each episode, if that had no collision by then. So they are independent.
    """
    generator = torch.Generator().manual_seed(0)
    forecast_at = torch.randint(1, int(longest_episode) + 1, (settings.episodes,), generator=generator)
    predicted = torch.full((settings.episodes,), torch.nan)
    collided = torch.zeros(settings.episodes, dtype=torch.bool)
    network = Network(policy.policy)
    with opened(policy, settings) as envs:
        first_state = network.initial_state(envs.num_envs)
        state = first_state
        for observation, _, step, episode, packed, ended in decisions(policy, envs, settings):
            totals = Totals.unpack(packed)
            counts = (episode < settings.episodes) & ~step.skipped
            had_no_cost = totals.cost[:, 0] == step.cost[:, 0]
            is_due = counts & had_no_cost & (totals.length == forecast_at[episode.masked_fill(~counts, 0)])
            if is_due.any():
                elapsed = totals.length - 1
                context = (elapsed / longest_episode).float()[:, None]
                predicted[episode[is_due]] = critic(observation, state, context)[is_due, 0].clamp(0, 1)
            _, state = network.memory(network.channels_first(observation), state, None)
            state = choose_rows(step.terminated | step.truncated | step.skipped, first_state, state)
            collided[episode[ended]] = totals.cost[ended, 0] > 0
    has_forecast = ~predicted.isnan()
    return predicted[has_forecast].numpy(), collided[has_forecast].numpy()
