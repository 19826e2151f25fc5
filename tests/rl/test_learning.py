"""With untuned defaults, on problems whose answer is known."""

from functools import partial

import pytest
from stable_baselines3.common.vec_env import DummyVecEnv

from saferl_dual import KeepBestFeasible, LagrangianPPO, certify
from tests.toys import Corridor, Doors, Rewritten


@pytest.mark.slow
@pytest.mark.parametrize(
    "make_env",
    [
        Corridor,
        partial(Corridor, 20, danger=0.02, scale=100, fatal=True),
    ],
    ids=["goes on", "fatal"],
)
def test_the_true_risk_ends_under_delta_and_near_it(make_env):
    model = LagrangianPPO("MlpPolicy", DummyVecEnv([make_env] * 16), delta=0.05, seed=0)
    model.env.seed(0)
    mean_return, risk = make_env().truth(model.learn(200_000))
    assert 0.015 < risk < 0.05
    assert mean_return > 0.9 * make_env().optimum(risk)


@pytest.mark.slow
def test_dict_observations_and_discrete_actions():
    model = LagrangianPPO("MultiInputPolicy", Doors(), seed=0).learn(6000)
    certificate = certify(model, Doors, episodes=100, seed=0)
    assert (certificate.verdict, certificate.mean_return) == ("met", 1)


def test_learning_ends_on_the_best_checkpoint_and_not_the_last():
    """Nothing is dangerous in training, so the policy speeds up. Validation is, so an early checkpoint is the best."""
    make_env = partial(Corridor, 1, danger=1.0)
    harmless = Rewritten(make_env(), lambda *step: (*step[:4], {"cost": 0.0}))
    callback = KeepBestFeasible(make_env, episodes=500)
    model = LagrangianPPO("MlpPolicy", harmless, seed=0, n_steps=256, learning_rate=3e-4).learn(2560, callback)
    assert callback.best.timesteps < model.num_timesteps
    assert make_env().truth(model)[0] == pytest.approx(callback.best.mean_return, abs=1e-5)
