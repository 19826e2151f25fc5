"""Training with the real `Graphed`, on the stand-ins of recording.py, against training without graphs."""

import warnings

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy

from saferl_dual import BatchedEnv, LagrangianPPO, Step
from saferl_dual.errors import TrainingWarning
from saferl_dual.rl.graphs import CHECKED_CALLS, WARM_UP_CALLS
from saferl_dual.rl.memory import StepCounter
from saferl_dual.rl.ppo.augmented import AugmentedPPO
from saferl_dual.rl.ppo.optimizer import ClippedOptimizer
from saferl_dual.rl.step_effects import StepEffects
from saferl_dual.soap import Soap
from saferl_dual.tasks.navigation.sim import cpu as navigation
from saferl_dual.tasks.navigation.sim import cuda as navigation_launcher
from scripts import gpu_check
from tests.cuda.pretend import GPU, OnTheCpu, pretend_gpu

pytestmark = pytest.mark.cuda
# The first update is a plain one, which sets the optimisers up.
ROLLOUTS = 1 + WARM_UP_CALLS + CHECKED_CALLS + 1
SIZES = {"n_steps": 3, "batch_size": 6, "n_epochs": 1, "seed": 0, "policy_kwargs": {"net_arch": [4]}}


class Drift(BatchedEnv):
    """Random episodes. As in the native simulators, a final observation is written only where an episode ends."""

    is_capturable = True
    num_envs = 4
    observation_space = spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, device=GPU, action_space=None):
        self.device = torch.device(device)
        self.action_space = action_space or spaces.Box(-1, 1, (1,))
        self.place = torch.zeros(self.num_envs, 1, device=device)
        self.final = torch.zeros(self.num_envs, 1, device=device)

    def reset(self, seed):
        return self.place.zero_()

    def step(self, actions):
        self.place += actions.reshape(self.num_envs, -1)[:, :1] + self.wind()
        ended = torch.rand(self.num_envs, device=self.device) < 0.4
        self.final.copy_(torch.where(ended[:, None], self.place, self.final))
        reward = self.place[:, 0].clone()
        self.place *= ~ended[:, None]
        return Step(self.place, reward, (reward > 1).float(), torch.zeros_like(ended), ended, self.final)

    def wind(self):
        return 0.1

    def state_dict(self):
        return {"place": self.place}

    def load_state_dict(self, state):
        return self.place.copy_(state["place"])


class Waits(Drift):
    def wind(self):
        return self.place.mean().item()


class CountsInPython(Drift):
    steps = 0

    def wind(self):
        self.steps += 1
        return 0.01 * self.steps

    def state_dict(self):
        return super().state_dict() | {"steps": np.array(self.steps)}

    def load_state_dict(self, state):
        self.steps = int(state["steps"])
        return super().load_state_dict(state)


class HasNoState(Drift):
    def state_dict(self):
        return None


def as_lists(state):
    if isinstance(state, dict):
        return {name: as_lists(value) for name, value in state.items()}
    return state.tolist() if hasattr(state, "tolist") else state


def trained(make_model, is_graphed, rollouts=ROLLOUTS):
    """The state after training, the warnings about graphs, and the number of replays."""
    with pretend_gpu() as gpu, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", TrainingWarning)
        model = make_model()
        model.env.batched.is_capturable = is_graphed
        model.learn(rollouts * model.n_envs * model.n_steps)
        state = {
            "networks": model.networks.state_dict(),
            "optimizer": model.policy.optimizer.state_dict()["state"],
            "cost optimizer": model.cost_optimizer.state_dict()["state"],
            "simulator": model.env.batched.state_dict(),
            "episode lengths": model.training_env.checked._ages,
            "next draws": {"gpu": torch.rand(2, device=GPU), "cpu": torch.rand(2), "numpy": np.random.rand(2)},
        }
        messages = [str(each.message) for each in caught if "CUDA graphs" in str(each.message)]
        return as_lists(state), messages, gpu.driver.replays


SCHEDULES_AND_MEMORY = {
    "clip_range": lambda remaining: 0.001 * remaining,
    "policy_kwargs": {"net_arch": [4], "memory": StepCounter(1)},
}


WITH_SOAP = {"policy_kwargs": {"net_arch": [4], "optimizer_class": Soap, "optimizer_kwargs": {"joins_biases": True}}}


@pytest.mark.parametrize(
    ("algorithm", "options"), [(LagrangianPPO, SCHEDULES_AND_MEMORY), (LagrangianPPO, WITH_SOAP), (AugmentedPPO, {})]
)
def test_graphed_training_equals_plain_training(algorithm, options):
    def make_model():
        return algorithm("MlpPolicy", Drift(), **SIZES | options)

    state, messages, replays = trained(make_model, is_graphed=True)
    np.testing.assert_equal(state, trained(make_model, is_graphed=False)[0])
    assert messages == []
    assert replays == (ROLLOUTS - WARM_UP_CALLS) + (ROLLOUTS - 1 - WARM_UP_CALLS)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("task", ["SafetyPointGoal1-v0", "SafetyCarPush1-v0", gpu_check.ROBOT])
def test_the_default_recipes_train_alike_with_graphs(task, precision, monkeypatch):
    def start_all(atlas, worlds, seed, observations, rays):
        worlds["seed"] = seed + np.arange(len(worlds), dtype=np.uint64)
        navigation._start_all(atlas, worlds, observations, rays)

    monkeypatch.setattr(navigation_launcher, "start_all", OnTheCpu(start_all))
    monkeypatch.setattr(navigation_launcher, "step_all", OnTheCpu(navigation._step_all))
    sizes = {"ppo.n_envs": 32, "ppo.n_steps": 8, "ppo.batch_size": 128, "ppo.precision": precision}

    def make_model():
        return gpu_check.model_for(task, GPU, **sizes)

    state, messages, replays = trained(make_model, is_graphed=True)
    assert messages == []
    assert replays > ROLLOUTS
    np.testing.assert_equal(state, trained(make_model, is_graphed=False)[0])


@pytest.mark.parametrize(
    ("kind", "reason"),
    [(Waits, "rollout could not be captured"), (CountsInPython, "did not match"), (HasNoState, "no state_dict")],
)
def test_training_goes_on_unharmed_when_the_rollouts_graph_fails(kind, reason):
    def make_model():
        return LagrangianPPO("MlpPolicy", kind(), **SIZES)

    state, messages, _ = trained(make_model, is_graphed=True)
    np.testing.assert_equal(state, trained(make_model, is_graphed=False)[0])
    assert len(messages) == 1
    assert reason in messages[0]


def test_training_goes_on_unharmed_when_autograd_nodes_invalidate_the_capture():
    def make_model():
        model = LagrangianPPO("MlpPolicy", Drift(), **SIZES)
        model.held_by_the_user = model.policy.log_std.sum()
        model.held_by_the_user.backward()
        return model

    state, messages, replays = trained(make_model, is_graphed=True)
    np.testing.assert_equal(state, trained(make_model, is_graphed=False)[0])
    assert len(messages) == 1
    assert "update could not be captured" in messages[0]
    assert replays <= CHECKED_CALLS


def test_a_graph_follows_a_callback_that_changes_the_optimiser():
    def make_model():
        model = LagrangianPPO("MlpPolicy", Drift(), **SIZES)
        train = model.train

        def changing_train():
            if model.num_timesteps == ROLLOUTS * Drift.num_envs * model.n_steps:
                model.max_grad_norm = 1e-3
            train()

        model.train = changing_train
        return model

    state, messages, _ = trained(make_model, is_graphed=True)
    np.testing.assert_equal(state, trained(make_model, is_graphed=False)[0])
    assert messages == []


def test_undoing_a_rollout_restores_the_episode_counters():
    model = LagrangianPPO("MlpPolicy", Drift("cpu"), device="cpu", **SIZES).learn(1)
    env = model.training_env.checked

    def counters():
        return [env._ages.tolist(), env._total.tolist(), env._observation.tolist()]

    before = counters()
    with StepEffects(env, []).undone():
        model._collector.roll_out(*model.training_env.next_input)
        assert all(now != then for now, then in zip(counters(), before, strict=True))
    assert counters() == before


def weights_with_a_live_node(module):
    """A weight's gradient accumulator is made anew whenever nothing holds it, and a new one has no metadata."""
    names = []
    for name, weight in module.named_parameters():
        torch.autograd.graph.get_gradient_edge(weight).node.metadata["seen"] = True
        if torch.autograd.graph.get_gradient_edge(weight).node.metadata:
            names.append(name)
    return names


@pytest.mark.parametrize(
    ("algorithm", "policy", "action_space", "options"),
    [
        (LagrangianPPO, "MlpPolicy", None, {}),
        (LagrangianPPO, "MlpPolicy", None, {"use_sde": True}),
        (LagrangianPPO, "MlpPolicy", spaces.Discrete(3), {}),
        (LagrangianPPO, "MlpPolicy", spaces.MultiDiscrete([2, 3]), {}),
        (LagrangianPPO, "MlpPolicy", spaces.MultiBinary(2), {}),
        (LagrangianPPO, ActorCriticPolicy, None, {}),
        (AugmentedPPO, "MlpPolicy", None, {}),
    ],
)
def test_no_autograd_node_outlives_a_minibatch(algorithm, policy, action_space, options, monkeypatch):
    model = algorithm(policy, Drift("cpu", action_space), device="cpu", **SIZES, **options)
    live = []
    monkeypatch.setattr(ClippedOptimizer, "step", lambda self: live.append(weights_with_a_live_node(model.networks)))
    model.learn(1)
    assert live == [[]] * 4

    model.policy(torch.zeros(1, 1))
    assert weights_with_a_live_node(model.networks)
