"""Every outside convention gives the same episodes, through training, validation and the certificate."""

from contextlib import closing
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecMonitor, VecNormalize

from saferl_dual import Chance, InputError, KeepBestFeasible, LagrangianPPO, MeanCost, certify, check, make_navigation
from saferl_dual.envs import checked
from saferl_dual.errors import TrainingWarning
from tests.batches import DANGER, HORIZON, IsaacLike, Own, Tensors, risk_at, rsl_rl_lanes, steady
from tests.conftest import ROOT
from tests.toys import Coin, Corridor, Rewritten, Thrifty, endless

SPEED = 0.5
one = partial(Corridor, HORIZON, DANGER, fatal=True)
FORMS = {
    "own": partial(Own, 32),
    "isaac lab": partial(IsaacLike, 32),
    "rsl_rl": partial(rsl_rl_lanes, 32),
    **{f"tensors, {mode.value}": partial(Tensors, 32, mode) for mode in AutoresetMode},
    **{
        f"arrays, {mode.value}": partial(SyncVectorEnv, [one] * 8, False, autoreset_mode=mode) for mode in AutoresetMode
    },
    "wrapped": lambda: vector.NormalizeReward(vector.RecordEpisodeStatistics(SyncVectorEnv([one] * 8))),
    "listed infos": lambda: vector.DictInfoToList(SyncVectorEnv([one] * 8)),
    "no shared memory": partial(AsyncVectorEnv, [one] * 2, shared_memory=False),
    "sb3": lambda: VecFrameStack(VecNormalize(VecMonitor(DummyVecEnv([one] * 8))), 2),
    "single": one,
}


def untrained(env, **kwargs):
    return LagrangianPPO("MlpPolicy", env, **{"seed": 0, "learning_rate": 0.0, "n_epochs": 1, **kwargs})


@pytest.mark.parametrize("form", FORMS)
def test_what_trains_is_validated_and_certified_at_its_true_risk(form):
    """All on one instance, which training leaves in the middle of its episodes."""
    env = FORMS[form]()
    risk = risk_at(SPEED)
    model = untrained(env, policy_kwargs={"log_std_init": -20}, batch_size=1024)
    if form == "rsl_rl":
        model.policy.action_net.bias.data.fill_(SPEED)
    selection = KeepBestFeasible(env, 20)
    model.learn(3000, selection)
    assert model.dual.collision.history.values.mean() == pytest.approx(risk, abs=0.07)
    assert selection.best.mean_return == pytest.approx(1.8, abs=0.4)
    certificate = certify(model, env, episodes=800, seed=0, confidence=0.999, baselines=False)
    assert certificate.lower < risk < certificate.upper
    assert certificate.mean_return == pytest.approx(risk / (DANGER * SPEED), abs=0.06)
    model.env.close()


@pytest.mark.parametrize("form", [name for name in FORMS if name not in ("isaac lab", "rsl_rl", "wrapped")])
def test_a_cost_function_sees_each_step_and_the_final_observation(form):
    clocks = {"clocks": MeanCost(1, cost=lambda observation, action, after, info: after[0] + info["cost"])}
    with closing(FORMS[form]()) as env:
        assert certify(steady(0), env, requirements=clocks, episodes=40).mean_cost == (1 + 2 + 3 + 4) / 4


def test_a_cost_function_is_refused_where_the_final_observation_is_lost():
    with pytest.raises(InputError, match="final observation"):
        certify(steady(), IsaacLike(2), requirements={"any": Chance(0.1, cost=lambda *_: 0)}, episodes=4)


def test_with_no_final_observation_the_reward_goes_on_from_the_last_value():
    model = untrained(IsaacLike(1), n_steps=4, batch_size=4, reward_scale=1.0, policy_kwargs={"log_std_init": -20})
    model.policy.action_net.bias.data.fill_(-1)
    rollout = model.learn(4).rollout
    assert rollout.returns[3].item() == pytest.approx(model.gamma * rollout.values[3].item())


def test_gymnasiums_own_batched_cartpole_has_the_episodes_of_the_plain_one():
    """It restarts every environment on a partial reset."""
    fall = {"fall": Chance(0.5, cost="terminated")}
    push = SimpleNamespace(predict=lambda rows: (rows[:, 2] > 0).astype(int))
    plain, batched = (
        certify(push, gym.make_vec("CartPole-v1", 32, vectorization_mode=mode), requirements=fall, episodes=320, seed=0)
        for mode in ("sync", "vector_entry_point")
    )
    assert batched.mean_return == pytest.approx(plain.mean_return, rel=0.05)
    assert batched.estimate == plain.estimate == 1


def test_a_mode_that_is_guessed_wrongly_is_refused():
    class Undeclared(Tensors):
        def reset(self, **keywords):
            self.metadata = {}
            return super().reset(**keywords)[0].numpy(), {}

        def step(self, actions):
            _, reward, hit, cut = self.advance(torch.tensor(actions))
            return (
                self.restart(hit | cut).numpy(),
                reward.numpy(),
                hit.numpy(),
                cut.numpy(),
                {"cost": self.cost.numpy()},
            )

    env = Undeclared(2)
    env.metadata = {}
    with pytest.raises(InputError, match="autoreset_mode"):
        certify(steady(), env, delta=0.1, episodes=8)


def test_a_partial_reset_that_restarts_every_environment_is_refused():
    env = Tensors(32, AutoresetMode.DISABLED)
    env.reset = lambda seed=None, options=None: (env.begin(seed), {})
    with pytest.raises(InputError, match="leave the other environments"):
        certify(steady(), env, delta=0.1, episodes=64)


@pytest.mark.parametrize(
    "batch",
    [
        lambda make: make,
        lambda make: DummyVecEnv([make] * 2),
        *(lambda make, mode=mode: SyncVectorEnv([make] * 2, autoreset_mode=mode) for mode in AutoresetMode),
    ],
)
def test_what_an_environment_changes_later_was_copied(batch):
    requirements = {"told": Chance(0.5), "seen": Chance(0.5, cost=lambda before, action, after, info: after[0] > 0.9)}
    found = certify(steady(), batch(Thrifty), requirements=requirements, episodes=6).constraints
    assert [each.estimate for each in found.values()] == [1, 1]


@pytest.mark.parametrize(
    "batch",
    [partial(SubprocVecEnv, start_method="fork"), partial(AsyncVectorEnv, autoreset_mode=AutoresetMode.SAME_STEP)],
)
def test_a_reused_info_in_another_process_is_refused(batch):
    with closing(batch([Thrifty])) as envs, pytest.raises(InputError, match="same info dict"):
        certify(steady(), envs, delta=0.1, episodes=6)


def test_a_cost_that_one_environment_leaves_out_is_an_error():
    silent = partial(Rewritten, Coin(horizon=3), lambda *step: (*step[:4], {}))
    with pytest.raises(InputError, match=r"missing or NaN in environment 1"):
        certify(steady(), SyncVectorEnv([partial(Coin, horizon=3), silent]), delta=0.1, episodes=4)


def test_a_normaliser_is_frozen_and_applied_once():
    model = untrained(VecNormalize(DummyVecEnv([one] * 2)), n_steps=16, batch_size=32).learn(64)
    model.policy.action_net.weight.data *= 30
    count = model.get_vec_normalize_env().obs_rms.count
    envs = (DummyVecEnv([one] * 2), model.get_env(), VecNormalize(DummyVecEnv([one] * 2)))
    assert len({certify(model, env, episodes=20, seed=0).mean_return for env in envs}) == 1
    assert (model.get_env().obs_rms.count, model.get_env().training) == (count, True)


@pytest.mark.parametrize(
    "batch", [lambda make: make, lambda make: DummyVecEnv([make] * 4), lambda make: SyncVectorEnv([make] * 4)]
)
def test_neighbouring_and_large_seeds_share_no_episode(batch):
    def starts(seed):
        make = partial(gym.make, "Pendulum-v1", max_episode_steps=2)
        model = untrained(batch(make), requirements={"a": Chance(0.1, cost="terminated")}, seed=seed, n_steps=16).learn(
            1
        )
        model.env.close()
        return set(model.rollout.observations[..., 2].flatten().tolist()[: model.n_envs])

    assert not starts(1) & starts(2)


def test_an_endless_episode_is_said_at_once_and_then_refused(monkeypatch):
    monkeypatch.setattr(checked, "_WARNING_STEPS", 20)
    monkeypatch.setattr(checked, "_WARNING_SECONDS", 0)
    monkeypatch.setattr("saferl_dual.evaluation.episodes.MAX_EPISODE_LENGTH", 50)
    with pytest.warns(TrainingWarning, match="not ended after 21 steps"), pytest.raises(InputError, match="TimeLimit"):
        certify(steady(), endless, delta=0.1, episodes=1)
    with pytest.warns(TrainingWarning, match="Does it ever"):
        untrained(endless(), n_steps=32, batch_size=32).learn(64)


@pytest.mark.filterwarnings("error:An episode has not ended")
def test_a_long_episode_under_a_known_time_limit_is_no_cause_for_a_warning(monkeypatch):
    monkeypatch.setattr(checked, "_WARNING_STEPS", 20)
    monkeypatch.setattr(checked, "_WARNING_SECONDS", 0)
    assert certify(steady(), lambda: gym.wrappers.TimeLimit(endless(), 40), delta=0.1, episodes=1).episodes == 1
    robot = make_navigation(ROOT / "examples/office.yaml", world={"time_limit": 4})
    assert certify(lambda _: np.zeros(2), robot, delta=0.1, episodes=1).mean_goals == 0


@pytest.mark.parametrize("form", ["own", "tensors, NextStep", "sb3"])
def test_a_batched_environment_is_checked(form, monkeypatch):
    monkeypatch.setattr("saferl_dual.workflows.check._FIRST_STEPS", 5)
    assert [each for each in check(FORMS[form]()) if each.level != "note"] == []
    assert check(FORMS[form](), ["fuel"])[0].level == "fatal"
