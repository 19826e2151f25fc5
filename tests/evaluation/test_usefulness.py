"""Safe but useless is never silent."""

import json
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.box2d.lunar_lander import heuristic
from pytest import approx

from saferl_dual import Certificate, InputError, certify
from scripts.suite import environments
from tests.toys import Corridor, Rewritten


def steady(speed):
    return lambda observation: np.float32([speed])


def test_the_baselines_are_the_returns_of_no_action_and_of_even_draws():
    certificate = certify(steady(0.3), Corridor, 0.1, 400, seed=0)
    assert (certificate.mean_return, certificate.idle_return) == approx((3, 0))
    assert certificate.random_return == approx(5, abs=0.25)
    assert certificate.diagnoses == ()
    assert certify(steady(0.3), Corridor, 0.1, 400, seed=0, baselines=False).idle_return is None


def test_a_baseline_that_cannot_be_run_leaves_the_certificate_as_it_is():
    def fussy():
        return Rewritten(Corridor(), lambda *step: step if step[1] else 1 / 0)

    certificate = certify(steady(0.3), fussy, 0.1, 400, seed=0)
    assert (certificate.verdict, certificate.idle_return) == ("met", None)


def land(observation):
    """Gymnasium's own controller, which asks the environment only whether its actions are continuous."""
    return heuristic(SimpleNamespace(unwrapped=SimpleNamespace(continuous=False)), observation)


def reaching():
    """As on Reacher, every reward is a penalty, and most of all for large actions."""
    return Rewritten(Corridor(danger=0), lambda *step: (step[0], -((step[1] - 0.1) ** 2), *step[2:]))


class Stander(gym.Env):
    """As on Hopper, a step pays 1 and the speed. With no push against its lean it falls."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        self.clock += 1
        fell = bool(action[0] < 0.5 and self.np_random.random() < 0.2)
        return self.np_random.random(1, np.float32), 1 + float(action[1]), fell, self.clock >= 40, {"cost": float(fell)}


@pytest.mark.parametrize(
    ("policy", "make_env", "sign"),
    [
        (lambda _: 0, environments.frozen_lake, "doing nothing"),
        (lambda _: 2, environments.lunar_lander, "is no better than"),
        (land, environments.lunar_lander, None),
        (steady(0.1), reaching, None),
        (steady(0.2), reaching, "doing nothing"),
        (lambda _: np.float32([1, 0]), Stander, "alive bonus"),
        (lambda _: np.float32([1, 0.5]), Stander, None),
    ],
    ids=["keeps to a wall", "full thrust", "lands", "reaches", "does not reach", "stands", "walks"],
)
def test_a_useless_policy_is_named_and_a_useful_one_is_not(policy, make_env, sign):
    diagnoses = [each for each in certify(policy, make_env, 0.3, 40, seed=0).diagnoses if "too few" not in each]
    assert [sign in each for each in diagnoses] == ([True] if sign else []), diagnoses


@pytest.mark.parametrize("sequential", [False, True])
@pytest.mark.parametrize(("least", "verdict"), [(2.5, "met"), (3.5, "undecided")])
def test_a_least_return_has_its_own_verdict(least, verdict, sequential):
    def noisy():
        env = Corridor()
        return Rewritten(env, lambda *step: (step[0], step[1] + env.np_random.normal(0, 0.3), *step[2:]))

    certificate = certify(
        steady(0.3), noisy, 0.1, 600, seed=0, min_return=least, worst_return=-3, sequential=sequential
    )
    assert (certificate.verdict, certificate.constraints["return"].verdict) == (verdict, verdict)
    assert (certificate.episodes < 600) == (sequential and verdict == "met")
    assert Certificate.from_dict(json.loads(json.dumps(certificate.to_dict()))).verdict == verdict


def test_the_command_takes_a_least_return(cli, run):
    status, out, _ = cli("evaluate", run, "--min-return", 100, "--worst-return", "-1e2", "--delta", 0.999)
    assert (status, "is under the minimum" in out, "Doing nothing returns" in out) == (4, True, True)
    with pytest.raises(InputError, match="finite"):
        certify(steady(0.3), Corridor, 0.1, min_return=float("nan"))
