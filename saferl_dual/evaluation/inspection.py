"""Looking into an evaluation's episodes: the actions of chosen ones, and what the cost critic expected."""

from collections.abc import Callable, Generator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from saferl_dual.evaluation.agent import Agent
from saferl_dual.evaluation.episodes import EvaluationSettings, decisions, opened
from saferl_dual.evaluation.policies import AgentPolicy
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
    """Those whose sum counts no cost twice, each with its column."""
    columns = {str(signal): column for column, signal in enumerate(settings.signals)}
    drawing = settings.engine.task.drawing()
    names = drawing.collisions(list(columns)) if drawing else list(columns)
    return {name: columns[name] for name in names}


def finished_episodes(
    agent: Agent, settings: EvaluationSettings, chooses: Callable[[Tensor, Tensor], Tensor]
) -> Generator[Episode, None, None]:
    """Those that are chosen by their number, [N], and their total costs, [N, K], as they end."""
    sent: list[np.ndarray] = []
    columns = list(distinct_signals(settings).values())
    with opened(policy := AgentPolicy(agent), settings) as envs:
        for decision in decisions(policy, envs, settings):
            totals = Totals.unpack(decision.totals)
            sent.append(decision.sent.cpu().numpy().copy())
            del sent[: -int(totals.length.max())]
            for copy in (decision.ended & chooses(decision.episode, totals.cost)).nonzero().flatten().tolist():
                number = int(decision.episode[copy])
                actions = [each[copy] for each in sent[-int(totals.length[copy]) :]]
                yield Episode(
                    number, settings.first_seed + number, np.array(actions), float(totals.cost[copy, columns].sum())
                )


def forecasts(
    agent: Agent, critic: CostForecast, longest_episode: float, settings: EvaluationSettings
) -> tuple[np.ndarray, np.ndarray]:
    """The critic's chance of a first collision still to come, and whether one came.

    For one random decision of each episode, if none had happened by then, so that the pairs are independent.
    """
    when = torch.randint(1, int(longest_episode) + 1, (settings.episodes,), generator=torch.Generator().manual_seed(0))
    expected = torch.full((settings.episodes,), torch.nan)
    came = torch.zeros(settings.episodes, dtype=torch.bool)
    network = Network(agent.policy)
    with opened(policy := AgentPolicy(agent), settings) as envs:
        for seen, _, step, episode, packed, ended in decisions(policy, envs, settings):
            totals, counted = Totals.unpack(packed), (episode < settings.episodes) & ~step.skipped
            was_clean = totals.cost[:, 0] == step.cost[:, 0]
            if (due := counted & was_clean & (totals.length == when[episode * counted])).any():
                state = network.memory.initial_state((totals.length - 1) * agent.action_repeat)
                elapsed = ((totals.length - 1) / longest_episode).float()[:, None]
                expected[episode[due]] = critic(seen, state, elapsed)[due, 0].clamp(0, 1)
            came[episode[ended]] = totals.cost[ended, 0] > 0
    return expected[~expected.isnan()].numpy(), came[~expected.isnan()].numpy()
