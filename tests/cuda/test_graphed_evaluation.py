"""An evaluation with the real `Graphed`, on the stand-ins of recording.py, against the plain loop of `decisions`."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch

from saferl_dual import InputError, load_policy
from saferl_dual.envs.registry import resolve
from saferl_dual.envs.step_count import counting_steps
from saferl_dual.errors import TrainingWarning
from saferl_dual.evaluation.episodes import EvaluationSettings, run_all
from saferl_dual.evaluation.graphed_episodes import DECISIONS
from saferl_dual.evaluation.runner import Disturbance
from saferl_dual.evaluation.trained_policy import TrainedPolicy
from saferl_dual.rl.graphs import WARM_UP_CALLS
from saferl_dual.tasks.safety_gym.engines import NativeEngine
from tests.conftest import REFERENCE
from tests.cuda.pretend import pretend_gpu

pytestmark = pytest.mark.cuda
TASK = "SafetyPointGoal1-v0"
# An episode has 13 decisions, so that it ends within a graph. Of 3 environments, one has an episode more.
REPEAT = 80
EPISODES = 7


@pytest.fixture(autouse=True)
def three_environments(monkeypatch):
    monkeypatch.setattr(NativeEngine, "evaluation_envs", lambda *_: 3)


def evaluated(mode="mean", change=lambda policy: None, episodes=EPISODES, **settings):
    """The table, the steps that were counted, the warnings, and the pretend GPU."""
    with pretend_gpu() as gpu, counting_steps() as count, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", TrainingWarning)
        policy = replace(load_policy(REFERENCE, "cuda"), action_repeat=REPEAT)
        change(policy)
        table = run_all(policy, EvaluationSettings(resolve(TASK), ["cost", "hazards"], episodes, 5, mode, **settings))
    return table, count.steps, [str(each.message) for each in caught if each.category is TrainingWarning], gpu


@pytest.mark.parametrize("mode", ["mean", "sample"])
def test_the_table_is_that_of_plain_calls(mode, monkeypatch):
    table, steps, messages, gpu = evaluated(mode)
    monkeypatch.setattr(TrainedPolicy, "is_capturable", False)
    plain, plain_steps, _, plain_gpu = evaluated(mode)
    np.testing.assert_equal(vars(table), vars(plain))
    assert len(table) == EPISODES
    assert table.cost.any()
    assert messages == []
    assert (gpu.driver.replays, plain_gpu.driver.replays) == (8 - WARM_UP_CALLS, 0)
    assert (steps, plain_steps) == (8 * DECISIONS * 3 * REPEAT, 39 * 3 * REPEAT)


def test_it_waits_once_for_each_graph_and_once_for_each_growth_of_the_table():
    waits = [len(evaluated(episodes=episodes)[3].crossings) for episodes in (6, 9)]
    assert waits[1] - waits[0] == (8 - 6) + 1


def test_a_policy_that_cannot_be_captured_is_evaluated_all_the_same():
    def make_wait(policy):
        policy.policy.action_net.register_forward_hook(
            lambda layer, inputs, output: output * output.isfinite().all().item()
        )

    table, _, messages, _ = evaluated(change=make_wait)
    np.testing.assert_equal(vars(table), vars(evaluated()[0]))
    assert len(messages) == 1
    assert "evaluation could not be captured" in messages[0]


def test_a_disturbance_takes_the_plain_loop():
    assert evaluated(episodes=1, disturbance=Disturbance(delay=1))[3].driver.replays == 0


def test_an_action_that_is_not_finite_is_refused():
    with pytest.raises(InputError, match="not finite"):
        evaluated(change=lambda policy: policy.policy.action_net.bias.data.fill_(torch.nan))
