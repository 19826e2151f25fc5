import itertools

import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv

from saferl_dual import AugmentedPPO, InputError, LagrangianPPO, MeanCost, OnlineDual, calibrate, certify
from tests.toys import Corridor, Doors, Rooms


@pytest.fixture(scope="module")
def corridor():
    envs = DummyVecEnv([Corridor] * 32)
    model = AugmentedPPO("MlpPolicy", envs, multiplier_range=(2, 200), learning_rate=2e-3, seed=0)
    envs.seed(0)
    return model.learn(80_000)


def test_one_training_serves_every_delta(corridor):
    risks = []
    for delta in (0.2, 0.05):
        agent = calibrate(corridor, Corridor, delta)
        reward, risk = Corridor().truth(agent)
        assert delta / 5 < risk < delta
        assert reward > 0.9 * Corridor().optimum(risk)
        certificate = certify(agent, Corridor, seed=1)
        assert (certificate.verdict, certificate.constraints["collision"].bound) == ("met", delta)
        assert certificate.multipliers == agent.multipliers
        risks.append(risk)
    assert risks[0] > 2 * risks[1]
    assert corridor.policy.features_extractor.multipliers.tolist() == [200]


def test_a_bound_beyond_the_range_is_said_to_be():
    untrained = AugmentedPPO("MlpPolicy", Doors(), seed=0)
    certificate = certify(calibrate(untrained, Doors, 0.01, episodes=50), Doors, episodes=200, seed=0)
    assert certificate.verdict == "not_met"
    assert "raise the top of dual.range" in certificate.diagnoses[0]


def test_it_acts_alike_after_loading(corridor, tmp_path):
    corridor.save(tmp_path / "model")
    loaded = AugmentedPPO.load(tmp_path / "model", env=Corridor())
    first, second = (Corridor().truth(calibrate(each, Corridor, 0.2, episodes=100)) for each in (corridor, loaded))
    assert first == second
    loaded.learn(100)


def episode(policy):
    env, costs = Rooms(), np.zeros(2)
    room, _ = env.reset()
    for _ in range(10):
        room, _, _, _, info = env.step(policy.predict(room)[0])
        costs += info["left"], info["right"]
    return costs


@pytest.mark.slow
def test_following_the_dual_is_feasible_where_no_fixed_multiplier_is():
    wanted = {side: MeanCost(7, cost=side, target=6.5) for side in ("left", "right")}
    envs = DummyVecEnv([Rooms] * 64)
    model = AugmentedPPO(
        "MlpPolicy",
        envs,
        requirements=wanted,
        multiplier_range=(0.2, 20),
        gamma=0.8,
        ent_coef=0.1,
        learning_rate=3e-3,
        seed=0,
    )
    online = OnlineDual(model.learn(30_000))
    for fixed in itertools.product(np.geomspace(0.2, 20, 9), repeat=2):
        assert episode(online.agent.at(*fixed)).max() > 7

    costs = []
    for _ in range(300):
        costs.append(episode(online))
        online.record(dict(zip(wanted, costs[-1], strict=True)))
    assert np.mean(costs, 0).max() < 7
    # It does not merely stay outside: the most that any policy earns at these bounds is 4.
    assert np.sum(costs, 1).mean() - 10 > 3


def test_misuse_is_named(corridor):
    with pytest.raises(InputError, match="no λ among its inputs"):
        calibrate(LagrangianPPO("MlpPolicy", Corridor()), Corridor, 0.1)
    with pytest.raises(InputError, match="Change only its bound"):
        calibrate(corridor, Corridor, requirements={"cost": MeanCost(1)})
    with pytest.raises(InputError, match="multiplier_range"):
        AugmentedPPO("MlpPolicy", Corridor(), multiplier_range=(0, 1))
    with pytest.raises(InputError, match="for each of"):
        OnlineDual(corridor).record({"cost": 1})
