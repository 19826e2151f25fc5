"""Stopping early where the mean actions have solved the task, whatever the sampled ones do."""

from functools import partial

import pytest

from saferl_dual import LagrangianPPO
from saferl_dual.envs.registry import resolve
from saferl_dual.evaluation import ceiling
from saferl_dual.rl.pacing import LearningCurve
from tests.toys import Coin


@pytest.mark.parametrize(
    ("risk", "level", "keeps_bounds", "timesteps"),
    [(0.0, -1e9, True, 40), (0.0, 1e9, True, 80), (1.0, -1e9, True, 80), (1.0, -1e9, False, 40)],
    ids=["solved", "under the ceiling", "failing", "unconstrained"],
)
def test_it_stops_only_if_validation_is_at_the_ceiling_and_safe(monkeypatch, risk, level, keeps_bounds, timesteps):
    monkeypatch.setattr(ceiling, "_DUE", {4})
    monkeypatch.setattr(LearningCurve, "ceiling", lambda _: level)
    make_env = partial(Coin, risk=risk)
    model = LagrangianPPO("MlpPolicy", make_env(), delta=0.3, n_steps=8, batch_size=8, n_epochs=1, seed=0)
    model.learn(80, ceiling.StopAtCeiling(resolve(make_env()), "mean", keeps_bounds, lambda *_: None))
    assert model.num_timesteps == timesteps
