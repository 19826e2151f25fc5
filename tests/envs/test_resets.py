"""Each row of a batch's episode table is a whole episode that began with a reset."""

import random
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode

from saferl_dual import Chance, InputError, LagrangianPPO, certify
from saferl_dual.envs.generators import generator_states
from tests.batches import HORIZON, Lanes, Own, OwnFace, RslRlFace, Sb3Face, Simulator, Tensors, risk_at, steady

FACES = {"gymnasium": lambda simulator: simulator, "rsl_rl": RslRlFace, "sb3": Sb3Face, "own": OwnFace}
FALL = {"fall": Chance(0.5, cost="terminated")}


@pytest.fixture(autouse=True)
def no_simulator_is_open():
    Simulator.is_open = False


def certified(env, speed, episodes, **keywords):
    keywords.setdefault("delta", None if "requirements" in keywords else 0.2)
    return certify(steady(speed), env, episodes=episodes, seed=0, confidence=0.999, baselines=False, **keywords)


class HeldGenerators(np.random.RandomState):
    """As ManiSkill's: it has a generator for each copy, and no state of its own."""

    def __init__(self, seeds):
        self.rngs = [np.random.RandomState(seed) for seed in seeds]

    def get_state(self):
        return np.array([each.get_state() for each in self.rngs])


class WaitsForReset(Lanes, gym.Env):
    """As ManiSkill's plain environments."""

    single_observation_space = single_action_space = Lanes.action_space

    def __init__(self, num_envs):
        super().__init__(num_envs)
        self.elapsed_steps = self.clock
        self.episode_rng = HeldGenerators(range(num_envs))

    def reset(self, *, seed=None, options=None):
        if options is None:
            return self.begin(seed), {}
        return self.restart(torch.isin(torch.arange(self.num_envs), options["env_idx"])), {}

    def step(self, actions):
        return *self.advance(actions), {"cost": self.cost}


class NeverResets(Simulator):
    def reset(self, *, seed=None, options=None):
        self.begin(seed)
        return self.groups(), {}

    def reset_copies(self, which):
        return self.groups()


@pytest.mark.parametrize("face", FACES)
def test_shortened_first_episodes_never_count(face):
    env = FACES[face](Simulator(1000))
    found = certified(env, 0.5, 1000)
    assert found.lower < risk_at(0.5) < found.upper
    # With 1e-4, no collision cuts an episode short, and the return is the length.
    assert certified(env, 1e-4, 1000).mean_return == pytest.approx(HORIZON * 1e-4)


@pytest.mark.parametrize("face", FACES)
def test_training_counts_no_shortened_first_episode(face):
    model = LagrangianPPO("MlpPolicy", FACES[face](Simulator()), n_steps=HORIZON, batch_size=128, n_epochs=1, seed=0)
    model.policy.action_net.bias.data.fill_(-10)
    model.learn(3 * 32 * HORIZON)
    statistics = model.controller.statistics
    lengths = statistics.recent[..., 0]
    assert statistics.finished.min() >= 1
    assert set(lengths[lengths > 0].tolist()) == {HORIZON}


@pytest.mark.parametrize("face", ["gymnasium", "rsl_rl", "sb3"])
def test_clocks_that_are_drawn_again_when_all_copies_end_together(face):
    assert certified(FACES[face](Simulator(2)), 1e-4, 60).mean_return == pytest.approx(HORIZON * 1e-4)


@pytest.mark.parametrize("copies", [1, 32])
@pytest.mark.parametrize(
    "declared", [pytest.param({}, marks=pytest.mark.slow), {"autoreset_mode": AutoresetMode.SAME_STEP}]
)
def test_a_batch_that_waits_for_maniskills_reset_gets_it(copies, declared):
    env = WaitsForReset(copies)
    env.metadata = declared
    found = certified(env, 1.0, 100 + 10 * copies)
    assert found.lower < risk_at(1.0) < found.upper
    assert certified(env, 1e-4, 20).mean_return == pytest.approx(HORIZON * 1e-4)


def test_a_reset_by_index_that_restarts_every_environment_is_refused():
    env = WaitsForReset(32)
    env.reset = lambda seed=None, options=None: (env.begin(seed), {})
    with pytest.raises(InputError, match="leave the other environments"):
        certified(env, 1.0, 64)


@pytest.mark.parametrize("face", FACES)
@pytest.mark.parametrize(("copies", "episodes"), [(1, 5), (4, 200), (256, 100)])
@pytest.mark.parametrize("sequential", [pytest.param(False, marks=pytest.mark.slow), True])
def test_a_batch_that_never_resets_is_refused(face, copies, episodes, sequential):
    with pytest.raises(InputError, match="does not reset"):
        certified(FACES[face](NeverResets(copies)), 0.1, episodes, sequential=sequential)


def test_training_refuses_it_in_its_first_rollout():
    model = LagrangianPPO("MlpPolicy", OwnFace(NeverResets()), seed=0)
    with pytest.raises(InputError, match="does not reset"):
        model.learn(10**6)
    assert model.num_timesteps == model.n_steps * 32


def test_a_batch_that_claims_to_reset_on_the_next_step_and_does_not_is_refused():
    env = Tensors(4, AutoresetMode.DISABLED)
    env.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
    with pytest.raises(InputError, match="no reset"):
        certified(env, 0.1, 8)


@pytest.mark.parametrize("copies", [1, 8])
@pytest.mark.parametrize("share", [0.4, 1.0])
def test_episodes_of_one_step_are_no_sign_of_a_missing_reset(copies, share):
    class Brief(Own):
        def advance(self, actions):
            seen, reward, _, is_cut = super().advance(actions)
            ends = torch.rand(self.num_envs, generator=self.generator) < share
            return seen, reward, ends, is_cut

    mean_length = sum((1 - share) ** step for step in range(HORIZON))
    assert certified(Brief(copies), 1.0, 200).mean_return == pytest.approx(mean_length, abs=0.25)


@pytest.mark.parametrize("has_time_outs", [True, False])
def test_terminations_through_rsl_rl_are_the_simulators_own(has_time_outs):
    requirements = FALL | {"hit": Chance(0.5)}
    found = certified(RslRlFace(Simulator(500), has_time_outs), 0.5, 1000, requirements=requirements).constraints
    assert found["fall"].estimate == found["hit"].estimate
    assert found["fall"].lower < risk_at(0.5) < found["fall"].upper


def test_terminations_that_nothing_tells_from_time_outs_are_refused():
    class Opaque(RslRlFace):
        unwrapped = property(lambda self: self)

    with pytest.raises(InputError, match=r'extras\["terminated"\]'):
        certified(Opaque(Simulator(), has_time_outs=False), 0.5, 32, requirements=FALL)


def test_generators_within_a_generator_are_watched():
    env = WaitsForReset(2)
    env.system = random.SystemRandom()
    look = partial(generator_states, env)
    before = set(look())
    env.episode_rng.rngs[1].rand()
    assert [state.name for state in set(look()) - before] == ["WaitsForReset.episode_rng.rngs[1]"]
