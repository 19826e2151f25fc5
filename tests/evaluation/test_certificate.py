from functools import partial

import gymnasium as gym
import pytest

from saferl_dual import InputError, KeepBestFeasible, LagrangianPPO, certify
from saferl_dual.envs.registry import resolve
from saferl_dual.evaluation.counts import certificate_episodes
from scripts import false_verdicts
from tests.toys import Coin, Corridor, Doors, Rewritten


@pytest.fixture(scope="module")
def model():
    return LagrangianPPO("MlpPolicy", Coin(), seed=0)


@pytest.mark.slow
def test_false_verdicts_of_whole_runs_are_as_rare_as_the_confidence_allows():
    """Every "met" is false. At 95%, more than 17 in 200 would be a 1% fluke."""
    assert 1 <= false_verdicts.count()["met"] <= 17


@pytest.mark.parametrize(("risk", "verdict"), [(0.01, "met"), (0.05, "undecided"), (0.1, "not_met")])
def test_the_three_verdicts(model, risk, verdict):
    certificate = certify(model, partial(Coin, risk, 3), delta=0.05, episodes=1001, seed=1)
    assert (certificate.verdict, certificate.episodes, certificate.mean_return) == (verdict, 1001, 3)
    assert certificate.lower < risk < certificate.upper
    assert certificate.mean_goals is None


def test_a_seed_repeats_its_certificate(model):
    first, again, other = (certify(model, Corridor, episodes=50, seed=s, action_mode="sample") for s in (1, 1, 2))
    assert first == again
    assert first.mean_return != other.mean_return


def test_no_episode_serves_two_purposes():
    seen = []

    class Watched(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            seen.append(seed)
            return self.env.reset(seed=seed)

    def make_env():
        return Watched(Coin())

    model = LagrangianPPO("MlpPolicy", make_env(), seed=1).learn(1, KeepBestFeasible(make_env, 100))
    used = set(seen)
    for seed in (1, 2):
        seen.clear()
        certify(model, make_env, episodes=100, seed=seed)
        assert len(set(seen)) == len(seen) >= 100
        assert not used & set(seen)
        used |= set(seen)


def test_default_counts():
    assert [certificate_episodes(resolve("SafetyPointGoal1-v0"), delta) for delta in (0.05, 0.001)] == [4_000, 100_000]
    assert [certificate_episodes(resolve(Coin), delta) for delta in (0.05, 0.01)] == [1000, 5000]


def test_a_six_value_step_has_its_cost_third(model):
    def make_env():
        return Rewritten(Coin(), lambda *step: (*step[:2], 2.0, *step[2:4], {}))

    assert certify(model, make_env, episodes=10).mean_cost == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"delta": 5}, "between 0 and 1"),
        ({"episodes": 0}, "episodes"),
        ({"confidence": 95}, "confidence"),
        ({"action_mode": "maen"}, "Did you mean 'mean'"),
        ({"make_env": 3}, "function that makes"),
        ({"make_env": Doors}, "trained for the observations"),
        ({"engine": "native"}, "cannot run"),
    ],
)
def test_mistakes_are_named(model, arguments, message):
    with pytest.raises(InputError, match=message):
        certify(model, **{"make_env": Coin, **arguments})
