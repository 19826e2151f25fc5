"""Episodes of a run's certificate, found again from their seeds and written as a GIF."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from math import isclose
from pathlib import Path

import torch
from torch import Tensor

from saferl_dual.envs.scenes import Moment
from saferl_dual.errors import InputError, check_count
from saferl_dual.evaluation.inspection import Episode, distinct_signals, finished_episodes
from saferl_dual.files.disk import SIGNATURE, check_new, write_new
from saferl_dual.viz.replays import frames, to_gif
from saferl_dual.workflows.evaluate import RunEvaluation

MAX_REPLAYED = 20


def _first(evaluation: RunEvaluation, count: int, chooses: Callable[[Tensor, Tensor], Tensor]) -> list[Episode]:
    with closing(finished_episodes(evaluation.agent, evaluation.settings, chooses)) as found:
        return list(islice(found, count))


def failures(evaluation: RunEvaluation, count: int) -> list[Episode]:
    """The first to end that cost more than a chance's budget, or than a limit on the mean or the CVaR."""
    allowed = [each.allowance for each in evaluation.plan.specification.requirements.values()]
    return _first(evaluation, count, lambda _, costs: (costs > costs.new_tensor(allowed)).any(1))


def numbered(evaluation: RunEvaluation, numbers: Sequence[int]) -> list[Episode]:
    for number in numbers:
        check_count("An episode's number", number, evaluation.settings.episodes - 1, least=0)
    found = _first(evaluation, len(set(numbers)), lambda episode, _: torch.isin(episode, episode.new_tensor(numbers)))
    return sorted(found, key=lambda episode: numbers.index(episode.number))


def moments_of(evaluation: RunEvaluation, episode: Episode) -> Iterator[Moment]:
    settings, cost = evaluation.settings, 0.0
    signals = list(distinct_signals(settings))
    repeat = evaluation.agent.action_repeat
    for moment in settings.engine.moments(signals, repeat, episode.seed, list(episode.actions)):
        cost += moment.cost
        yield moment
    if not isclose(cost, episode.cost, rel_tol=1e-3):
        raise InputError(
            f"Episode {episode.number} cost {episode.cost:g}, and then {cost:g} with the same seed and actions, so it "
            "cannot be shown. `saferl-dual check` tells whether the environment ignores its seed."
        )


def replay(evaluation: RunEvaluation, target: Path, numbers: Sequence[int], most_failures: int | None) -> list[Episode]:
    """Returns the episodes that are shown. With none, nothing is written."""
    check_count(
        "The number of episodes to show", len(numbers) if most_failures is None else most_failures, MAX_REPLAYED
    )
    check_new(target, b"GIF")
    # Before any episode is run, see that it can be drawn.
    list(evaluation.settings.engine.moments([], 1, 0, []))
    shown = numbered(evaluation, numbers) if most_failures is None else failures(evaluation, most_failures)
    if shown:
        drawing = evaluation.settings.engine.task.drawing()
        each = (
            frames(drawing, f"episode {one.number}", moments_of(evaluation, one), len(one.actions)) for one in shown
        )
        write_new(target, to_gif(chain.from_iterable(each), SIGNATURE), b"GIF")
    return shown
