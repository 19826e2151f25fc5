from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from saferl_dual import ActionRepeat, Chance, CVaR, InputError, LagrangianPPO, MeanCost, NativeVecEnv, certify
from saferl_dual.stats.binomial import upper_bound
from tests.toys import Coin, Corridor, Engine, Rewritten


def untrained(env, **kwargs):
    return LagrangianPPO("MlpPolicy", env, **{"seed": 0, "learning_rate": 0.0, "n_epochs": 1, **kwargs})


def work(model):
    """Σ v² of the mean actions. An episode's fuel is this times a thirst that is uniform from 0 to 2."""
    return float(np.sum(model.predict(np.arange(10)[:, None] / 10, deterministic=True)[0] ** 2))


@pytest.mark.parametrize(
    ("requirement", "most_work"),
    [
        pytest.param(MeanCost(3, cost="fuel", cost_range=(0, 20)), 3, marks=pytest.mark.slow),
        (CVaR(4, cost="fuel", tail=0.2, cost_range=(0, 20)), 4 / 1.8),
        pytest.param(Chance(0.3, cost="fuel", budget=4), 4 / 1.4, marks=pytest.mark.slow),
    ],
    ids=["mean", "cvar", "budget"],
)
def test_each_kind_ends_under_its_bound_and_near_it_while_a_slack_one_costs_nothing(requirement, most_work):
    requirements = {"fuel": requirement, "crash": Chance(0.5, cost="crash")}
    model = LagrangianPPO("MlpPolicy", DummyVecEnv([Engine] * 64), requirements=requirements, seed=0).learn(120_000)
    assert 0.55 * most_work < work(model) < most_work
    assert model.dual.crash.multiplier < 0.05 < model.dual.fuel.multiplier
    assert certify(model, Engine, episodes=1500, seed=0).verdict == "met"


def test_the_bounds_hold_together_and_one_failure_decides():
    requirements = {"rare": Chance(0.5), "mean": MeanCost(0.01, cost_range=(0, 1))}
    certificate = certify(untrained(Coin()), partial(Coin, 0.2), episodes=500, seed=0, requirements=requirements)
    rare, mean = certificate.constraints.values()
    assert (rare.verdict, mean.verdict, certificate.verdict) == ("met", "not_met", "not_met")
    assert rare.upper == pytest.approx(upper_bound(round(500 * rare.estimate), 500, 0.975))
    without_range = certify(untrained(Coin()), Coin, episodes=50, requirements={"mean": MeanCost(1)})
    assert without_range.verdict == "undecided"


def test_a_cost_outside_its_stated_range_voids_the_certificate():
    with pytest.raises(InputError, match="outside the cost_range"):
        certify(
            untrained(Coin()), partial(Coin, 1.0), episodes=5, requirements={"a": MeanCost(0.1, cost_range=(0, 0.5))}
        )


def test_a_budget_that_is_just_used_up_is_not_passed():
    def make_env():
        return Rewritten(Coin(horizon=10), lambda *step: (*step[:4], {"cost": 0.1}))

    budgets = {"whole": Chance(0.5, budget=1), "less": Chance(0.5, budget=0.99)}
    found = certify(untrained(Coin()), make_env, episodes=4, requirements=budgets).constraints
    assert (found["whole"].estimate, found["less"].estimate) == (0, 1)


@pytest.mark.parametrize("risk", [0.0, 1.0])
def test_a_cost_limit_of_zero_keeps_the_multiplier_finite(risk):
    model = untrained(Coin(risk), requirements={"cost": MeanCost(0)}, initial_multiplier=1, n_steps=16, batch_size=16)
    model.learn(1600)
    assert model.dual.multipliers.isfinite().all()
    assert (model.dual.multipliers.item() > 1) == bool(risk)


@pytest.mark.parametrize("wrap", [lambda envs: envs, VecNormalize])
def test_a_cost_function_sees_raw_observations_and_the_final_one(wrap):
    requirements = {
        "before": MeanCost(1, cost=lambda observation, action, after, info: observation[0]),
        "after": MeanCost(1, cost=lambda observation, action, after, info: after[0]),
    }
    envs = wrap(DummyVecEnv([partial(Coin, horizon=4)] * 2))
    costs = untrained(envs, requirements=requirements, n_steps=8, batch_size=16).learn(16).rollout.costs[:, 0]
    assert costs.T.numpy() == pytest.approx(np.array([[0, 1, 2, 3] * 2, [1, 2, 3, 4] * 2]) / 4, abs=1e-5)


@pytest.mark.slow
def test_a_cost_function_travels_with_the_model_and_works_on_the_native_simulator(tmp_path):
    fast = Chance(0.1, cost=lambda observation, action, after, info: abs(after[3]) > 0.01)
    envs = NativeVecEnv("SafetyPointGoal1-v0", 2, action_repeat=100)
    untrained(envs, requirements={"fast": fast}, n_steps=4, batch_size=8).learn(1).save(tmp_path / "model")
    loaded = LagrangianPPO.load(tmp_path / "model")
    assert certify(loaded, "SafetyPointGoal1-v0", episodes=4, action_mode="sample").constraints["fast"].estimate == 1


def test_a_named_event_within_a_held_action_is_not_lost():
    def make_env():
        return ActionRepeat(Rewritten(Coin(1.0, horizon=4), lambda *step: (*step[:4], {"slip": step[4]["cost"]})), 4)

    assert (
        certify(untrained(make_env(), requirements={"slip": Chance(0.1, cost="slip")}), make_env, episodes=3).estimate
        == 1
    )


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_one_copy_and_many_give_the_same_episodes(mode):
    def fuel(envs):
        requirements = {"fuel": MeanCost(1, cost="fuel")}
        model = untrained(
            envs, requirements=requirements, n_steps=10, batch_size=10, max_kl=0, policy_kwargs={"log_std_init": -20}
        )
        costs = model.learn(1).rollout.costs[:, 0]
        model.env.close()
        return costs

    alone = fuel(Engine())
    assert alone.min() > 0
    for many in (Engine, AsyncVectorEnv([Engine] * 2, autoreset_mode=mode)):
        assert torch.allclose(fuel(many), alone)


@pytest.mark.slow
def test_multi_discrete_actions_and_a_dict_across_processes():
    class Switches(gym.Env):
        observation_space = gym.spaces.Dict(lamp=gym.spaces.Box(0, 1, (2, 2)), room=gym.spaces.Discrete(2))
        action_space = gym.spaces.MultiDiscrete([2, 3])

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return {"lamp": self.np_random.uniform(0.9, 1, (2, 2)), "room": 1}, {}

        def step(self, action):
            info = {"handle": (each for each in "this cannot be pickled")}
            return self.reset()[0], float(action.sum()), float(action[1] == 2), True, False, info

    model = LagrangianPPO("MlpPolicy", Switches, seed=0, n_steps=16, batch_size=64).learn(6000)
    certificate = certify(model, Switches, episodes=100, processes=True)
    assert (certificate.verdict, certificate.mean_return) == ("met", 2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: {}, "1 to 16"),
        (lambda: {"a": 0.05}, "must be a Chance"),
        (lambda: {"step": Chance(0.1)}, "cannot name"),
        (lambda: {"=a.b": Chance(0.1)}, "cannot name"),
        (lambda: {"a": Chance(0.1), "b": Chance(0.2)}, "bound the same thing"),
        (lambda: {"a": Chance(25)}, "between 0 and 1"),
        (lambda: {"a": Chance(0.1, budget=-1)}, "budget"),
        (lambda: {"a": MeanCost(np.nan)}, "finite"),
        (lambda: {"a": MeanCost(1, target=2)}, "must not pass"),
        (lambda: {"a": MeanCost(1, cost_range=(5, 0))}, "smaller end first"),
        (lambda: {"a": CVaR(1, tail=10)}, "tail"),
        (lambda: {"a": MeanCost(1, cost="fule")}, "Did you mean 'fuel'"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(InputError, match=message):
        untrained(Engine(), requirements=make()).learn(1)


def test_another_task_takes_a_flag():
    model = untrained(NativeVecEnv("SafetyPointGoal1-v0", 2, action_repeat=100))
    with pytest.raises(InputError, match=r"Goal1.*Goal2.*transfer=True"):
        certify(model, "SafetyPointGoal2-v0", episodes=2)
    assert certify(model, "SafetyPointGoal2-v0", episodes=2, transfer=True).task == "SafetyPointGoal2-v0"
    with pytest.raises(InputError, match="trained for the observations"):
        certify(model, Corridor, episodes=2)
