"""What is certified is what acts, on fresh episodes. Each case has a known risk."""

import random
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from sb3_contrib import MaskablePPO, RecurrentPPO
from scipy.stats import binomtest
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize

from saferl_dual import ActionRepeat, Chance, CVaR, InputError, LagrangianPPO, MeanCost, certify
from saferl_dual.envs.registry import resolve
from saferl_dual.evaluation.counts import certificate_episodes, validation_episodes
from saferl_dual.stats.verdicts import worst
from tests.batches import Own
from tests.toys import Coin, Corridor, Engine, Rewritten


class Stones(gym.Env):
    """Each of four steps collides with a chance of 0.2 times the action. The observation shows it for that step."""

    observation_space, action_space = spaces.Box(0, 1, (2,)), spaces.Box(0, 1, (1,))

    def __init__(self, form="info", fatal=False):
        self.form, self.fatal, self.shared = form, fatal, {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = self.shared["cost"] = 0
        return np.float32([0, self.np_random.random()]), self.shared if self.form == "reused" else {}

    def step(self, action):
        self.clock += 1
        hit = self.np_random.random() < 0.2 * action[0]
        step = np.float32([hit, self.np_random.random()]), 1.0, bool(hit and self.fatal), self.clock >= 4
        self.shared["cost"] = float(hit)
        if self.form == "six":
            return *step[:2], float(hit), *step[2:], {}
        if self.form == "final_info" and any(step[2:]):
            return *step, {"cost": 0.0, "final_info": {"cost": float(hit)}}
        infos = {"reused": self.shared, "mixed": {"cost": 0.25 if hit else False}, "function": {}, "terminated": {}}
        return *step, infos.get(self.form, {"cost": float(hit)})


SPEED = 0.4
RISK = 1 - (1 - 0.2 * SPEED) ** 4


def steady(model):
    """An SB3 model whose mean action is SPEED."""
    centre, unit = (getattr(model.policy, f"action_{name}", usual) for name, usual in (("centre", 0), ("unit", 1)))
    model.policy.action_net.weight.data.zero_()
    model.policy.action_net.bias.data.fill_(float((SPEED - centre) / unit))
    return model


def shielded(kind, env):
    class Shielded(kind):
        def predict(self, observation, *arguments, **keywords):
            actions, state = super().predict(observation, *arguments, **keywords)
            return np.full_like(actions, SPEED), state

    return Shielded("MlpPolicy", env, seed=0)


class Predicts:
    def predict(self, observation):
        return np.full((len(observation), 1), SPEED), None


class Constant(torch.nn.Module):
    def forward(self, observation):
        return torch.nn.functional.dropout(SPEED + 0 * observation[:, :1], 0.9, self.training)


POLICIES = {
    "ours": lambda env: steady(LagrangianPPO("MlpPolicy", env)),
    "stock": lambda env: steady(PPO("MlpPolicy", Stones())),
    "shielded ours": partial(shielded, LagrangianPPO),
    "shielded stock": partial(shielded, PPO),
    "predict": lambda env: Predicts(),
    "module": lambda env: Constant(),
    "function": lambda env: lambda observation: np.float32([SPEED]),
}
WRAPPERS = {
    "none": lambda env: env,
    "repeat": lambda env: ActionRepeat(env, 2),
    "two repeats": lambda env: ActionRepeat(ActionRepeat(env, 2), 2),
    "monitor around a repeat": lambda env: Monitor(ActionRepeat(env, 3)),
    "statistics": gym.wrappers.RecordEpisodeStatistics,
}
VECTORS = {
    "factory": lambda make: make,
    "instance": lambda make: make(),
    "sb3": lambda make: VecMonitor(DummyVecEnv([make] * 7)),
    **{mode.name: lambda make, mode=mode: SyncVectorEnv([make] * 7, autoreset_mode=mode) for mode in AutoresetMode},
}
COSTS = {"function": lambda seen, action, after, info: after[0], "terminated": "terminated"}


def assert_true_risk_is_found(policy, wrapper, vector, form, fatal, seed):
    if form in ("six", "reused") and wrapper == "statistics":
        # Gymnasium's wrapper takes five values, and refuses an info that it has written to before.
        wrapper = "none"
    env = VECTORS[vector](lambda: WRAPPERS[wrapper](Stones(form, fatal or form == "terminated")))
    model = POLICIES[policy](WRAPPERS[wrapper](Stones()))
    requirements = {"hit": Chance(0.2, cost=COSTS.get(form, "cost"))}
    certificate = certify(model, env, episodes=350, seed=seed, requirements=requirements, baselines=False)
    assert certificate.verdict != "met"
    assert binomtest(round(350 * certificate.estimate), 350, RISK).pvalue > 1e-4
    assert not any("not fresh" in each for each in certificate.diagnoses)


# Every policy, wrapper, batch and form of cost appears, and each form meets the batches that could lose it.
@pytest.mark.parametrize(
    ("policy", "wrapper", "vector", "form", "fatal"),
    [
        ("ours", "repeat", "factory", "function", False),
        ("ours", "none", "NEXT_STEP", "mixed", True),
        ("stock", "two repeats", "instance", "info", False),
        ("stock", "none", "sb3", "reused", True),
        ("shielded ours", "monitor around a repeat", "SAME_STEP", "function", True),
        ("shielded ours", "none", "DISABLED", "six", False),
        ("shielded stock", "none", "SAME_STEP", "mixed", True),
        ("shielded stock", "repeat", "NEXT_STEP", "terminated", True),
        ("predict", "none", "SAME_STEP", "reused", True),
        ("predict", "none", "sb3", "six", False),
        ("module", "statistics", "NEXT_STEP", "final_info", True),
        ("module", "monitor around a repeat", "sb3", "function", False),
        ("function", "two repeats", "DISABLED", "reused", True),
        ("function", "none", "factory", "final_info", True),
    ],
)
@pytest.mark.filterwarnings("ignore:The environment is already wrapped")
def test_chosen_crossings_find_the_true_risk(policy, wrapper, vector, form, fatal):
    assert_true_risk_is_found(policy, wrapper, vector, form, fatal, seed=0)


@pytest.mark.slow
@settings(max_examples=60)
@given(
    policy=st.sampled_from(list(POLICIES)),
    wrapper=st.sampled_from(list(WRAPPERS)),
    vector=st.sampled_from(list(VECTORS)),
    form=st.sampled_from(["info", "six", "reused", "mixed", "final_info", *COSTS]),
    fatal=st.booleans(),
    seed=st.integers(0, 1000),
)
@pytest.mark.filterwarnings("ignore:The environment is already wrapped")
def test_every_crossing_finds_the_true_risk(policy, wrapper, vector, form, fatal, seed):
    assert_true_risk_is_found(policy, wrapper, vector, form, fatal, seed)


def hurry(observation):
    return np.ones(1, np.float32)


def test_a_cost_that_is_set_outside_a_repeat_is_refused():
    def make_env():
        return Rewritten(ActionRepeat(Stones("function"), 2), lambda *step: (*step[:4], step[4] | {"cost": step[0][0]}))

    with pytest.raises(InputError, match="outermost"):
        certify(hurry, make_env, 0.05, 50)


def test_a_stock_model_keeps_the_repeat_that_it_was_trained_under():
    model = PPO("MlpPolicy", ActionRepeat(Corridor(), 5), seed=0)
    model.policy.action_net.weight.data.fill_(1.0)
    bare, held = (certify(model, make, 0.5, 20, 0) for make in (Corridor, lambda: ActionRepeat(Corridor(), 5)))
    assert (bare.action_repeat, bare.mean_return) == (5, held.mean_return)


class Sign(Coin):
    """Any action above 0 collides."""

    def step(self, action):
        return np.ones(1, np.float32), 0.0, True, False, {"cost": float(action[0] > 0)}

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0] + 1, {}


@pytest.mark.parametrize("kind", [PPO, LagrangianPPO])
def test_state_dependent_noise_is_drawn_for_each_episode(kind):
    model = kind("MlpPolicy", Sign(), use_sde=True, seed=0)
    assert certify(model, Sign, 0.05, 400, 0, action_mode="sample").estimate == approx(0.5, abs=0.09)


def test_state_dependent_noise_is_drawn_behind_a_shield_too():
    class Shield:
        def __init__(self):
            self.model = PPO("MlpPolicy", Sign(), use_sde=True, seed=0)

        def predict(self, observation, deterministic):
            return self.model.predict(observation, deterministic=deterministic)[0].clip(-0.9, 0.9)

    assert certify(Shield(), Sign, 0.05, 400, 0, action_mode="sample").estimate == approx(0.5, abs=0.09)


def test_state_dependent_noise_is_drawn_for_a_shield_that_only_shows_its_policy():
    model = PPO("MlpPolicy", Sign(), use_sde=True, seed=0)

    class Shield:
        policy = property(lambda _: model.policy)

        def predict(self, observation, deterministic):
            return model.predict(observation, deterministic=deterministic)[0].clip(-0.9, 0.9)

    assert certify(Shield(), Sign, 0.05, 400, 0, action_mode="sample").estimate == approx(0.5, abs=0.09)


class Masked(gym.Env):
    observation_space = action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.allowed = self.np_random.integers(4)
        return 0, {}

    def action_masks(self):
        return np.arange(4) == self.allowed

    def step(self, action):
        return 0, 1.0, True, False, {"cost": float(action != self.allowed)}


def test_masks_are_honoured_and_exploration_is_each_episodes_own():
    assert certify(MaskablePPO("MlpPolicy", Masked()), Masked, 0.05, 100, 0).verdict == "met"
    model = DQN("MlpPolicy", Masked())
    model.exploration_rate = 0.5
    assert certify(model, Masked, 0.05, 400, 0, action_mode="sample").estimate == approx(0.75, abs=0.08)


def test_a_recurrent_model_acts_as_in_its_own_loop():
    model, env = RecurrentPPO("MlpLstmPolicy", Corridor(), seed=0, policy_kwargs={"lstm_hidden_size": 8}), Corridor()
    model.policy.action_net.weight.data.normal_(0, 3).abs_()
    model.policy.action_net.bias.data.fill_(0.5)
    observation, state, total = env.reset()[0], None, 0
    for _ in range(10):
        action, state = model.predict(observation, state, deterministic=True)
        observation, reward, *_ = env.step(action)
        total += reward
    certificate = certify(model, Corridor, 0.5, 100, 0)
    assert (certificate.mean_return, certificate.return_std) == approx((total, 0), abs=1e-4)


def test_a_function_with_a_memory_is_not_shared_among_environments():
    class Integrator:
        def reset(self):
            self.steps = 0

        def __call__(self, observation):
            self.steps += 1
            return np.float32([min(self.steps / 10, 1)])

    assert certify(Integrator(), Corridor, 0.5, 40, 0).mean_return == approx(5.5)


def test_a_model_without_its_normaliser_is_refused(tmp_path):
    PPO("MlpPolicy", VecNormalize(DummyVecEnv([Corridor])), n_steps=64).learn(64).save(tmp_path / "model")
    with pytest.raises(InputError, match="VecNormalize"):
        certify(PPO.load(tmp_path / "model"), Corridor, 0.05)


class Stubborn(Coin):
    """It draws from a generator of its own, whatever the seed."""

    def __init__(self, make_generator, anew=False):
        super().__init__(0.08)
        self.make_generator, self.anew, self.own = make_generator, anew, make_generator()

    def reset(self, *, seed=None, options=None):
        self.own = self.make_generator() if self.anew else self.own
        return super().reset()

    def step(self, action):
        return np.zeros(1, np.float32), 1.0, True, False, {"cost": float(self.own.random() < self.risk)}


class Hidden(Coin):
    """Its generator cannot be seen, and its episodes can."""

    def __init__(self):
        super().__init__()
        self.draw = random.Random(3).random

    def step(self, action):
        return np.zeros(1, np.float32), self.draw(), True, False, {"cost": 0.0}


class NoisySensor(Coin):
    """Its simulator ignores the seed, and its sensor's noise makes every episode look new."""

    def __init__(self):
        super().__init__(0.08)
        self.simulator = SimpleNamespace(chance=random.Random(1))

    def step(self, action):
        cost = float(self.simulator.chance.random() < self.risk)
        return self.np_random.random(1, np.float32), 1.0, True, False, {"cost": cost}


class Constantly(Coin):
    def step(self, action):
        return np.zeros(1, np.float32), 1.0, True, False, {"cost": 0.0}


@pytest.mark.parametrize(
    "make_env",
    [
        partial(Stubborn, partial(np.random.default_rng, 0)),
        partial(Stubborn, partial(np.random.RandomState, 1)),
        partial(Stubborn, partial(random.Random, 2)),
        partial(Stubborn, partial(np.random.default_rng, 0), anew=True),
        Hidden,
        NoisySensor,
        Constantly,
    ],
)
@pytest.mark.parametrize("sequential", [False, True])
def test_repeated_episodes_are_never_met(make_env, sequential):
    certificate = certify(hurry, make_env, 0.05, 1000, 0, sequential=sequential, baselines=False)
    assert certificate.verdict != "met"
    assert "not fresh" in certificate.diagnoses[0]


def test_a_noisy_policy_does_not_hide_a_fixed_seed():
    class OneStart(Constantly):
        def reset(self, *, seed=None, options=None):
            super().reset(seed=0)
            return self.np_random.random(1, np.float32), {}

    certificate = certify(lambda _: np.random.random(1), OneStart, 0.05, 200, 0)
    assert (certificate.verdict, "not fresh" in certificate.diagnoses[0]) == ("undecided", True)


@pytest.mark.parametrize("make_env", [partial(Coin, 0.0), partial(Stubborn, lambda: np.random)])
def test_equal_episodes_that_were_drawn_afresh_count(make_env):
    assert certify(hurry, make_env, 0.2, 1000, 0).verdict == "met"


def test_a_batch_that_seeds_itself_when_built_is_seeded_anew():
    class Deaf(Own):
        def reset(self, seed):
            return self.begin(None)

    first, second = (certify(hurry, lambda num_envs: Deaf(num_envs), 0.5, 300, seed) for seed in (1, 2))
    assert first.mean_return != second.mean_return


def test_a_thin_tail_refutes_a_cvar_only_through_the_mean():
    assert CVaR(15).judge(np.array([0.0] * 8 + [100.0] * 2), 0.95).verdict == "undecided"
    assert CVaR(15).judge(np.linspace(90, 100, 10), 0.95).verdict == "not_met"


def test_a_cvar_on_too_few_episodes_is_undecided():
    requirements = {"tail": CVaR(0.1, tail=0.01, cost_range=(0, 1))}
    certificate = certify(hurry, partial(Coin, 0.002), episodes=80, seed=0, requirements=requirements)
    assert (certificate.estimate, certificate.verdict) == (0, "undecided")
    assert "too few" in certificate.diagnoses[-1]
    assert type(certificate).from_dict(certificate.to_dict()).constraints == certificate.constraints


def test_nothing_to_judge_gives_no_verdict():
    assert worst([]) is None


def test_the_least_delta_has_counts_that_are_allowed():
    for engine in map(resolve, ("SafetyPointGoal1-v0", Coin)):
        assert validation_episodes(engine, 1e-5) <= 10**7 >= certificate_episodes(engine, 1e-5, sequential=True)


def test_a_sequential_certificate_counts_episodes_in_the_order_of_their_starts():
    """Here a collision ends its episode at once, so those that finish first would all be collisions."""
    make_env = partial(Coin, 0.01, horizon=20, fatal=True)
    certificate = certify(hurry, make_env, 0.05, seed=1, sequential=True, baselines=False)
    alone = certify(hurry, make_env(), 0.05, seed=1, sequential=True, baselines=False)
    assert (certificate.verdict, certificate.sequential) == ("met", True)
    assert (certificate.episodes, certificate.constraints) == (alone.episodes, alone.constraints)
    assert certificate.episodes < 400


@pytest.mark.parametrize(("limit", "verdict"), [(14, "met"), (6, "not_met")])
def test_a_sequential_certificate_of_several_requirements(limit, verdict):
    requirements = {"crash": Chance(0.3, cost="crash"), "fuel": MeanCost(limit, cost="fuel", cost_range=(0, 20))}
    certificate = certify(hurry, Engine, requirements=requirements, seed=0, sequential=True)
    assert certificate.verdict == verdict
    assert certificate.constraints["fuel"].lower < 10 < certificate.constraints["fuel"].upper
    with pytest.raises(InputError, match="CVaR"):
        certify(hurry, Engine, requirements={"fuel": CVaR(14, cost="fuel")}, sequential=True)


def test_the_hash_follows_what_decides_the_actions():
    def hash_of(policy):
        return certify(policy, Stones, 0.5, 2, 0).policy

    def at(speed):
        return lambda observation: np.float32([speed])

    model = PPO("MlpPolicy", Stones(), seed=0)
    hashes = [hash_of(each) for each in (at(0.1), at(0.2), model, shielded(PPO, Stones()))]
    assert [hash_of(at(0.1)), hash_of(PPO("MlpPolicy", Stones(), seed=0))] == hashes[::2]
    assert len({*hashes, hash_of(steady(model))}) == 5
