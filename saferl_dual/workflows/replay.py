"""Replays episodes of a run's certificate from their seeds, and writes them as a GIF."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from math import isclose
from pathlib import Path

import torch
from PIL.Image import Image
from torch import Tensor

from saferl_dual.envs.scenes import Moment
from saferl_dual.errors import InputError, check_count
from saferl_dual.evaluation.inspection import Episode, distinct_signals, finished_episodes
from saferl_dual.files.disk import SIGNATURE, check_new, write_new
from saferl_dual.viz.replays import frames, to_gif
from saferl_dual.workflows.evaluate import RunEvaluation

MAX_REPLAYED = 20


def _first_chosen(evaluation: RunEvaluation, count: int, chooses: Callable[[Tensor, Tensor], Tensor]) -> list[Episode]:
    """Return the first `count` episodes to end for which `chooses(episode_numbers, costs)` is true."""
    with closing(finished_episodes(evaluation.policy, evaluation.settings, chooses)) as found:
        return list(islice(found, count))


def failures(evaluation: RunEvaluation, count: int) -> list[Episode]:
    """Return the first episodes to end that cost more than a chance's budget, or a limit on the mean or the CVaR."""
    allowances = [each.allowance for each in evaluation.plan.specification.requirements.values()]

    def has_failed(_: Tensor, costs: Tensor) -> Tensor:
        return (costs > costs.new_tensor(allowances)).any(1)

    return _first_chosen(evaluation, count, has_failed)


def numbered(evaluation: RunEvaluation, numbers: Sequence[int]) -> list[Episode]:
    """Return the episodes with these numbers, in the order given."""
    for number in numbers:
        check_count("An episode's number", number, evaluation.settings.episodes - 1, least=0)

    def is_wanted(episode_numbers: Tensor, _: Tensor) -> Tensor:
        return torch.isin(episode_numbers, episode_numbers.new_tensor(numbers))

    found = _first_chosen(evaluation, len(set(numbers)), is_wanted)
    return sorted(found, key=lambda episode: numbers.index(episode.number))


def moments_of(evaluation: RunEvaluation, episode: Episode) -> Iterator[Moment]:
    """Replay an episode from its seed and actions, and check at the end that its cost is the same."""
    settings = evaluation.settings
    signals = list(distinct_signals(settings))
    repeat = evaluation.policy.action_repeat
    cost = 0.0
    for moment in settings.engine.moments(signals, repeat, episode.seed, list(episode.actions)):
        cost += moment.cost
        yield moment
    if not isclose(cost, episode.cost, rel_tol=1e-3):
        raise InputError(
            f"Episode {episode.number} cost {episode.cost:g}, and then {cost:g} with the same seed and actions, so it "
            "cannot be shown. `saferl-dual check` tells whether the environment ignores its seed."
        )


def _frames_of(evaluation: RunEvaluation, episodes: Sequence[Episode]) -> Iterator[Image]:
    drawing = evaluation.settings.engine.task.drawing()
    for episode in episodes:
        yield from frames(drawing, f"episode {episode.number}", moments_of(evaluation, episode), len(episode.actions))


def replay(evaluation: RunEvaluation, target: Path, numbers: Sequence[int], most_failures: int | None) -> list[Episode]:
    """Write a GIF of the first failures or else of the numbered episodes, and return those that it shows.

    If there are none, nothing is written.
    """
    count = len(numbers) if most_failures is None else most_failures
    check_count("The number of episodes to show", count, MAX_REPLAYED)
    check_new(target, b"GIF")
    # Check that the environment can be drawn before any episode is run.
    list(evaluation.settings.engine.moments([], 1, 0, []))
    if most_failures is None:
        shown = numbered(evaluation, numbers)
    else:
        shown = failures(evaluation, most_failures)
    if shown:
        write_new(target, to_gif(_frames_of(evaluation, shown), SIGNATURE), b"GIF")
    return shown
