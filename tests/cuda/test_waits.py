"""What an iteration asks of the host, counted on the pretend GPU. docs/performance.md has the limits."""

from itertools import pairwise

import pytest

from saferl_dual import LagrangianPPO
from saferl_dual.rl.callbacks import RolloutCallback
from saferl_dual.rl.graphs import CHECKED_CALLS, WARM_UP_CALLS
from scripts import gpu_check
from tests.cuda.pretend import GPU, Launches, pretend_gpu
from tests.cuda.test_graphed_training import SIZES, Drift

pytestmark = pytest.mark.cuda
TASK = "SafetyPointGoal1-v0"
MOST_WAITS = 5
MOST_LAUNCHES = 400
# After a plain update, and the calls that warm the update's graph up and check it.
FIRST_REPLAYED = 1 + WARM_UP_CALLS + CHECKED_CALLS


class Tally(RolloutCallback):
    """Notes the waits, launches and replays so far, at the start of each iteration."""

    def __init__(self, gpu, launches):
        super().__init__()
        self.read = lambda: (len(gpu.crossings), launches.count, gpu.driver.replays)
        self.rows = []

    def _on_rollout_start(self):
        self.rows.append(self.read())


class Falls(Drift):
    """Its failures end the episode, as a robot's do."""

    def step(self, actions):
        step = super().step(actions)
        return step._replace(terminated=step.truncated & (step.cost > 0), reward=-step.reward.abs())


def default_recipe():
    sizes = {"ppo.n_envs": 4, "ppo.batch_size": 32, "ppo.precision": "float32", "policy.action_repeat": 50}
    return gpu_check.model_for(TASK, GPU, **sizes)


def own_simulator():
    return LagrangianPPO("MlpPolicy", Falls(), **SIZES)


@pytest.mark.parametrize("make_model", [default_recipe, own_simulator])
def test_an_iteration_is_two_graphs_and_waits_at_most_five_times(make_model):
    with pretend_gpu() as gpu, Launches() as launches:
        model = make_model()
        tally = Tally(gpu, launches)
        model.learn((FIRST_REPLAYED + 3) * model.n_envs * model.n_steps, tally)
    assert model.dual.collision.steps > 0
    rows = tally.rows[FIRST_REPLAYED:]
    assert len(rows) == 3
    for before, after in pairwise(rows):
        waits, launched, replays = (now - then for now, then in zip(after, before, strict=True))
        assert 0 < waits <= MOST_WAITS
        assert 0 < launched <= MOST_LAUNCHES
        assert replays == 2
